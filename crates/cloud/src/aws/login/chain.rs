//! Chooses the source of credentials in the order of botocore's `create_credential_resolver`, which the AWS CLI uses.
//!
//! The SDK's chain has another order, and so picks another identity when there are several. Nothing is fetched here,
//! and once a source is chosen no other is tried.

use std::path::PathBuf;

use aws_credential_types::Credentials;
use kreach_net::Failure;

use super::keys;
use super::role::Role;
use super::sso::Sso;
use crate::aws::config::{Config, LONGEST_CHAIN, Profile};

pub(super) enum Source {
    Keys(Credentials),
    Role {
        profile: String,
        role: Role,
        source: Box<Source>,
    },
    WebIdentity {
        role: Role,
        token_file: PathBuf,
    },
    Sso(Sso),
    /// A session of `aws login`.
    Console {
        profile: String,
    },
    Process {
        profile: String,
        command: String,
    },
    Container,
    Instance,
}

pub(super) fn choose(config: &Config) -> Result<Source, Failure> {
    let profile = config.selected();
    if let Some(source) = from_variables(config)? {
        return Ok(source);
    }
    if assumes_role(profile) {
        return role_of(config, profile, vec![profile.name]);
    }
    if let Some(source) = own_source(config, profile, !config.is_chosen)? {
        return Ok(source);
    }
    Ok(keys::from_legacy_files()?.map(Source::Keys).or_else(container).unwrap_or(Source::Instance))
}

/// The variables' login, where it outranks the selected profile. It never outranks one that was chosen.
pub(super) fn from_variables(config: &Config) -> Result<Option<Source>, Failure> {
    if config.is_chosen {
        return Ok(None);
    }
    if let Some(keys) = keys::from_variables()? {
        return Ok(Some(Source::Keys(keys)));
    }
    let profile = config.selected();
    let is_set = ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"].into_iter().find_map(crate::variable).is_some();
    if is_set && !assumes_role(profile) { web_identity(profile, true) } else { Ok(None) }
}

fn assumes_role(profile: Profile<'_>) -> bool {
    profile.has("role_arn") && !profile.has("web_identity_token_file")
}

fn has_keys(profile: Profile<'_>) -> bool {
    profile.has("aws_access_key_id") || profile.has("aws_secret_access_key")
}

fn container() -> Option<Source> {
    let variables = ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];
    variables.iter().any(|name| std::env::var_os(name).is_some()).then_some(Source::Container)
}

/// What a profile offers without the help of another.
fn own_source(config: &Config, profile: Profile<'_>, with_variables: bool) -> Result<Option<Source>, Failure> {
    let name = profile.name.to_owned();
    let source = if let Some(source) = web_identity(profile, with_variables)? {
        source
    } else if let Some(sso) = Sso::of(config, profile)? {
        Source::Sso(sso)
    } else if let Some(keys) = keys::from_section(profile.name, profile.in_credentials)? {
        Source::Keys(keys)
    } else if profile.has("login_session") {
        if assumes_role(profile) {
            // Asked for this profile's session, the AWS CLI would hand out its role's.
            return Err(
                profile.misconfigured("has both login_session and role_arn", "give the login a profile of its own")
            );
        }
        Source::Console { profile: name }
    } else if let Some(command) = profile.get("credential_process") {
        Source::Process { profile: name, command: command.to_owned() }
    } else {
        return Ok(keys::from_section(profile.name, profile.in_config)?.map(Source::Keys));
    };
    Ok(Some(source))
}

/// Each setting comes from its variable or else from the profile, so the two can be mixed.
fn web_identity(profile: Profile<'_>, with_variables: bool) -> Result<Option<Source>, Failure> {
    let setting = |key: &str| {
        let variable = std::env::var(format!("AWS_{}", key.to_uppercase())).ok().filter(|_| with_variables);
        variable.or_else(|| profile.get(key).map(str::to_owned)).filter(|value| !value.is_empty())
    };
    let Some(token_file) = setting("web_identity_token_file") else { return Ok(None) };
    let arn = setting("role_arn").ok_or_else(|| {
        Failure::invalid("an AWS web identity token file is set, but no role")
            .with_hint("set AWS_ROLE_ARN, or role_arn in the profile")
    })?;
    let role = Role { arn, session_name: setting("role_session_name"), ..Role::default() };
    Ok(Some(Source::WebIdentity { role, token_file: token_file.into() }))
}

/// `visited` holds the profiles that led here, this one included.
fn role_of<'a>(config: &'a Config, profile: Profile<'a>, visited: Vec<&'a str>) -> Result<Source, Failure> {
    let source = match (profile.get("source_profile"), profile.get("credential_source")) {
        (Some(name), None) => source_profile(config, profile, config.profile(name), visited)?,
        (None, Some(name)) => credential_source(profile, name)?,
        (Some(_), Some(_)) => {
            return Err(profile.misconfigured("has both source_profile and credential_source", "remove one"));
        }
        (None, None) => {
            return Err(
                profile.misconfigured("has a role_arn, but no source", "add source_profile or credential_source")
            );
        }
    };
    Ok(Source::Role { profile: profile.name.to_owned(), role: Role::of(profile), source: Box::new(source) })
}

fn source_profile<'a>(
    config: &'a Config,
    parent: Profile<'a>,
    source: Profile<'a>,
    mut visited: Vec<&'a str>,
) -> Result<Source, Failure> {
    if !source.exists() {
        return Err(config.no_such_profile(source.name));
    }
    let holds_own_keys = source.name == parent.name && has_keys(source);
    if visited.contains(&source.name) && !holds_own_keys {
        let problem = format!("is in a circle of source profiles: {}", visited.join(", "));
        return Err(source.misconfigured(&problem, "make one of them a profile that has credentials"));
    }
    if visited.len() == LONGEST_CHAIN {
        let problem = format!("ends a chain of more than {LONGEST_CHAIN} source profiles");
        return Err(source.misconfigured(&problem, "shorten the chain"));
    }
    // A source profile's keys outrank its role.
    if assumes_role(source) && !has_keys(source) {
        visited.push(source.name);
        return role_of(config, source, visited);
    }
    let problem = format!("is the source of `{}`, but has no credentials", parent.name);
    own_source(config, source, false)?.ok_or_else(|| source.misconfigured(&problem, "add them with `aws configure`"))
}

fn credential_source(profile: Profile<'_>, name: &str) -> Result<Source, Failure> {
    let source = match name {
        "Environment" => keys::from_variables()?.map(Source::Keys),
        "EcsContainer" => container(),
        "Ec2InstanceMetadata" => Some(Source::Instance),
        _ => {
            let hint = "use Environment, EcsContainer or Ec2InstanceMetadata";
            return Err(profile.misconfigured("has an unknown credential_source", hint));
        }
    };
    source.ok_or_else(|| {
        Failure::denied(format!(
            "no AWS credentials were found in {name}, the source of the profile `{}`",
            profile.name
        ))
        .with_hint("set that source's variables, or use another profile")
    })
}
