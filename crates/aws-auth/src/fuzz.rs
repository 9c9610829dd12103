//! Fuzzes aws-auth: reading it, editing it, its ARNs and its ledger.

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_input::Text;
use kube::ResourceExt;

use super::ledger::ANNOTATION;
use super::{AwsAuth, Ledger, ROLES, USERS};
use crate::{Access, Principal};

/// The spelling that kreach writes is one that matches the same principal.
pub fn arn(data: &[u8]) {
    let Ok(principal) = String::from_utf8_lossy(data).parse::<Principal>() else { return };
    for spelled in [principal.to_string(), principal.with_path()] {
        assert_eq!(spelled.parse::<Principal>().map(|again| again.key()), Ok(principal.key()));
    }
}

/// Every entry that gives nobody access is reported.
pub fn manifest(data: &[u8]) {
    let Ok(aws_auth) = Text::from_bytes("file", data).and_then(|text| AwsAuth::from_manifest(&text)) else { return };
    assert!(aws_auth.lint().len() >= aws_auth.entries().count() - aws_auth.live().len());
}

/// An edit is refused, or changes the logins exactly as planned. Any name can be written.
///
/// The input is mapRoles, mapUsers, a username and groups, with a NUL after each.
pub fn edit(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let mut parts = text.split('\0').map(str::to_owned);
    let mut part = || parts.next().unwrap_or_default();
    let before = AwsAuth::read([(ROLES.to_owned(), part()), (USERS.to_owned(), part())].into());
    let username = part();
    let access = Access { username, groups: parts.collect(), ..Access::default() };
    let new =
        ["role", "user"].map(|kind| format!("arn:aws:iam::111122223333:{kind}/new").parse().expect("it is valid"));
    let additions: Vec<(&Principal, _)> = new.iter().map(|principal| (principal, Some(&access))).collect();

    if let Some(after) = checked(&before, &additions)
        && !before.roles.is_empty()
        && after.roles.len() > before.roles.len()
    {
        let mut kept = after.data[ROLES].chars();
        assert!(before.data[ROLES].chars().all(|old| kept.any(|new| new == old)), "adding an entry lost some text");
    }
    let live = before.live();
    if let ([(first, _), ..], [.., (last, _)]) = (&live[..], &live[..]) {
        checked(&before, &[(first, None)]);
        checked(&before, &[(last, Some(&access))]);
        checked(&before, &live.iter().map(|(principal, _)| (principal, None)).collect::<Vec<_>>());
    }
    if access != Access::default() {
        let both_styles = AwsAuth::read([(USERS.to_owned(), r#"[{"userarn":"a"}]"#.to_owned())].into());
        assert!(checked(&both_styles, &additions).is_some(), "cannot write {access}");
    }
}

fn checked(before: &AwsAuth, edits: &[(&Principal, Option<&Access>)]) -> Option<AwsAuth> {
    let after = before.edited(edits)?;
    let mut planned = before.logins();
    for (principal, access) in edits {
        planned.remove(&principal.key());
        planned.extend(access.map(|access| (principal.key(), access.clone())));
    }
    assert_eq!(AwsAuth::read(after.data.clone()).logins(), planned);
    Some(after)
}

/// Writing the ledger back keeps every owner.
pub fn ledger(data: &[u8]) {
    let mut config_map = ConfigMap::default();
    config_map.annotations_mut().insert(ANNOTATION.to_owned(), String::from_utf8_lossy(data).into_owned());
    let Ok(ledger) = Ledger::read(&config_map) else { return };
    ledger.write(&mut config_map);
    assert_eq!(Ledger::read(&config_map).ok(), Some(ledger));
}
