//! Resource Manager: the projects that the caller can see.

use kreach_net::Failure;
use serde::Deserialize;

use crate::Google;
use crate::call::Call;
use crate::error::Purpose;
use crate::name::{checked, query};
use crate::properties::endpoint;

const API: &str = "cloudresourcemanager";
const NEEDS: &str = "resourcemanager.projects.get";

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Project {
    pub project_id: String,
    /// `projects/NUMBER`.
    name: String,
}

impl Project {
    pub fn number(&self) -> &str {
        self.name.trim_start_matches("projects/")
    }
}

pub async fn get(google: &Google, id: &str) -> Result<Project, Failure> {
    let url = format!("{}v3/projects/{}", endpoint(API, "")?, checked("project", id)?);
    Ok(google.call(&Purpose { action: format!("read the project {id}"), needs: NEEDS }, Call::get(API, url)).await?)
}

/// Those that are active, from every page.
pub async fn search(google: &Google) -> Result<Vec<Project>, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Page {
        projects: Vec<Project>,
        next_page_token: String,
    }
    let purpose = Purpose { action: "list the Google Cloud projects".to_owned(), needs: NEEDS };
    let mut projects = Vec::new();
    let mut token = String::new();
    loop {
        let parameters = query(&[("query", "state:ACTIVE"), ("pageToken", &token)]);
        let url = format!("{}v3/projects:search?{parameters}", endpoint(API, "")?);
        let page: Page = google.call(&purpose, Call::get(API, url)).await?;
        projects.extend(page.projects);
        if page.next_page_token.is_empty() {
            return Ok(projects);
        }
        token = page.next_page_token;
    }
}
