//! Tells the user why a provider was stopped.
//!
//! The protocol has no way to: after an error Terraform shows nothing that closing a resource reports, and a plugin's
//! own stderr goes only to `TF_LOG`. So the line goes where Terraform's errors go, or else to the terminal.

use std::io::Write;

use kreach_net::Failure;
use kreach_os::process::Pid;

pub(crate) const ROUTE_LOST: &str = "kreach lost the route, and stopped a provider that used it to protect the state";

pub(crate) fn route_lost(terraform: Pid, failure: &Failure) {
    tell_terraforms_user(terraform, &format!("{ROUTE_LOST}: {}", failure.one_line()));
}

/// Shows one line to whoever reads this Terraform's errors, as far as that is possible.
pub fn tell_terraforms_user(terraform: Pid, line: &str) {
    let line = line.replace(char::is_control, " ");
    tracing::error!("{line}");
    if let Some(mut stream) = kreach_os::terminal::error_stream_of(terraform) {
        let _ = stream.write_all(format!("\n{line}\n").as_bytes());
    }
}
