//! Azure: which cloud, who the caller is, and the calls to Resource Manager, Bastion, Key Vault and Blob Storage.

pub mod aks;
pub mod bastion;
pub mod blob;
mod call;
mod cloud;
mod error;
mod login;
mod request;
mod resource;
mod session;
mod subscriptions;
pub mod vault;

#[cfg(feature = "fuzz")]
pub use login::fuzz;
pub use login::{Account, Token};
pub use resource::ResourceId;
pub use session::Azure;
pub use subscriptions::{Permission, Subscription};
