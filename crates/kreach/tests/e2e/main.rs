//! End-to-end tests: the real binary and real clients, in the lab. They share one executable, and so one cluster.

mod allowlist;
mod audit;
mod aws;
mod azure;
mod clients;
mod faults;
mod fleet;
mod google;
mod identity;
mod init;
mod install;
mod kubectl_parity;
mod lambda;
mod layout;
mod local_proxy;
mod local_tls;
mod manual;
mod on_demand;
mod provider;
mod references;
mod released;
mod saved;
mod session;
mod shells;
mod ssh;
mod ssh_load;
mod ssh_parity;
mod ssm;
mod stand_ins;
mod terraform;
mod validate;
mod verdicts;
mod way_in;

use std::path::Path;
use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    let suites = [
        allowlist::tests(),
        audit::tests(),
        aws::tests(),
        azure::tests(),
        clients::tests(),
        faults::tests(),
        fleet::tests(),
        google::tests(),
        identity::tests(),
        init::tests(),
        install::tests(),
        kubectl_parity::tests(),
        lambda::tests(),
        layout::tests(),
        local_proxy::tests(),
        local_tls::tests(),
        manual::tests(),
        on_demand::tests(),
        provider::tests(),
        references::tests(),
        released::tests(),
        saved::tests(),
        session::tests(),
        shells::tests(),
        ssh::tests(),
        ssh_load::tests(),
        ssh_parity::tests(),
        ssm::tests(),
        stand_ins::tests(),
        terraform::tests(),
        validate::tests(),
        verdicts::tests(),
        way_in::tests(),
    ];
    let kreach = std::env::var_os("KREACH_LAB_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_kreach").into());
    kreach_lab::harness::run(Path::new(&kreach), suites.into_iter().flatten().collect())
}
