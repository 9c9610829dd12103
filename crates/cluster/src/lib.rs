//! A [`Cluster`] as kreach.yaml describes it: where its API server is, how to log in, and requests to it over a route
//! or through Lambda. Lending it to other programs is left to `kreach-reach`.

pub mod cluster;
pub mod config;
pub mod digest;
pub mod hops;
pub mod init;
mod lambda;
mod lease;
pub mod source;
pub mod thorough;

pub use cluster::Cluster;
