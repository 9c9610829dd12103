//! Runs the programs that give credentials, such as a vendor's command-line tool, and keeps what they give until it
//! expires.

pub mod cache;
pub mod cli;
pub mod helper;
