//! Finds entries that parse, but are shadowed, can never match, or do not mean what they seem to.

use kreach_input::nearest;

use super::{ACCOUNTS, AwsAuth, Entry, Finding, Place, ROLES, USERS};
use crate::flaws;
use crate::principal::{Key, Kind, Principal};

impl AwsAuth {
    /// Everything that is wrong, in the order of the text.
    pub fn lint(&self) -> Vec<Finding> {
        let mut findings = self.findings.clone();
        let winners = self.winners();
        for entry in self.entries() {
            let rivals = winners.get(&Key::of(&entry.arn)).map_or(&[][..], Vec::as_slice);
            findings.extend(never_matches(entry).or_else(|| shadowed(entry, rivals)));
            findings.extend(flaws::of(&entry.arn, &entry.access).into_iter().map(|flaw| entry.place.finding(flaw)));
        }
        for (id, place) in
            self.accounts.iter().filter(|(id, _)| id.len() != 12 || !id.bytes().all(|b| b.is_ascii_digit()))
        {
            findings.push(place.error("never-matches", format!("{id:?} is not an account id"), "write its 12 digits"));
        }
        for key in self.data.keys().filter(|key| ![ROLES, USERS, ACCOUNTS].contains(&key.as_str())) {
            let meant = nearest(key, [ROLES, USERS, ACCOUNTS]);
            let place = Place { file: self.key_places.get(key).cloned(), ..Place::new(key, 1) };
            let ignored = |meant| {
                place.error("ignored-key", format!("the key `{key}` is never read"), format!("name it `{meant}`"))
            };
            findings.extend(meant.map(ignored));
        }
        findings.sort_by(|a, b| (&a.place.key, a.place.line).cmp(&(&b.place.key, b.place.line)));
        findings
    }

    /// One finding for each piece of text that gives nobody access.
    pub fn void(&self) -> impl Iterator<Item = Finding> {
        let is_void = |finding: &Finding| {
            finding.may_hide_anyone() || ["never-matches", "shadowed", "sso"].contains(&finding.code)
        };
        self.lint().into_iter().filter(is_void)
    }
}

fn never_matches(entry: &Entry) -> Option<Finding> {
    let (why, fix) = match entry.arn.parse::<Principal>() {
        Ok(principal) if principal.key() == Key::of(&entry.arn) => return None,
        Ok(role) if role.kind == Kind::Role && !role.path.is_empty() => {
            (format!("{} has a path, and logins are matched without one", entry.arn), format!("write {role}"))
        }
        Ok(role) => (format!("{} is a session, and logins are matched by role", entry.arn), format!("write {role}")),
        Err(why) => (why, "correct the ARN, or remove the entry".to_owned()),
    };
    Some(entry.place.error("never-matches", format!("this entry never matches: {why}"), fix))
}

fn shadowed(entry: &Entry, winners: &[&Entry]) -> Option<Finding> {
    let winner = winners.last().filter(|winner| winner.place != entry.place || winner.item != entry.item)?;
    let arn = &entry.arn;
    let other = &winner.place;
    Some(if entry.access.is_same(&winner.access) {
        entry.place.warning(
            "duplicate",
            format!("{arn} is mapped again, in the same way, at {other}"),
            "keep one of the two",
        )
    } else if winners.iter().any(|rival| std::ptr::eq(*rival, entry)) {
        let message = format!("{arn} differs only in case from {other}, so each request gets one of them at random");
        entry.place.error("ambiguous", message, "keep one of the two")
    } else {
        let message = format!("this entry is shadowed by {other}, so {arn} becomes {}", winner.access);
        entry.place.error("shadowed", message, "merge the two: groups of several entries do not add up")
    })
}
