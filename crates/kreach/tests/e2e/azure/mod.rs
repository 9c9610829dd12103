//! Azure: its stand-ins, logins, AKS clusters and the Bastion hop.

mod stand_ins;

use kreach_lab::harness::Test;

pub(crate) fn tests() -> Vec<Test> {
    stand_ins::tests()
}
