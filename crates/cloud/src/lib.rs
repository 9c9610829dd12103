//! Cloud credentials, and thin typed calls for the few operations that kreach needs. Every call goes through a
//! [`kreach_net::Dial`]. What to do with an answer is left to the caller.

pub mod aws;
pub mod azure;
pub mod cli;
mod object;
mod variable;

pub use object::Object;
pub use variable::variable;
