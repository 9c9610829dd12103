//! What exists of a way in. A read that fails is an error, and never an absence.

mod ec2;
mod iam;
mod lambda;
mod ssm;

pub(crate) use ec2::{Endpoint, Group, Interface, Rule};
pub(crate) use iam::{Profile, Role};
use kreach_cloud::aws::Aws;
use kreach_cloud::aws::ec2::InstanceDetails;
use kreach_net::Failure;
pub(crate) use lambda::{Function, LogGroup};
pub(crate) use ssm::{Document, describe_document};

use crate::way::{Route, Tags, Way};

/// Only what has the way's tag.
#[derive(Default)]
pub struct Observed {
    pub(crate) role: Option<Role>,
    pub(crate) group: Option<Group>,
    pub(crate) endpoints_group: Option<Group>,
    /// Those that have the tag, wherever they are, and all that are in its groups.
    pub(crate) rules: Vec<Rule>,
    pub(crate) log_group: Option<LogGroup>,
    pub(crate) function: Option<Function>,
    /// Those that Lambda has made in its group.
    pub(crate) interfaces: Vec<Interface>,
    pub(crate) profile: Option<Profile>,
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) document: Option<Document>,
    /// The oldest first, without those that are terminated.
    pub(crate) instances: Vec<InstanceDetails>,
    /// What has one of its names, but not its tag.
    pub foreign: Vec<String>,
}

impl Observed {
    pub async fn read(aws: &Aws, way: &Way) -> Result<Self, Failure> {
        let mut observed = Self::default();
        let (role, groups) = tokio::try_join!(iam::role(aws, way), ec2::groups(aws, way))?;
        observed.role = observed.if_ours(way, "the IAM role", role, |role| &role.tags);
        for group in groups {
            let is_for_endpoints = group.group_name != way.name;
            if let Some(group) = observed.if_ours(way, "a security group", Some(group), |group| &group.tags) {
                *(if is_for_endpoints { &mut observed.endpoints_group } else { &mut observed.group }) = Some(group);
            }
        }
        let groups: Vec<_> = observed.groups().map(|group| group.group_id.clone()).collect();
        let rules = ec2::rules(aws, way, &groups);
        if way.route == Route::Lambda {
            let interfaces = ec2::lambda_interfaces(aws, &groups);
            let (rules, interfaces, log_group, function) =
                tokio::try_join!(rules, interfaces, lambda::log_group(aws, way), lambda::function(aws, way))?;
            observed.log_group = observed.if_ours(way, "the log group", log_group, |group| &group.tags);
            observed.function = observed.if_ours(way, "the function", function, |function| &function.tags);
            Ok(Self { rules, interfaces, ..observed })
        } else {
            let (rules, endpoints, instances, profile, document) = tokio::try_join!(
                rules,
                ec2::endpoints(aws, way),
                ec2::instances(aws, way),
                iam::profile(aws, way),
                describe_document(aws, &way.name)
            )?;
            observed.profile = observed.if_ours(way, "the instance profile", profile, |profile| &profile.tags);
            observed.document = observed.if_ours(way, "the session document", document, |document| &document.tags);
            Ok(Self { rules, endpoints, instances, ..observed })
        }
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &Group> {
        self.group.iter().chain(&self.endpoints_group)
    }

    fn if_ours<T>(&mut self, way: &Way, kind: &str, found: Option<T>, tags: fn(&T) -> &Tags) -> Option<T> {
        let found = found?;
        if way.owns(tags(&found)) {
            return Some(found);
        }
        self.foreign.push(format!("{kind} named after {}", way.name));
        None
    }
}
