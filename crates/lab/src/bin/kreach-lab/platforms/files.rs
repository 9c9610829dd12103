//! The release files under test, and their archives unpacked as the install page says.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::dist::archive::sha256;
use crate::dist::platform::{ALL, LINUX, Platform, WINDOWS};
use crate::{run, target_folder};

pub(super) struct Files {
    pub folder: PathBuf,
    /// They hold a debug build, which carries no relay.
    pub are_quick: bool,
    unpacked: PathBuf,
}

impl Files {
    pub(super) fn at(folder: PathBuf, are_quick: bool) -> Self {
        Self { folder, are_quick, unpacked: target_folder().join("platforms") }
    }

    pub(super) fn platforms(&self) -> &'static [Platform] {
        if self.are_quick { &LINUX[..1] } else { &ALL }
    }

    pub(super) fn kreach(&self, platform: Platform) -> PathBuf {
        self.unpacked.join(platform.prefix()).join("bin").join(platform.program("kreach"))
    }

    pub(super) fn unpack(&self) -> Result<()> {
        if self.unpacked.exists() {
            fs_err::remove_dir_all(&self.unpacked)?;
        }
        fs_err::create_dir_all(&self.unpacked)?;
        for platform in self.platforms() {
            let archive = self.folder.join(platform.archive());
            if *platform == WINDOWS {
                run(Command::new("python3").args(["-m", "zipfile", "--extract"]).arg(archive).arg(&self.unpacked))?;
            } else {
                run(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(&self.unpacked))?;
            }
        }
        Ok(())
    }

    /// Homebrew and krew are not at hand, so what they would download is only compared with what they would expect.
    pub(super) fn verify(&self) -> Result<()> {
        let mut check = Command::new("sha256sum");
        ensure!(
            check.args(["--check", "--strict", "--quiet", "SHA256SUMS"]).current_dir(&self.folder).status()?.success()
        );
        let formula = fs_err::read_to_string(self.folder.join("kreach.rb"))?;
        let krew: Value = serde_saphyr::from_str(&fs_err::read_to_string(self.folder.join("kreach.krew.yaml"))?)?;
        for (index, platform) in self.platforms().iter().enumerate() {
            let checksum = sha256(&fs_err::read(self.folder.join(platform.archive()))?);
            let entry = &krew["spec"]["platforms"][index];
            let program = self.unpacked.join(entry["files"][0]["from"].as_str().unwrap_or_default());
            ensure!(entry["sha256"] == checksum && program.is_file(), "krew would refuse {}", platform.target);
            ensure!(*platform == WINDOWS || formula.contains(&checksum), "Homebrew would refuse {}", platform.target);
        }
        Ok(())
    }
}
