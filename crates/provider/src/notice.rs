//! Tells the user why a provider was stopped.
//!
//! The protocol has no way to: after an error Terraform shows nothing that closing a resource reports, and a plugin's
//! own stderr goes only to `TF_LOG`. So the line goes where Terraform's errors go, or else to the terminal.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use kreach_net::Failure;
use nix::libc::{O_NOCTTY, O_NONBLOCK};
use nix::unistd::Pid;

pub(crate) const ROUTE_LOST: &str = "kreach lost the route, and stopped a provider that used it to protect the state";

pub(crate) fn route_lost(terraform: Pid, failure: &Failure) {
    tell_terraforms_user(terraform, &format!("{ROUTE_LOST}: {}", failure.one_line()));
}

/// Shows one line to whoever reads this Terraform's errors, as far as that is possible.
pub fn tell_terraforms_user(terraform: Pid, line: &str) {
    let line = line.replace(char::is_control, " ");
    tracing::error!("{line}");
    let open = |path: &String| File::options().append(true).custom_flags(O_NOCTTY | O_NONBLOCK).open(path).ok();
    // A file would be opened with an offset of its own, and the two writers would overwrite each other.
    let is_stream = |file: &File| file.metadata().is_ok_and(|metadata| !metadata.is_file());
    if let Some(mut stream) =
        [format!("/proc/{terraform}/fd/2"), "/dev/tty".into()].iter().filter_map(open).find(is_stream)
    {
        let _ = stream.write_all(format!("\n{line}\n").as_bytes());
    }
}
