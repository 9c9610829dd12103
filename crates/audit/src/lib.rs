//! Finds every EKS, AKS and GKE cluster that the caller's logins can see, and says who can connect to each. It only
//! reads. A scope that could not be read whole is unknown, and never clean.
//!
//! Each module of `clouds` turns its cloud's clusters into doors, and `finding` judges the doors of all alike.

mod accepted;
mod clouds;
mod cluster;
mod finding;
mod fix;
mod report;
mod sarif;

pub use accepted::Accepted;
pub use clouds::{Audit, Selection};
pub use cluster::{Cloud, Cluster, Door};
pub use finding::{Finding, Rule};
pub use fix::Fix;
pub use report::{Report, Scope, State};
