//! `kreach relay package`: the zip that Lambda runs.

mod executable;

use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use executable::Architecture;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, System, ZipWriter};

use crate::error::{Error, Result};
use crate::output;

/// Lambda's limit on a function's unzipped code.
const MAX_BINARY_BYTES: u64 = 250 << 20;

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
    /// The kreach-relay binary to pack [default: the one beside kreach]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The function's architecture
    #[arg(long, value_enum, default_value_t)]
    architecture: Architecture,
}

impl Command {
    pub(crate) fn run(self) -> Result {
        let Self::Package(Package { output, binary, architecture }) = self;
        let path = match binary {
            Some(path) => path,
            None => fs_err::canonicalize(std::env::current_exe()?)?.with_file_name("kreach-relay"),
        };
        let refuse = |message| Error::usage(message).with_hint(architecture.how_to_build());
        let binary = read_binary(&path).map_err(|error| refuse(error.to_string()))?;
        executable::check(&binary, architecture)
            .map_err(|flaw| refuse(format!("Lambda could not start {}: {flaw}", path.display())))?;
        replace(&output, &zip(&binary)?)?;
        output::note(format_args!("wrote {} for provided.al2023 on {architecture}", output.display()));
        Ok(ExitCode::SUCCESS)
    }
}

fn read_binary(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs_err::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_BINARY_BYTES {
        return Err(io::Error::other(format!("{} is not a file of at most 250 MiB", path.display())));
    }
    fs_err::read(path)
}

/// Nothing of this machine or this moment goes in, so Terraform sees a change only when the binary has one.
fn zip(binary: &[u8]) -> io::Result<Vec<u8>> {
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .last_modified_time(DateTime::default())
        .system(System::Unix)
        .unix_permissions(0o755);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("bootstrap", options)?;
    zip.write_all(binary)?;
    Ok(zip.finish()?.into_inner())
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
