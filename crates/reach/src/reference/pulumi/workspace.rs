//! Finds a stack's back end, project and login where the Pulumi CLI finds them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kreach_cloud::variable;
use kreach_input::Text;
use kreach_net::Failure;
use secrecy::SecretString;
use serde::Deserialize;

use super::super::output::unreadable;

const PULUMI_CLOUD: &str = "https://api.pulumi.com";

/// Where a stack is kept.
pub(super) struct Address {
    /// As the user wrote it.
    pub name: String,
    pub organization: Option<String>,
    pub project: Option<String>,
    pub stack: String,
    pub backend: String,
    /// What a relative `file://` back end is relative to, and where the CLI runs.
    pub folder: PathBuf,
}

#[derive(Deserialize)]
struct Project {
    name: String,
    backend: Option<Backend>,
}

#[derive(Deserialize)]
struct Backend {
    url: Option<String>,
}

impl Address {
    pub(super) fn find(name: &str, backend: Option<&str>, folder: &Path) -> Result<Self, Failure> {
        let name = name.trim();
        let (organization, project, stack) = split(name)?;
        let chosen = backend.map(|url| url.trim().to_owned()).or_else(|| variable("PULUMI_BACKEND_URL"));
        let nearest = if project.is_none() || chosen.is_none() { nearest_project(folder)? } else { None };
        let of_project =
            nearest.as_ref().and_then(|(folder, project)| Some((project.backend.as_ref()?.url.clone()?, *folder)));
        let (backend, folder) = match (chosen, of_project) {
            (Some(url), _) => (url, folder),
            (None, Some(of_project)) => of_project,
            (None, None) => {
                (Credentials::read()?.current.filter(|url| !url.is_empty()).unwrap_or(PULUMI_CLOUD.into()), folder)
            }
        };
        Ok(Self {
            name: name.to_owned(),
            organization: organization.map(str::to_owned),
            project: project.map(str::to_owned).or(nearest.map(|(_, project)| project.name)),
            stack: stack.to_owned(),
            backend,
            folder: folder.to_owned(),
        })
    }

    /// The back end without its options and user, which may hold credentials.
    pub(super) fn backend_shown(&self) -> String {
        let url = self.backend.split('?').next().unwrap_or_default();
        match (url.split_once("://"), url.rsplit_once('@')) {
            (Some((scheme, _)), Some((_, rest))) if scheme != "file" => format!("{scheme}://{rest}"),
            _ => url.to_owned(),
        }
    }

    pub(super) fn lacks_project(&self) -> Failure {
        Failure::invalid(format!("the stack {} names no project, and no Pulumi.yaml is near", self.name)).with_hint(
            format!("write it as {}/PROJECT/{}", self.organization.as_deref().unwrap_or("organization"), self.stack),
        )
    }
}

/// In two parts, the first is the organization, not the project.
fn split(name: &str) -> Result<(Option<&str>, Option<&str>, &str), Failure> {
    let plain = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let parts: Vec<_> = name.split('/').collect();
    match parts[..] {
        _ if name.starts_with('-') || !parts.iter().copied().all(plain) => None,
        [stack] => Some((None, None, stack)),
        [organization, stack] => Some((Some(organization), None, stack)),
        [organization, project, stack] => Some((Some(organization), Some(project), stack)),
        _ => None,
    }
    .ok_or_else(|| {
        Failure::invalid(format!("{name:?} is not the name of a Pulumi stack"))
            .with_hint("write ORGANIZATION/PROJECT/STACK")
    })
}

fn nearest_project(folder: &Path) -> Result<Option<(&Path, Project)>, Failure> {
    let names = ["Pulumi.yaml", "Pulumi.yml", "Pulumi.json"];
    let mut candidates = folder.ancestors().flat_map(|folder| names.map(|name| (folder, folder.join(name))));
    let Some((folder, path)) = candidates.find(|(_, path)| path.is_file()) else { return Ok(None) };
    let project = Text::read(&path).and_then(|text| text.secret().yaml());
    Ok(project.map_err(|error| Failure::invalid(error.to_string()))?.map(|project| (folder, project)))
}

/// What `pulumi login` wrote.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Credentials {
    current: Option<String>,
    accounts: BTreeMap<String, Account>,
    access_tokens: BTreeMap<String, SecretString>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Account {
    pub access_token: Option<SecretString>,
    pub refresh_token: Option<SecretString>,
}

impl Credentials {
    pub(super) fn read() -> Result<Self, Failure> {
        let folder = ["PULUMI_CREDENTIALS_PATH", "PULUMI_HOME"].into_iter().find_map(variable).map(PathBuf::from);
        let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".pulumi")));
        let Some(path) = folder.map(|folder| folder.join("credentials.json")).filter(|path| path.exists()) else {
            return Ok(Self::default());
        };
        let text = Text::read(&path).map_err(|error| Failure::invalid(error.to_string()))?;
        serde_json::from_str(text.as_str())
            .map_err(|error| unreadable(text.name(), "Pulumi's login file", &error).with_hint("run `pulumi login`"))
    }

    pub(super) fn account(&self, url: &str) -> Option<Account> {
        let older = || Some(Account { access_token: Some(self.access_tokens.get(url)?.clone()), refresh_token: None });
        self.accounts.get(url).cloned().or_else(older)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_name_cannot_leave_the_back_end_or_be_an_option() {
        assert_eq!(split("acme/prod").unwrap(), (Some("acme"), None, "prod"));
        for name in ["organization/../prod", "a/b/c/d", "", "a//b", "--help", "a b", "a?b"] {
            assert!(split(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_back_end_is_shown_without_its_credentials() {
        let shown = |url| Address::find("o/p/s", Some(url), Path::new("/")).unwrap().backend_shown();
        assert_eq!(shown("postgres://ops:hunter2@db/state?password=hunter2"), "postgres://db/state");
        assert_eq!(shown("file:///home/a@b/state"), "file:///home/a@b/state");
    }
}
