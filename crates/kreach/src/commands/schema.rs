//! `kreach schema`.

use std::process::ExitCode;

use crate::error::Result;

pub(crate) fn run() -> Result {
    crate::output::json(&kreach_reach::config::json_schema())?;
    Ok(ExitCode::SUCCESS)
}
