//! Identity, against a real API server that takes EKS tokens by its real aws-auth. Each test changes that ConfigMap,
//! so each has a cluster of its own, and makes several checks.

mod aws_auth;
mod entries;
mod fixture;
mod guards;
mod holds;
mod installation;
mod leftovers;
mod model;
mod operator;
mod released;
mod report;

use kreach_lab::harness::Test;

pub(crate) fn tests() -> Vec<Test> {
    [
        aws_auth::tests(),
        entries::tests(),
        guards::tests(),
        holds::tests(),
        installation::tests(),
        leftovers::tests(),
        model::tests(),
        operator::tests(),
        released::tests(),
        report::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
