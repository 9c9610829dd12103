//! AWS: the accounts of every profile or of an organisation, and the EKS clusters in each of their regions.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use kreach_cloud::aws::{self, Aws, AwsSettings, ec2, eks, organizations, sts};
use kreach_net::Failure;
use serde_json::json;

use super::Audit;
use crate::cluster::{Cloud, Cluster, Door};
use crate::report::{Report, State};

/// AWS limits calls for each account and region, so all of an account's regions are read at once. This bounds the
/// open connections.
const ACCOUNTS_AT_ONCE: usize = 8;
/// Within one region.
const CALLS_AT_ONCE: usize = 4;

/// One way into one account.
#[derive(Clone)]
struct Login {
    aws: Aws,
    account: String,
    profile: Option<String>,
    role_arn: Option<String>,
}

/// `None` if there is no login.
pub(super) async fn read(audit: &Audit<'_>) -> Result<Option<Report>, Failure> {
    let missing =
        |variable| Report::unknown(Cloud::Aws, variable, Failure::missing("the file that it names is not there"));
    let mut reports: Vec<_> = aws::missing_files().map(missing).collect();
    let mut logins = Vec::new();
    let attempts = stream::iter(profiles(audit)?).map(async |profile| (log_in(audit, profile.clone()).await, profile));
    for (outcome, profile) in attempts.buffered(ACCOUNTS_AT_ONCE).collect::<Vec<_>>().await {
        match outcome {
            Ok(login) => logins.push(login),
            // It only sets a region or the like, and this is no EC2 instance with a role.
            Err(_) if audit.selection.profiles.is_empty() && !aws::is_login_configured(profile.as_deref()) => {}
            Err(failure) => reports.push(Report::unknown(Cloud::Aws, &label(profile.as_deref()), failure)),
        }
    }
    if logins.is_empty() && reports.is_empty() {
        return Ok(None);
    }
    if let Some(role) = &audit.selection.organization_role {
        for login in std::mem::take(&mut logins) {
            match members(&login, role, &mut reports).await {
                Ok(members) => logins.extend(members),
                Err(failure) => {
                    reports.push(Report::unknown(Cloud::Aws, &format!("organization of {}", login.account), failure));
                    logins.push(login);
                }
            }
        }
    }
    let mut by_account = BTreeMap::<_, Vec<_>>::new();
    for login in logins {
        by_account.entry(login.account.clone()).or_default().push(login);
    }
    let accounts = stream::iter(by_account.values()).map(|logins| read_by_any(audit, logins));
    reports.extend(accounts.buffer_unordered(ACCOUNTS_AT_ONCE).collect::<Vec<_>>().await);
    Ok(Some(reports.into_iter().collect()))
}

/// `None` stands for the login that the environment gives.
fn profiles(audit: &Audit<'_>) -> Result<Vec<Option<String>>, Failure> {
    let selection = &audit.selection;
    Ok(match &selection.profiles[..] {
        [] if selection.organization_role.is_some() => vec![None],
        // Named profiles come first, so that an allowlist for their account says which it means.
        [] => aws::profile_names()?.into_iter().map(Some).chain([None]).collect(),
        named => named.iter().cloned().map(Some).collect(),
    })
}

fn label(profile: Option<&str>) -> String {
    profile.map_or_else(|| "current login".to_owned(), |profile| format!("profile {profile}"))
}

async fn log_in(audit: &Audit<'_>, profile: Option<String>) -> Result<Login, Failure> {
    let chosen = audit.selection.regions.first().cloned();
    let region = Some(chosen.map_or_else(|| aws::usual_region(profile.as_deref()), Ok)?);
    let settings = AwsSettings { region, profile: profile.clone(), role_arn: None };
    let aws = Aws::load_with_prompt(&settings, audit.dial.clone(), Some(audit.mfa_prompt.clone())).await?;
    let account = sts::caller_identity(&aws).await?.account;
    Ok(Login { aws, account, profile, role_arn: None })
}

async fn members(login: &Login, role: &str, reports: &mut Vec<Report>) -> Result<Vec<Login>, Failure> {
    let mut members = Vec::new();
    for organizations::Account { id, state } in organizations::list_accounts(&login.aws).await? {
        if matches!(&*state, "SUSPENDED" | "CLOSED") {
            reports.push(Report::skipped(Cloud::Aws, &id, &format!("the account is {}", state.to_lowercase())));
        } else if id == login.account {
            members.push(login.clone());
        } else {
            let arn = format!("arn:{}:iam::{id}:role/{role}", login.aws.partition().id);
            let aws = login.aws.assuming(&arn, None).await;
            members.push(Login { aws, account: id, profile: login.profile.clone(), role_arn: Some(arn) });
        }
    }
    Ok(members)
}

/// Profiles for one account often differ in their rights, so each is tried until one reads it whole.
async fn read_by_any(audit: &Audit<'_>, logins: &[Login]) -> Report {
    let mut best = Report::default();
    for login in logins {
        let mut report = read_account(audit, login)
            .await
            .unwrap_or_else(|failure| Report::unknown(Cloud::Aws, &login.account, failure));
        if report.is_whole() {
            return report;
        }
        let read = |report: &Report| report.scopes_in(State::Read).count();
        if best.scopes.is_empty() || read(&report) > read(&best) {
            std::mem::swap(&mut best, &mut report);
        }
        best.clusters.extend(report.clusters);
    }
    best
}

async fn read_account(audit: &Audit<'_>, login: &Login) -> Result<Report, Failure> {
    // Connections of its own, which close when the account is done with.
    let aws = login.aws.through(audit.dial.clone())?;
    let chosen = &audit.selection.regions;
    let regions = if chosen.is_empty() { ec2::enabled_regions(&aws).await? } else { chosen.clone() };
    if regions.is_empty() {
        return Err(Failure::missing("EC2 names no region"));
    }
    let in_region = async |region: &String| {
        let outcomes = read_region(&aws, region, login).await.unwrap_or_else(|failure| {
            // A region that is misspelt or turned off refuses the keys, or has no address.
            let hint = "check the region's name, and that the account has it turned on";
            vec![Err(if chosen.is_empty() { failure } else { failure.with_first_hint(hint) })]
        });
        (audit.on_scope)();
        Report::of_outcomes(Cloud::Aws, &format!("{}/{region}", login.account), outcomes)
    };
    Ok(join_all(regions.iter().map(in_region)).await.into_iter().collect())
}

async fn read_region(aws: &Aws, region: &str, login: &Login) -> Result<Vec<Result<Cluster, Failure>>, Failure> {
    let aws = &aws.in_region(region)?;
    let describe = async |name: String| match eks::describe_cluster(aws, &name).await {
        // It was deleted after it was listed.
        Err(error) if error.code() == Some("ResourceNotFoundException") => None,
        Err(error) => Some(Err(Failure::from(error).in_step(&name))),
        Ok(found) => Some(cluster(&found, &name, region, login).map_err(|failure| failure.in_step(&name))),
    };
    let described = stream::iter(eks::list_clusters(aws).await?).map(describe).buffered(CALLS_AT_ONCE);
    Ok(described.collect::<Vec<_>>().await.into_iter().flatten().collect())
}

fn cluster(found: &eks::Cluster, name: &str, region: &str, login: &Login) -> Result<Cluster, Failure> {
    let access = &found.resources_vpc_config;
    let mut doors = Vec::new();
    if access.endpoint_public_access {
        doors.push(Door::public(access.public_access_cidrs.iter().map(String::as_str))?);
    }
    doors.extend(access.endpoint_private_access.then_some(Door::PrivateEndpoint));
    if found.arn.is_empty() || doors.is_empty() {
        return Err(Failure::invalid("EKS does not say which endpoints it has"));
    }
    let logins = match found.access_config.as_ref().and_then(|config| config.authentication_mode.as_deref()) {
        None | Some("CONFIG_MAP") => vec!["aws-auth"],
        Some("API_AND_CONFIG_MAP") => vec!["access entries", "aws-auth"],
        Some("API") => vec!["access entries"],
        Some(_) => vec!["unknown"],
    };
    let keys = [("profile", login.profile.as_deref()), ("roleARN", login.role_arn.as_deref())];
    let mut target = json!({ "name": name, "region": region });
    for (key, value) in keys.into_iter().filter(|(_, value)| value.is_some()) {
        target[key] = json!(value);
    }
    let cluster = Cluster::new(Cloud::Aws, found.arn.clone(), [&login.account, region, name], target);
    Ok(Cluster { logins, ..cluster.with_doors(doors) })
}
