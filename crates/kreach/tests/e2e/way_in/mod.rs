//! `kreach up` and `kreach down`, and the hops that came with them.

mod account;
mod existing;
mod hops;
mod lifecycle;

use kreach_lab::harness::Test;

pub(crate) fn tests() -> Vec<Test> {
    [existing::tests(), hops::tests(), lifecycle::tests()].into_iter().flatten().collect()
}
