//! Who may log in: IAM principals mapped to Kubernetes users, through the aws-auth ConfigMap or EKS access entries.
//!
//! A [`ClusterHandle`] observes the cluster, a pure function makes a [`Plan`] from that, and the handle applies the
//! plan. Everything is keyed by the principal's canonical ARN.

mod bindings;
mod check;
mod cluster;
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
mod report;
mod rollback;
mod schema;
#[cfg(test)]
mod tests;
mod unlisted;
mod who;

pub use check::{CheckedMappings, MappingFinding, check_mappings, findings as mapping_findings};
pub use cluster::{Applied, ClusterHandle};
pub use entries::{EksCluster, Mode};
pub use files::{load_mappings, read_mappings};
pub use import::Import;
#[cfg(feature = "fuzz")]
pub use kreach_aws_auth::fuzz;
pub use kreach_aws_auth::history::Version;
pub use kreach_aws_auth::{Access, AwsAuth, Finding, Flaw, Place, Principal, Severity};
pub use mapping::Mapping;
pub use migrate::{Migration, MigrationAction, Step};
pub use observed::Observed;
pub use plan::{Action, Backend, Change, Reason, Refusal};
pub use planner::{Plan, Request, owner_name};
pub use reconciler::IdentityReconciler;
pub use report::{Grant, Holder, InIam, Report, Through};
pub use rollback::Revision;
pub use unlisted::Unlisted;
pub use who::{Login, Source};

/// The name that [`ClusterHandle`] was released under.
#[doc(hidden)]
pub type Site = ClusterHandle;
/// The name that [`MigrationAction`] was released under.
#[doc(hidden)]
pub type Fate = MigrationAction;
