//! `kreach allowlist`. What all targets share is tested on Outscale, whose stand-in costs nothing to start.

mod aks;
mod aws;
mod cluster_api;
mod companions;
mod controls;
mod eks;
mod enforced;
mod gke;
mod groups;
mod guards;
mod lease_hop;
mod leases;
mod models;
mod nodes;
mod operated;
mod operator;
mod outscale;
mod released;
mod removal;
mod sequences;
mod site;
mod slips;

use kreach_lab::harness::Test;

pub(crate) fn tests() -> Vec<Test> {
    let suites = [
        aks::tests,
        aws::tests,
        cluster_api::tests,
        companions::tests,
        controls::tests,
        eks::tests,
        enforced::tests,
        gke::tests,
        groups::tests,
        guards::tests,
        lease_hop::tests,
        leases::tests,
        models::tests,
        nodes::tests,
        operator::tests,
        outscale::tests,
        released::tests,
        removal::tests,
        sequences::tests,
        slips::tests,
    ];
    suites.into_iter().flat_map(|suite| suite()).collect()
}
