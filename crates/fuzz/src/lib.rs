//! Every fuzz target, by name. A target takes any bytes, does no I/O, and panics if a parser breaks a promise.
//!
//! Those of public parsers are here. Those of private ones are in a `fuzz.rs` beside the parser.

mod files;
mod net;
mod relay;

use kreach_access::identity::fuzz as identity;
use kreach_reach::fuzz as reach;

pub type Target = fn(&[u8]);

/// Seeds hold this where a secret would be, and no error may repeat it.
const SECRET: &str = "hunter2";

const TARGETS: &[(&str, Target)] = &[
    ("addresses", net::addresses),
    ("allowlist", files::allowlist),
    ("arn", identity::arn),
    ("aws-auth", identity::manifest),
    ("aws-auth-edit", identity::edit),
    ("aws-auth-ledger", identity::ledger),
    ("aws-config", kreach_cloud::aws::fuzz::config),
    ("bastion-upgrade", kreach_cloud::azure::bastion::fuzz::upgrade),
    ("certificate", kreach_net::tls::fuzz::certificate),
    ("iap-frame", net::iap_frame),
    ("key", reach::key),
    ("known-hosts", reach::known_hosts),
    ("kreach-yaml", files::config),
    ("kubeconfig-splice", reach::splice),
    ("log-seam", reach::seam),
    ("pkcs12", kreach_cloud::azure::fuzz::pkcs12),
    ("provider", kreach_provider::fuzz::request),
    ("proxy-client", net::proxy_client),
    ("proxy-server", reach::proxy_server),
    ("pulumi-state", reach::pulumi_state),
    ("relay-reply", relay::reply),
    ("relay-request", relay::request),
    ("request-path", reach::request_path),
    ("smux", reach::smux),
    ("ssh-config", reach::ssh_config),
    ("ssm-handshake", reach::ssm_handshake),
    ("ssm-message", reach::ssm_message),
    ("terraform-state", reach::terraform_state),
    ("text", files::text),
    ("watch-json", reach::watch_json),
    ("watch-protobuf", reach::watch_protobuf),
];

pub fn find(name: &str) -> Option<Target> {
    TARGETS.iter().find(|(known, _)| *known == name).map(|(_, target)| *target)
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;
    use std::path::{Path, PathBuf};

    use super::*;

    fn corpus(folder: &str) -> Vec<PathBuf> {
        let entries = fs_err::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(folder)).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn every_seed_and_past_finding_passes_its_target() {
        let folders = corpus("").into_iter().filter(|path| path.is_dir());
        assert_eq!(folders.count(), TARGETS.len(), "the corpus should have one folder for each target");
        let mut failed = Vec::new();
        for (name, target) in TARGETS {
            let passes = |path: &PathBuf| catch_unwind(|| target(&fs_err::read(path).unwrap())).is_ok();
            failed.extend(corpus(name).into_iter().filter(|path| !passes(path)));
        }
        assert!(failed.is_empty(), "{failed:#?}");
    }
}
