//! The user's side of a command: what is printed where, how a failure is shown, questions, and signals.

pub mod confirm;
pub mod error;
pub mod output;
pub mod signals;
pub mod terminal;
