//! The zip that Lambda runs. A released kreach carries one for each architecture.

mod executable;

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

pub(crate) use executable::Architecture;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, System, ZipArchive, ZipWriter};

use kreach_console::error::{Error, Result};

/// Lambda's limit on a function's unzipped code.
const MAX_BINARY_BYTES: u64 = 250 << 20;

/// The zip that this kreach carries, or else one of the kreach-relay beside it.
pub(crate) fn own(architecture: Architecture) -> Result<Vec<u8>> {
    match carried(architecture) {
        Some(zip) => Ok(zip.to_vec()),
        None => pack(&fs_err::canonicalize(std::env::current_exe()?)?.with_file_name("kreach-relay"), architecture),
    }
}

pub(crate) fn pack(path: &Path, architecture: Architecture) -> Result<Vec<u8>> {
    let refuse = |message| Error::usage(message).with_hint(architecture.how_to_build());
    let binary = read_binary(path).map_err(|error| refuse(error.to_string()))?;
    executable::check(&binary, architecture)
        .map_err(|flaw| refuse(format!("Lambda could not start {}: {flaw}", path.display())))?;
    Ok(zip(&binary)?)
}

/// For a zip that someone else has made. It gives why Lambda could not start that.
#[cfg_attr(not(feature = "full"), expect(dead_code, reason = "only `up` takes a zip"))]
pub(crate) fn check(zip: &[u8], architecture: Architecture) -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut binary = Vec::new();
    ZipArchive::new(Cursor::new(zip))?.by_name("bootstrap")?.take(MAX_BINARY_BYTES).read_to_end(&mut binary)?;
    Ok(executable::check(&binary, architecture)?)
}

#[cfg(feature = "carried-relays")]
fn carried(architecture: Architecture) -> Option<&'static [u8]> {
    Some(match architecture {
        Architecture::X86_64 => include_bytes!(concat!(env!("KREACH_RELAYS"), "/x86_64.zip")),
        Architecture::Arm64 => include_bytes!(concat!(env!("KREACH_RELAYS"), "/arm64.zip")),
    })
}

#[cfg(not(feature = "carried-relays"))]
fn carried(_: Architecture) -> Option<&'static [u8]> {
    None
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
