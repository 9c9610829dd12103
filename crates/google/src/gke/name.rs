//! A GKE cluster's whole name.

use std::fmt;
use std::str::FromStr;

use kreach_net::Failure;

use crate::name::checked;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterName {
    pub project: String,
    /// A region or a zone.
    pub location: String,
    pub name: String,
}

impl ClusterName {
    pub fn new(project: &str, location: &str, name: &str) -> Result<Self, Failure> {
        let project = checked("project", project)?;
        Ok(Self { project, location: checked("location", location)?, name: checked("cluster", name)? })
    }
}

/// Reads the API's own form, the name of gcloud's context, and `PROJECT/LOCATION/NAME`.
impl FromStr for ClusterName {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        match text.split(['/', '_']).collect::<Vec<_>>()[..] {
            ["projects", project, "locations" | "zones", location, "clusters", name]
            | ["gke", project, location, name]
            | [project, location, name] => Self::new(project, location, name),
            _ => {
                Err(Failure::invalid("that is not a GKE cluster's whole name").with_hint("write PROJECT/LOCATION/NAME"))
            }
        }
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "projects/{}/locations/{}/clusters/{}", self.project, self.location, self.name)
    }
}
