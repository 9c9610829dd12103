//! AWS. Settings and logins follow the AWS CLI, the official crate signs, and each service module adds its own calls.

mod call;
mod config;
mod credentials;
pub mod ec2;
pub mod ecs;
pub mod eks;
pub mod elb;
mod error;
pub mod iam;
pub mod instance_connect;
pub mod lambda;
mod login;
mod operation;
pub mod organizations;
mod partition;
pub mod s3;
pub mod secrets;
mod session;
mod sign;
pub mod ssm;
pub mod sts;

#[cfg(feature = "fuzz")]
pub use config::fuzz;
pub use config::{ini_value, missing_files, profile_names, usual_region};
pub use error::{AwsError, Refusal};
pub use login::{MfaPrompt, is_login_configured};
pub use operation::{Operation, Service};
pub use partition::Partition;
pub use session::{Aws, AwsSettings};
pub(crate) use sign::Signer;
