//! Reads and appends to known_hosts files, as sshd(8) describes them.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::hmac;
use base64::prelude::*;
use kreach_net::Failure;
use kreach_os::paths;
use russh::keys::PublicKey;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};

use crate::config::matches_host_list;

/// Some 100,000 hosts with a large key each.
pub(super) const MAX_FILE_BYTES: usize = 64 << 20;

/// What the files say about one host.
#[derive(Debug, Default, Clone)]
pub(crate) struct Known {
    /// Each with the file and line that it is on.
    pub keys: Vec<(PublicKey, String)>,
    pub revoked: Vec<PublicKey>,
    pub authorities: Vec<PublicKey>,
}

impl Known {
    /// `name` is `host`, or `[host]:port` off port 22. Like OpenSSH, this skips lines that it cannot read.
    pub(super) fn look_up(files: &[PathBuf], name: &str) -> Result<Self, Failure> {
        let mut known = Self::default();
        for file in files {
            match read(file) {
                Ok(bytes) => known.add(&String::from_utf8_lossy(&bytes), file, name),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                // A file that cannot be read is an error, since it might have revoked the key.
                Err(error) => return Err(Failure::invalid(error.to_string())),
            }
        }
        Ok(known)
    }

    pub(crate) fn add(&mut self, text: &str, file: &Path, name: &str) {
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
            let Some(entry) = line.parse::<Entry>().ok().filter(|_| !line.starts_with('#')) else { continue };
            let key = entry.public_key().clone();
            match entry.marker() {
                _ if !names(entry.host_patterns(), name) => {}
                Some(Marker::Revoked) => self.revoked.push(key),
                Some(Marker::CertAuthority) => self.authorities.push(key),
                None => self.keys.push((key, format!("{}:{}", file.display(), index + 1))),
            }
        }
    }
}

pub(super) fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if fs_err::File::open(file)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("{} is larger than {} MiB", file.display(), MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

fn names(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::Patterns(patterns) => matches_host_list(patterns, name),
        HostPatterns::HashedName { salt, hash } => {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), name.as_bytes(), hash).is_ok()
        }
    }
}

pub(super) fn append(file: &Path, name: &str, is_hashed: bool, key: &str) -> io::Result<()> {
    let name = if is_hashed { hashed(name)? } else { name.to_owned() };
    file.parent().map(paths::create_private_folder).transpose()?;
    let unfinished = read(file).is_ok_and(|bytes| bytes.last().is_some_and(|last| *last != b'\n'));
    let line = format!("{}{name} {key}\n", if unfinished { "\n" } else { "" });
    fs_err::OpenOptions::new().create(true).append(true).open(file)?.write_all(line.as_bytes())
}

fn hashed(name: &str) -> io::Result<String> {
    let mut salt = [0; 20];
    getrandom::fill(&mut salt).map_err(io::Error::other)?;
    let hash = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt), name.as_bytes());
    Ok(format!("|1|{}|{}", BASE64_STANDARD.encode(salt), BASE64_STANDARD.encode(hash)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused() {
        let failure = Known::look_up(&["/dev/zero".into()], "bastion").unwrap_err();
        assert_eq!(failure.message, "/dev/zero is larger than 64 MiB");
    }
}
