//! The shared config files, and the profiles in them that need a person to log in.

use std::path::PathBuf;

use aws_config::profile::{Profile, ProfileSet};
use aws_types::os_shim_internal::{Env, Fs};
use kreach_net::Failure;

/// Bounds a circle of `source_profile` settings.
const LONGEST_CHAIN: usize = 16;

/// How a person proves who they are, with the profile to name to the AWS CLI.
#[derive(Debug, Clone)]
pub(super) enum SignIn {
    Sso(String),
    /// `aws login`, whose session only the CLI can renew for us.
    Console(String),
    /// A role that wants a code, which the SDK never asks for.
    Mfa(String),
}

impl SignIn {
    /// That of the selected profile, perhaps by way of others.
    pub(super) fn of(profiles: &ProfileSet) -> Option<Self> {
        let selected = profiles.selected_profile();
        let own = |profile: &Profile| {
            let has = |key| profile.get(key).is_some();
            if has("role_arn") && has("mfa_serial") {
                Some(Self::Mfa(selected.to_owned()))
            } else if has("sso_session") || has("sso_start_url") {
                Some(Self::Sso(profile.name().to_owned()))
            } else {
                has("login_session").then(|| Self::Console(selected.to_owned()))
            }
        };
        std::iter::successors(profiles.get_profile(selected), |profile| {
            profiles.get_profile(profile.get("source_profile")?)
        })
        .take(LONGEST_CHAIN)
        .find_map(own)
    }
}

fn files_that_the_sdk_reads() -> impl Iterator<Item = PathBuf> {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from);
    let at_home = |name| Some(std::env::home_dir()?.join(".aws").join(name));
    let files = [
        named("AWS_CONFIG_FILE").or_else(|| at_home("config")),
        named("AWS_SHARED_CREDENTIALS_FILE").or_else(|| at_home("credentials")),
        named("AWS_WEB_IDENTITY_TOKEN_FILE"),
        named("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ];
    files.into_iter().flatten()
}

pub(super) async fn read(chosen: Option<String>) -> Result<ProfileSet, Failure> {
    files_that_the_sdk_reads().try_for_each(|path| kreach_net::refuse_oversized(&path))?;
    let named = chosen.clone().or_else(|| std::env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty()));
    let profiles = aws_config::profile::load(&Fs::real(), &Env::real(), &Default::default(), chosen.map(Into::into))
        .await
        .map_err(|error| Failure::invalid(format!("cannot read the AWS config: {}", kreach_net::causes(&error))))?;
    match named {
        // Otherwise the chain would move on, and quietly act as someone else.
        Some(name) if name != "default" && profiles.get_profile(&name).is_none() => {
            let mut known: Vec<_> = profiles.profiles().collect();
            known.sort_unstable();
            Err(Failure::invalid(format!("the AWS profile `{name}` does not exist"))
                .with_hint(format!("create it with `aws configure`, or use one of: [{}]", known.join(", "))))
        }
        _ => Ok(profiles),
    }
}
