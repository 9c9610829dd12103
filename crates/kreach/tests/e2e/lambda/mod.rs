//! What is particular to the Lambda route. The suites that every route runs cover the rest.

mod package;
mod vendor;

use kreach_lab::harness::Test;

pub(crate) fn tests() -> Vec<Test> {
    [package::tests(), vendor::tests()].into_iter().flatten().collect()
}
