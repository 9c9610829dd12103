//! The relay's zip, and unpacking a zip as Lambda does.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::{Lab, lock};

/// Built with the kreach under test.
pub fn relay_binary(lab: &Lab) -> PathBuf {
    lab.kreach().with_file_name("kreach-relay")
}

/// What `kreach relay package` writes, made once per run.
pub fn relay_zip(lab: &Lab) -> Result<PathBuf> {
    static MADE: Mutex<Option<PathBuf>> = Mutex::new(None);
    let mut made = lock(&MADE);
    if let Some(path) = &*made {
        return Ok(path.clone());
    }
    let path = lab.new_folder("relay")?.join("relay.zip");
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x86_64" };
    let package = lab.program(lab.kreach())?.args(["relay", "package", "--architecture", architecture, "-o"]);
    let outcome = package.arg(&path).run()?;
    // A relay built on a recent Linux is rightly refused for Lambda, but runs here.
    if outcome.contains("provided.al2023") && outcome.contains("it needs") {
        eprintln!("lab: Lambda could not start a relay built on this machine, so the lab zips it itself");
        let mut zip = ZipWriter::new(fs_err::File::create(&path)?);
        zip.start_file("bootstrap", SimpleFileOptions::default().unix_permissions(0o755))?;
        zip.write_all(&fs_err::read(relay_binary(lab))?)?;
        zip.finish()?;
    } else {
        outcome.exited(0)?;
    }
    Ok(made.insert(path).clone())
}

/// Unpacks into a new folder under `parent`, with the permissions that the zip holds.
pub(super) fn unpack(zip: &[u8], parent: &Path) -> Result<tempfile::TempDir> {
    let mut archive = ZipArchive::new(Cursor::new(zip))?;
    // Lambda runs the code as a user who does not own it.
    let mode = archive.by_name("bootstrap")?.unix_mode().unwrap_or_default();
    ensure!(mode & 0o005 == 0o005, "bootstrap is not readable and executable by everyone");
    let folder = tempfile::tempdir_in(parent)?;
    archive.extract(folder.path())?;
    Ok(folder)
}
