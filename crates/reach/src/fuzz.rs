//! The fuzz targets of this crate's private parsers, each written beside its parser.

pub use crate::hops::lambda::fuzz::request_path;
pub use crate::hops::lambda::logs::fuzz::seam;
pub use crate::hops::lambda::watch::fuzz::{watch_json, watch_protobuf};
pub use crate::hops::ssh::fuzz::{key, known_hosts, ssh_config};
pub use crate::hops::ssm::fuzz::{smux, ssm_handshake, ssm_message};
pub use crate::on_demand::fuzz::splice;
pub use crate::proxy::fuzz::proxy_server;
pub use crate::reference::fuzz::terraform_state;
pub use crate::reference::pulumi::fuzz::pulumi_state;
