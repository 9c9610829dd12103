//! Who may log in: IAM principals mapped to Kubernetes users, through the aws-auth ConfigMap or EKS access entries.
//!
//! A [`Site`] is observed, a pure function makes a [`Plan`] of it, and the site applies that plan. The key of
//! everything is the principal's canonical ARN.

mod access;
mod aws_auth;
mod bindings;
mod check;
mod entries;
mod evidence;
mod files;
mod flaws;
mod grants;
mod guards;
mod import;
mod mapping;
mod migrate;
mod observed;
mod overrides;
mod plan;
mod planner;
mod principal;
mod reconciler;
mod rollback;
mod schema;
mod site;
#[cfg(test)]
mod tests;
mod unlisted;
mod who;

pub use access::Access;
#[cfg(feature = "fuzz")]
pub use aws_auth::fuzz;
pub use aws_auth::history::Version;
pub use aws_auth::{AwsAuth, Finding, Place};
pub(crate) use check::findings as mapping_findings;
pub use check::{CheckedMappings, MappingFinding, check_mappings};
pub use entries::{EksCluster, Mode};
pub use files::load_mappings;
pub(crate) use files::read_mappings;
pub use flaws::{Flaw, Severity};
pub use import::Import;
pub use mapping::Mapping;
pub use migrate::{Fate, Migration, Step};
pub use observed::Observed;
pub use plan::{Action, Backend, Change, Reason, Refusal};
pub use planner::{Plan, Request, owner_name};
pub use principal::Principal;
pub use reconciler::IdentityReconciler;
pub use rollback::Revision;
pub use site::{Applied, Site};
pub use unlisted::Unlisted;
pub use who::{Login, Source};
