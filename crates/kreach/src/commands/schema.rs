//! `kreach schema`.

use std::process::ExitCode;

use kreach_console::error::Result;

pub(crate) fn run() -> Result {
    kreach_console::output::json(&kreach_reach::config::json_schema())?;
    Ok(ExitCode::SUCCESS)
}
