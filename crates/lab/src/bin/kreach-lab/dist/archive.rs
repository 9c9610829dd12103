//! Tar and zip files that hold nothing of this machine or this moment, so that the same input gives the same bytes.

use std::io::{Cursor, Write};
use std::path::Path;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use flate2::Compression;
use flate2::write::GzEncoder;
use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipWriter};

/// The first moment that a zip can hold.
const MODIFIED: u64 = 315_532_800;

#[derive(Clone)]
pub(super) struct Member {
    pub path: String,
    pub content: Vec<u8>,
    mode: u32,
}

impl Member {
    pub(super) fn file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), content: content.into(), mode: 0o644 }
    }

    pub(super) fn program(path: impl Into<String>, source: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), content: fs_err::read(source)?, mode: 0o755 })
    }

    pub(super) fn within(&self, folder: &str) -> Self {
        Self { path: format!("{folder}/{}", self.path), ..self.clone() }
    }
}

/// It has no entries for folders, since unpacking those would change the modes of folders that exist.
pub(super) fn tar(members: &[Member]) -> Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    for member in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(member.content.len() as u64);
        header.set_mode(member.mode);
        header.set_mtime(MODIFIED);
        header.set_uid(0);
        header.set_gid(0);
        tar.append_data(&mut header, &member.path, &member.content[..])?;
    }
    Ok(tar.into_inner()?)
}

pub(super) fn gzip(content: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content)?;
    Ok(encoder.finish()?)
}

pub(super) fn zip(members: &[Member]) -> Result<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for member in members {
        let options = SimpleFileOptions::default().last_modified_time(DateTime::default());
        zip.start_file(&member.path, options.unix_permissions(member.mode))?;
        zip.write_all(&member.content)?;
    }
    Ok(zip.finish()?.into_inner())
}

pub(crate) fn sha256(content: &[u8]) -> String {
    hex::encode(digest(&SHA256, content))
}
