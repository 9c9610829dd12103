//! `kreach allowlist`. What all targets share is tested on Outscale, whose stand-in costs nothing to start.

mod aws;
mod cluster_api;
mod eks;
mod enforced;
mod groups;
mod guards;
mod leases;
mod models;
mod operator;
mod outscale;
mod site;

use kreach_lab::harness::Test;

pub(crate) fn tests() -> Vec<Test> {
    let suites = [
        aws::tests,
        cluster_api::tests,
        eks::tests,
        enforced::tests,
        groups::tests,
        guards::tests,
        leases::tests,
        models::tests,
        operator::tests,
        outscale::tests,
    ];
    suites.into_iter().flat_map(|suite| suite()).collect()
}
