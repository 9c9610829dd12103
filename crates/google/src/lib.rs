//! Google Cloud: logins as its own tools find them, and the calls to GKE, Compute Engine, OS Login, IAP and Secret
//! Manager that kreach needs. What to do with an answer is left to the caller.

mod call;
pub mod compute;
mod error;
pub mod gke;
pub mod iap;
mod login;
mod name;
pub mod os_login;
pub mod projects;
mod properties;
pub mod secrets;
mod session;

pub use error::CallError;
pub use login::Token;
pub use session::Google;
