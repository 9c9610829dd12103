//! AWS. The official crates supply the credential chain and the signer; each service module adds its own calls.

mod call;
mod chain;
mod console;
mod credentials;
pub mod ec2;
pub mod eks;
pub mod elb;
mod error;
pub mod iam;
pub mod lambda;
mod operation;
mod partition;
mod profiles;
pub mod s3;
mod sdk_http;
pub mod secrets;
mod session;
mod sign;
pub mod ssm;
pub mod sts;

pub use error::{AwsError, Refusal};
pub use operation::{Operation, Service};
pub use partition::Partition;
pub use session::{Aws, AwsSettings};
pub(crate) use sign::Signer;
