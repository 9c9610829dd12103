//! `kreach relay package`: writes the zip that Lambda runs.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::relay_zip::{self, Architecture};
use kreach_console::error::{Error, Result};
use kreach_console::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Zip the kreach-relay binary for Lambda's provided.al2023 runtime
    ///
    /// A binary that Lambda could not start is refused. The same binary always gives the same zip.
    Package(Package),
}

#[derive(clap::Args)]
pub(crate) struct Package {
    /// The zip to write
    #[arg(long, short, value_name = "FILE.zip")]
    output: PathBuf,
    /// The kreach-relay binary to pack [default: the one that a released kreach carries, else the one beside kreach]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The function's architecture
    #[arg(long, value_enum, default_value_t)]
    architecture: Architecture,
}

impl Command {
    pub(crate) fn run(self) -> Result {
        let Self::Package(Package { output, binary, architecture }) = self;
        let zip = match binary {
            Some(path) => relay_zip::pack(&path, architecture)?,
            None => relay_zip::own(architecture)?,
        };
        replace(&output, &zip)?;
        output::note(format_args!("wrote {} for provided.al2023 on {architecture}", output.display()));
        Ok(ExitCode::SUCCESS)
    }
}

/// Replaces an earlier zip in one step, and nothing that is not a zip.
fn replace(path: &Path, zip: &[u8]) -> Result<()> {
    let is_zip = || fs_err::File::open(path).is_ok_and(|file| zip::ZipArchive::new(file).is_ok());
    if path.metadata().is_ok_and(|found| !found.is_file() || (found.len() > 0 && !is_zip())) {
        return Err(
            Error::usage(format!("{} exists and is not a zip", path.display())).with_hint("choose another name")
        );
    }
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let written = fs_err::write(&partial, zip).and_then(|()| fs_err::rename(&partial, path));
    Ok(written.inspect_err(|_| drop(fs_err::remove_file(&partial)))?)
}
