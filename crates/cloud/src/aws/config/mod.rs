//! The shared config and credentials files, with the meaning that the AWS CLI gives them.

mod files;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod ini;

use std::collections::BTreeMap;

pub(super) use files::{expand, sections_at};
pub(super) use ini::{Section, split_words};
use kreach_net::Failure;

use super::Service;
use crate::variable;

/// Bounds a chain or a circle of `source_profile` settings.
pub(super) const LONGEST_CHAIN: usize = 32;
const DEFAULT_PROFILE: &str = "default";

/// One reading of both files, and the profile that is selected.
#[derive(Default)]
pub(super) struct Config {
    selected: String,
    /// Whether kreach.yaml or a flag named the selected profile, rather than `AWS_PROFILE`.
    pub is_chosen: bool,
    in_config: BTreeMap<String, Section>,
    in_credentials: BTreeMap<String, Section>,
    sso_sessions: BTreeMap<String, Section>,
    services: BTreeMap<String, Section>,
}

/// A profile's section in each file.
#[derive(Clone, Copy)]
pub(super) struct Profile<'a> {
    pub name: &'a str,
    pub in_config: Option<&'a Section>,
    pub in_credentials: Option<&'a Section>,
}

impl<'a> Profile<'a> {
    pub(super) fn get(&self, key: &str) -> Option<&'a str> {
        [self.in_credentials, self.in_config].into_iter().find_map(|section| section?.get(key))
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// `problem` completes "the profile …".
    pub(super) fn misconfigured(&self, problem: &str, hint: &str) -> Failure {
        Failure::invalid(format!("the AWS profile `{}` {problem}", self.name)).with_hint(hint)
    }

    pub(super) fn exists(&self) -> bool {
        self.in_config.is_some() || self.in_credentials.is_some()
    }
}

/// A value from any file that Python's configparser wrote. A file that is not there has none.
pub fn ini_value(file: &std::path::Path, section: &str, key: &str) -> Result<Option<String>, Failure> {
    let text = file.is_file().then(|| kreach_input::Text::read(file)).transpose();
    let Some(text) = text.map_err(|error| Failure::invalid(error.to_string()))? else { return Ok(None) };
    let sections = ini::parse(text.as_str()).map_err(|ini::SyntaxError { line, problem }| {
        Failure::invalid(format!("cannot read {}, line {line}: {problem}", file.display())).with_hint("correct it")
    })?;
    Ok(sections.iter().find(|(name, _)| name == section).and_then(|(_, keys)| keys.get(key)).map(str::to_owned))
}

/// The profiles of the shared files.
pub fn profile_names() -> Result<Vec<String>, Failure> {
    Ok(Config::read(None)?.profile_names())
}

/// The variables that name a shared file which is not there. The AWS CLI takes such a file for an empty one.
pub fn missing_files() -> impl Iterator<Item = &'static str> {
    let is_missing = |written: String| expand(&written, &variable).is_ok_and(|path| !path.exists());
    ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"]
        .into_iter()
        .filter(move |name| variable(name).is_some_and(is_missing))
}

/// For a call that any region answers: the profile's own, which also tells its partition, else the oldest.
pub fn usual_region(profile: Option<&str>) -> Result<String, Failure> {
    Ok(Config::read(profile)?.region().unwrap_or_else(|| "us-east-1".to_owned()))
}

impl Config {
    /// `chosen` is the profile that kreach.yaml names, which counts as `--profile` does.
    pub(super) fn read(chosen: Option<&str>) -> Result<Self, Failure> {
        let from_variable = || ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"].into_iter().find_map(variable);
        let mut config = Self {
            selected: chosen.map(str::to_owned).or_else(from_variable).unwrap_or_else(|| DEFAULT_PROFILE.to_owned()),
            is_chosen: chosen.is_some(),
            in_credentials: files::sections("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")?.into_iter().collect(),
            ..Self::default()
        };
        for (heading, section) in files::sections("AWS_CONFIG_FILE", "~/.aws/config")? {
            config.add(&heading, section);
        }
        // A missing profile is an error. Otherwise the credential chain would silently use another identity.
        if !config.selected().exists() && (chosen.is_some() || config.selected != DEFAULT_PROFILE) {
            return Err(config.no_such_profile(&config.selected));
        }
        Ok(config)
    }

    /// Of two headings for one name, such as `[default]` and `[profile default]`, the later replaces the earlier.
    fn add(&mut self, heading: &str, section: Section) {
        let (group, name) = match split_words(heading).as_deref() {
            _ if heading == DEFAULT_PROFILE => (&mut self.in_config, heading.to_owned()),
            Some([_, name]) if heading.starts_with("profile") => (&mut self.in_config, name.clone()),
            Some([_, name]) if heading.starts_with("sso-session") => (&mut self.sso_sessions, name.clone()),
            Some([_, name]) if heading.starts_with("services") => (&mut self.services, name.clone()),
            _ => return,
        };
        group.insert(name, section);
    }

    pub(super) fn selected(&self) -> Profile<'_> {
        self.profile(&self.selected)
    }

    pub(super) fn profile<'a>(&'a self, name: &'a str) -> Profile<'a> {
        Profile { name, in_config: self.in_config.get(name), in_credentials: self.in_credentials.get(name) }
    }

    pub(super) fn sso_session(&self, name: &str) -> Option<&Section> {
        self.sso_sessions.get(name)
    }

    pub(super) fn no_such_profile(&self, name: &str) -> Failure {
        Failure::invalid(format!("the AWS profile `{name}` does not exist"))
            .with_hint(format!("create it with `aws configure`, or use one of: [{}]", self.profile_names().join(", ")))
    }

    fn profile_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.in_config.keys().chain(self.in_credentials.keys()).cloned().collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The setting `key`, from its variable `AWS_<KEY>` or else from the selected profile.
    pub(super) fn setting(&self, key: &str) -> Option<String> {
        let of_profile = || self.selected().get(key).filter(|value| !value.is_empty()).map(str::to_owned);
        variable(&format!("AWS_{}", key.to_uppercase())).or_else(of_profile)
    }

    pub(super) fn is_on(&self, key: &str) -> bool {
        self.setting(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The selected profile, its source profile, and so on.
    fn chain(&self) -> impl Iterator<Item = Profile<'_>> {
        std::iter::successors(Some(self.selected()), |profile| Some(self.profile(profile.get("source_profile")?)))
            .take(LONGEST_CHAIN)
    }

    pub(super) fn mentions_mfa(&self) -> bool {
        self.chain().any(|profile| profile.has("mfa_serial"))
    }

    /// A role's profile that has none takes that of its source profile, as in AWS's SDK for Rust.
    pub(super) fn region(&self) -> Option<String> {
        let of_profiles = || self.chain().find_map(|profile| profile.get("region")).map(str::to_owned);
        let from_variable = ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(variable);
        from_variable.or_else(of_profiles).filter(|region| !region.is_empty())
    }

    pub(super) fn endpoint_url(&self, service: Service) -> Option<String> {
        if self.is_on("ignore_configured_endpoint_urls") {
            return None;
        }
        let key = service.id.to_lowercase().replace([' ', '-'], "_");
        let of_services = || {
            let section = self.services.get(self.selected().get("services")?)?;
            section.nested(&key, "endpoint_url").filter(|url| !url.is_empty()).map(str::to_owned)
        };
        variable(&format!("AWS_ENDPOINT_URL_{}", key.to_uppercase()))
            .or_else(|| variable("AWS_ENDPOINT_URL"))
            .or_else(of_services)
            .or_else(|| self.setting("endpoint_url"))
    }

    /// A misspelt name would send calls to the public endpoints.
    pub(super) fn check_services(&self) -> Result<(), Failure> {
        let Profile { name: profile, .. } = self.selected();
        let is_needed = variable("AWS_ENDPOINT_URL").is_none() && !self.is_on("ignore_configured_endpoint_urls");
        match self.selected().get("services") {
            Some(name) if is_needed && !self.services.contains_key(name) => Err(Failure::invalid(format!(
                "the AWS profile `{profile}` names the services `{name}`, which do not exist"
            ))
            .with_hint(format!("add [services {name}] to the AWS config"))),
            _ => Ok(()),
        }
    }
}
