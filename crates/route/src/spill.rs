//! A queue of chunks in an unlinked file, sealed with a key that lives only in memory: what a stalled client has not
//! read yet may be plain text from one of its `destinations`.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use bytes::Bytes;

/// The disk that all spills may use together.
const DISK_LIMIT: u64 = 1 << 30;
static DISK_USED: AtomicU64 = AtomicU64::new(0);

pub(super) struct Spill {
    file: File,
    key: LessSafeKey,
    read_at: u64,
    write_at: u64,
}

impl Spill {
    pub(super) fn new() -> io::Result<Self> {
        let mut key = [0; 16];
        aws_lc_rs::rand::fill(&mut key).map_err(io::Error::other)?;
        let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &key).map_err(io::Error::other)?);
        Ok(Self { file: tempfile::tempfile()?, key, read_at: 0, write_at: 0 })
    }

    pub(super) fn file_size(&self) -> u64 {
        self.write_at
    }

    pub(super) fn is_empty(&self) -> bool {
        self.read_at == self.write_at
    }

    /// On failure the queue is as it was.
    pub(super) fn push(&mut self, chunk: &[u8]) -> io::Result<()> {
        if DISK_USED.load(Ordering::Relaxed) >= DISK_LIMIT {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let mut sealed = chunk.to_vec();
        self.key.seal_in_place_append_tag(nonce(self.write_at), Aad::empty(), &mut sealed).map_err(io::Error::other)?;
        let record = [&(sealed.len() as u64).to_le_bytes()[..], &sealed].concat();
        self.file.seek(SeekFrom::Start(self.write_at))?;
        self.file.write_all(&record)?;
        self.write_at += record.len() as u64;
        DISK_USED.fetch_add(record.len() as u64, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn pop(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 8];
        self.file.seek(SeekFrom::Start(self.read_at))?;
        self.file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        let mut sealed = vec![0; length as usize];
        self.file.read_exact(&mut sealed)?;
        let opened =
            self.key.open_in_place(nonce(self.read_at), Aad::empty(), &mut sealed).map_err(io::Error::other)?.len();
        sealed.truncate(opened);
        self.read_at += 8 + length;
        Ok(sealed.into())
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        DISK_USED.fetch_sub(self.write_at, Ordering::Relaxed);
    }
}

/// Each file has its own key, and each record its own offset.
fn nonce(offset: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&offset.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}
