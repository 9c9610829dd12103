//! The binaries that are being packed, and the folder that their packages go to.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::archive::sha256;
use super::platform::Platform;

pub(super) const SUMMARY: &str = "Use a Kubernetes API server with no public endpoint as if it had one";

pub(super) struct Build {
    pub platform: Platform,
    pub kreach: PathBuf,
    pub relay: Option<PathBuf>,
}

pub(super) struct Release {
    pub folder: PathBuf,
    pub builds: Vec<Build>,
    /// A kreach that runs on this machine. It writes the completions, the man pages and the manifests.
    host: PathBuf,
}

impl Release {
    /// Empties the folder, so that no file of an earlier build gets a checksum.
    pub(super) fn new(folder: PathBuf, host: PathBuf, builds: Vec<Build>) -> Result<Self> {
        if folder.exists() {
            fs_err::remove_dir_all(&folder)?;
        }
        fs_err::create_dir_all(&folder)?;
        Ok(Self { folder, builds, host })
    }

    pub(super) fn kreach(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.host);
        // Some options take their defaults from variables.
        command.args(arguments.split_whitespace()).env_clear();
        command
    }

    pub(super) fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let path = self.folder.join(name);
        fs_err::write(&path, content)?;
        println!("{}", path.display());
        Ok(())
    }

    pub(super) fn checksum(&self, name: &str) -> Result<String> {
        Ok(sha256(&fs_err::read(self.folder.join(name))?))
    }

    /// Lists the files whose names start with `prefix`, as sha256sum does.
    pub(super) fn write_checksums(&self, list: &str, prefix: &str) -> Result<()> {
        let mut names = Vec::new();
        for entry in fs_err::read_dir(&self.folder)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name.starts_with(prefix));
        names.sort();
        let mut lines = String::new();
        for name in names {
            writeln!(lines, "{}  {name}", self.checksum(&name)?)?;
        }
        self.write(list, lines.as_bytes())
    }
}
