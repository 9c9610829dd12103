//! Outscale's API (OAPI): JSON over POST, signed as AWS signs. Its Rust SDK only blocks, and kreach needs nine calls.

mod client;
mod error;
mod profile;
mod resources;

pub use client::Outscale;
pub use error::OutscaleError;
pub use profile::Profile;
pub use resources::{LoadBalancer, NatService, Net, Rule, SecurityGroup, Tag};
