//! The command line: parses, runs one command, and turns its result into an exit status.

mod cli;
mod commands;
#[cfg(test)]
mod manual_tests;
mod relay_zip;
mod rewrite;
mod select;
mod session;

use std::process::ExitCode;

use cli::Cli;
use kreach_console::{error, output};
use kreach_os::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    if kreach_provider::is_requested() {
        return run(commands::provider::serve());
    }
    commands::completions::answer_if_asked(cli::public);
    let cli = Cli::parse_or_exit();
    output::start_logging(cli.verbose);
    run(cli.command.run(cli::public))
}

fn run(command: impl Future<Output = error::Result>) -> ExitCode {
    kreach_os::child::raise_file_limit();
    // Libraries that build their own TLS settings look here.
    let _ = std::sync::Arc::unwrap_or_clone(kreach_net::tls::provider()).install_default();
    // One thread carries as much as several do, for less CPU.
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let outcome = runtime.block_on(command);
            // A name look-up or an unanswered prompt must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    kreach_net::tls::warm_up::finish();
    outcome.unwrap_or_else(error::Error::report)
}
