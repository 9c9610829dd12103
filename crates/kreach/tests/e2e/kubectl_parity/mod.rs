//! kubectl is the oracle: each case gives it and kreach the same set-up, and compares what happens.

mod certificates;
mod files;
mod kuberc;
mod outputs;
mod plugins;
mod proxies;
pub(crate) mod renewal;
pub(crate) mod site;
mod users;

use kreach_lab::harness::Test;

pub(crate) fn tests() -> Vec<Test> {
    let suites = [
        certificates::tests(),
        files::tests(),
        kuberc::tests(),
        outputs::tests(),
        plugins::tests(),
        proxies::tests(),
        renewal::tests(),
        users::tests(),
    ];
    suites.into_iter().flatten().collect()
}
