//! `kreach up` and `kreach down`.

pub(super) mod down;
mod entry;
mod offers;
mod options;
mod report;
mod target;
pub(super) mod up;
