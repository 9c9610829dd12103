//! The fuzz targets of the private parsers in this crate and those below it, each written beside its parser.

pub use kreach_front::fuzz::{request_path, seam, watch_json, watch_protobuf};
pub use kreach_route::hops::ssm::fuzz::{smux, ssm_handshake, ssm_message};
pub use kreach_ssh::fuzz::{key, known_hosts, ssh_config};
pub use kreach_values::fuzz::terraform_state;
pub use kreach_values::pulumi::fuzz::pulumi_state;

pub use crate::on_demand::fuzz::splice;
pub use crate::proxy::fuzz::proxy_server;
