//! Finds a stack's back end and project where the Pulumi CLI finds them.

use std::path::{Path, PathBuf};

use kreach_cloud::variable;
use kreach_input::Text;
use kreach_net::Failure;
use serde::Deserialize;

use super::logins::Logins;

pub(super) const PULUMI_CLOUD: &str = "https://api.pulumi.com";

/// Where a stack is kept.
pub(super) struct Address {
    /// As the user wrote it.
    pub name: String,
    pub organization: Option<String>,
    pub project: Option<String>,
    pub stack: String,
    /// `None` if only an encrypted login file knows it.
    pub backend: Option<String>,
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

impl Project {
    fn backend_url(&self) -> Option<String> {
        self.backend.as_ref()?.url.clone().filter(|url| !url.is_empty())
    }
}

/// The last login outranks `PULUMI_API`, which only takes the place of the public service.
fn default_backend(last_login: Option<&str>) -> String {
    last_login.map(str::to_owned).or_else(|| variable("PULUMI_API")).unwrap_or_else(|| PULUMI_CLOUD.to_owned())
}

impl Address {
    pub(super) fn find(name: &str, backend: Option<&str>, folder: &Path) -> Result<Self, Failure> {
        let name = name.trim();
        let (organization, project, stack) = split(name)?;
        let chosen = backend
            .map(str::trim)
            .filter(|url| !url.is_empty())
            .map(str::to_owned)
            .or_else(|| variable("PULUMI_BACKEND_URL"));
        let nearest = if project.is_none() || chosen.is_none() { nearest_project(folder)? } else { None };
        let of_project = nearest.as_ref().and_then(|(folder, project)| Some((project.backend_url()?, *folder)));
        let (backend, folder) = match (chosen, of_project) {
            (Some(url), _) => (Some(url), folder),
            (None, Some((url, folder))) => (Some(url), folder),
            (None, None) => (Logins::read()?.map(|logins| default_backend(logins.current())), folder),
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
        let url = self.backend.as_deref().unwrap_or_default().split('?').next().unwrap_or_default();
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
