//! Reads the three clouds side by side.

mod aws;
mod azure;
mod google;

use std::sync::Arc;

use futures_util::future::join_all;
use kreach_cloud::aws::MfaPrompt;
use kreach_net::{Dial, Failure};

use crate::cluster::Cloud;
use crate::report::Report;

/// Stands for the scope that is a whole cloud.
const EVERYTHING: &str = "*";

/// Where to look. Naming a cloud, a profile, a subscription or a project leaves out the clouds that nothing names.
#[derive(Debug, Default)]
pub struct Selection {
    pub clouds: Vec<Cloud>,
    pub profiles: Vec<String>,
    /// The role to assume in each account of the AWS organisation.
    pub organization_role: Option<String>,
    pub regions: Vec<String>,
    pub subscriptions: Vec<String>,
    pub projects: Vec<String>,
}

impl Selection {
    fn names(&self, cloud: Cloud) -> bool {
        let own = match cloud {
            Cloud::Aws => &self.profiles,
            Cloud::Azure => &self.subscriptions,
            Cloud::Google => &self.projects,
        };
        self.clouds.contains(&cloud) || !own.is_empty()
    }

    fn leaves_out(&self, cloud: Cloud) -> bool {
        !self.names(cloud) && Cloud::ALL.into_iter().any(|other| self.names(other))
    }

    pub fn check(&self) -> Result<(), Failure> {
        if self.counts_on(Cloud::Aws) && self.leaves_out(Cloud::Aws) {
            return Err(Failure::invalid("--region and --organization are for AWS, which the other options leave out")
                .with_hint("remove them, or add `--cloud aws`"));
        }
        Ok(())
    }

    /// Whether the user expects a login for this cloud.
    fn counts_on(&self, cloud: Cloud) -> bool {
        self.names(cloud) || (cloud == Cloud::Aws && (self.organization_role.is_some() || !self.regions.is_empty()))
    }
}

pub struct Audit<'a> {
    pub selection: Selection,
    pub dial: Arc<dyn Dial>,
    pub mfa_prompt: MfaPrompt,
    /// Called when a region, a subscription or a project is done with.
    pub on_scope: &'a dyn Fn(),
}

impl Audit<'_> {
    pub async fn run(&self) -> Report {
        join_all(Cloud::ALL.map(|cloud| self.read(cloud))).await.into_iter().collect()
    }

    async fn read(&self, cloud: Cloud) -> Report {
        if self.selection.leaves_out(cloud) {
            return Report::skipped(cloud, EVERYTHING, "it was not asked for");
        }
        let outcome = match cloud {
            Cloud::Aws => aws::read(self).await,
            Cloud::Azure => azure::read(self).await,
            Cloud::Google => google::read(self).await,
        };
        let failure = match outcome {
            Ok(Some(report)) if !report.scopes.is_empty() => return report,
            Ok(Some(_)) => Failure::missing("the login can see no account, subscription or project"),
            Ok(None) if self.selection.counts_on(cloud) => Failure::denied(no_login(cloud)),
            Ok(None) => return Report::skipped(cloud, EVERYTHING, no_login(cloud)),
            Err(failure) => failure,
        };
        Report::unknown(cloud, EVERYTHING, failure)
    }
}

/// Under cron or in CI, a person's login may be there while the program that reads it is not.
fn no_login(cloud: Cloud) -> &'static str {
    let lacks = |program: &str| kreach_os::paths::find_program(program.as_ref()).is_none();
    match cloud {
        Cloud::Azure if lacks("az") => "there is no login, and `az` is not on the PATH",
        Cloud::Google if lacks("gcloud") => "there is no login, and `gcloud` is not on the PATH",
        _ => "there is no login",
    }
}
