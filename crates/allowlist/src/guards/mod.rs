//! Reasons to refuse a plan, each judged on what the port admits once the plan is applied.

mod limits;
mod lost_access;
mod nodes;
mod unattended;
mod waiver;

pub(super) use limits::limits;
pub(super) use lost_access::LostAccess;
pub(super) use nodes::Nodes;
pub(super) use unattended::unattended;
pub(super) use waiver::Waiver;
