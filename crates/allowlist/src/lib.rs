//! Keeps the source ranges in front of an API endpoint right, without cutting off the cluster's own nodes.
//!
//! `sources` finds what is wanted and `targets` what is there. `goal`, `plan`, `guards`, `step` and `audit` are pure functions
//! of the two. [`Run`] joins them, for the command line and the operator alike.

mod audit;
mod caller;
mod check;
mod claim;
mod clouds;
mod file;
mod goal;
mod guards;
mod lease;
mod line;
mod lint;
mod observed;
mod options;
mod plan;
mod poll;
mod ranges;
mod reconciler;
mod removal;
mod run;
mod schema;
mod sources;
mod spec;
mod step;
mod targets;

pub use audit::Audit;
pub use caller::{Caller, DEFAULT_ADDRESS_SERVICE};
pub use clouds::Clouds;
pub use file::{read, read_from};
pub use lease::{Admission, Lease, LeaseEnding, LeaseRecord};
pub use line::{Action, Kind, Line};
pub use lint::{Lint, lint, resembles_allowlist};
pub use observed::SideDoor;
pub use options::{Options, Progress};
pub use plan::Plan;
pub use ranges::{Coverage, parse as parse_range};
pub use reconciler::AllowlistReconciler;
pub use removal::{LeftoverEntries, Removal};
pub use run::{Consent, Run};
pub use spec::Allowlist;
