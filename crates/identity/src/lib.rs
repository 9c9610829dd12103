//! Who may log in: IAM principals mapped to Kubernetes users, through the aws-auth ConfigMap or EKS access entries.
//!
//! A [`Site`] is observed, a pure function makes a [`Plan`] of it, and the site applies that plan. The key of
//! everything is the principal's canonical ARN.

mod bindings;
mod check;
mod entries;
mod evidence;
mod files;
mod grants;
mod guards;
mod import;
mod mapping;
mod migrate;
mod observed;
mod overrides;
mod plan;
mod planner;
mod reconciler;
mod rollback;
mod schema;
mod site;
#[cfg(test)]
mod tests;
mod unlisted;
mod who;

pub use check::{CheckedMappings, MappingFinding, check_mappings, findings as mapping_findings};
pub use entries::{EksCluster, Mode};
pub use files::{load_mappings, read_mappings};
pub use import::Import;
#[cfg(feature = "fuzz")]
pub use kreach_aws_auth::fuzz;
pub use kreach_aws_auth::history::Version;
pub use kreach_aws_auth::{Access, AwsAuth, Finding, Flaw, Place, Principal, Severity};
pub use mapping::Mapping;
pub use migrate::{Fate, Migration, Step};
pub use observed::Observed;
pub use plan::{Action, Backend, Change, Reason, Refusal};
pub use planner::{Plan, Request, owner_name};
pub use reconciler::IdentityReconciler;
pub use rollback::Revision;
pub use site::{Applied, Site};
pub use unlisted::Unlisted;
pub use who::{Login, Source};
