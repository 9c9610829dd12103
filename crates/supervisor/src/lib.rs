//! Runs a user's command beside a tunnel, and stops it before a lost route can do harm.

pub mod api_client;
pub mod child;
pub mod exec_info;
pub mod terraform;
