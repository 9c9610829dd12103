//! Makes and removes a way in to a private EKS cluster: what the Terraform modules make, by direct calls.
//!
//! There is no state. Each resource has a name that follows from the cluster's ARN, and a tag that proves it is ours.
//! [`converge`] observes, plans, takes the plan's first step and starts again, so any run can finish any other's work.

mod call;
mod converge;
mod cost;
mod design;
pub mod existing;
mod network;
mod observed;
pub mod plan;
pub mod policy;
mod site;
pub mod terraform;
mod way;

pub use converge::{Unfinished, converge};
pub use cost::{Cost, monthly_cost};
pub use design::{Design, Options, Package};
pub use observed::Observed;
pub use site::Site;
pub use way::{Route, Way};
