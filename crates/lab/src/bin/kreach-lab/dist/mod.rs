//! `cargo lab dist`: every release file, for every system, built on this one.

pub(crate) mod archive;
mod chart;
mod crates;
pub(crate) mod cross;
mod image;
mod installers;
pub(crate) mod platform;
mod prefix;
pub(crate) mod registry;
mod release;
mod wheel;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use cross::Cross;
use kreach_lab::{Tools, Toolset};
use platform::{ALL, LINUX, Platform, VERSION};
use release::{Build, Release};

use crate::build::Variant;
use crate::{install_during, run, target_folder};

#[derive(clap::Args, Default)]
pub(crate) struct Args {
    /// Build only for these targets.
    #[arg(value_parser = PossibleValuesParser::new(ALL.map(|platform| platform.target)))]
    targets: Vec<String>,
    /// The project's page, such as https://github.com/OWNER/kreach. The formula and the krew manifest download from its
    /// releases.
    #[arg(long, value_name = "URL")]
    homepage: Option<String>,
    /// Stop unless this is `v` and the version in Cargo.toml.
    #[arg(long)]
    tag: Option<String>,
    /// Sign the provider's checksums with this gpg key, as a registry requires.
    #[arg(long, value_name = "KEY")]
    signing_key: Option<String>,
}

impl Args {
    /// Gives the folder of the files.
    pub(crate) fn run(self) -> Result<PathBuf> {
        let tag = self.tag.as_deref().filter(|tag| !tag.is_empty() && *tag != format!("v{VERSION}"));
        ensure!(tag.is_none(), "the tag is {}, but the version in Cargo.toml is {VERSION}", tag.unwrap_or_default());
        let (tools, host) = install_during(Toolset::Cross, || Variant::Debug.build())?;
        let is_wanted = |it: &Platform| self.targets.is_empty() || self.targets.iter().any(|name| name == it.target);
        let platforms: Vec<_> = ALL.into_iter().filter(is_wanted).collect();

        let cross = Cross::new(&tools)?;
        let relays = cross.folder().join("relays");
        fs_err::create_dir_all(&relays)?;
        cross.build("--bin kreach-relay --package kreach", &LINUX, None)?;
        for platform in LINUX {
            zip_relay(&host, &cross.program(platform, "kreach-relay"), platform, &relays)?;
        }
        cross.build("--bin kreach --package kreach --features carried-relays", &platforms, Some(&relays))?;

        let build = |platform: Platform| Build {
            platform,
            kreach: cross.program(platform, "kreach"),
            relay: platform.is_linux().then(|| cross.program(platform, "kreach-relay")),
        };
        let release = Release::new(target_folder().join("dist"), host, platforms.into_iter().map(build).collect())?;
        for name in LINUX.map(Platform::lambda_architecture) {
            let zip = fs_err::read(relays.join(format!("{name}.zip")))?;
            release.write(&format!("kreach-relay-{VERSION}-lambda-{name}.zip"), &zip)?;
        }
        self.pack(&release, &tools)?;
        Ok(release.folder)
    }

    /// The same files for this machine alone, from a debug build. They show that the packaging works.
    pub(crate) fn run_with_debug_build(self) -> Result<PathBuf> {
        let (tools, host) = install_during(Toolset::Cross, || Variant::Debug.build())?;
        let build = Build { platform: LINUX[0], kreach: host.clone(), relay: None };
        let release = Release::new(target_folder().join("dist-debug"), host, vec![build])?;
        self.pack(&release, &tools)?;
        Ok(release.folder)
    }

    fn pack(&self, release: &Release, tools: &Tools) -> Result<()> {
        let crates = crates::Crates::read()?;
        for build in &release.builds {
            let licences = crates.licence_files(build.platform)?;
            prefix::write(release, build, &licences)?;
            wheel::write(release, build, &licences)?;
        }
        image::write(release, &crates, &tools.cross_prefix().join("ssl/cacert.pem"))?;
        chart::write(release)?;
        registry::write(release, &crates)?;
        if let Some(key) = &self.signing_key {
            run(Command::new("gpg").args(registry::signing_arguments(&release.folder, key)))?;
        }
        installers::write(release, self.homepage.as_deref().unwrap_or("https://example.com/kreach"))?;
        let platforms: Vec<_> = release.builds.iter().map(|build| build.platform).collect();
        release.write(&format!("kreach-{VERSION}.cdx.json"), &crates.bill_of_materials(&platforms)?)?;
        release.write_checksums("SHA256SUMS", "")
    }
}

/// An unchanged zip is left alone, or every kreach would be built again.
fn zip_relay(kreach: &Path, relay: &Path, platform: Platform, folder: &Path) -> Result<()> {
    let architecture = platform.lambda_architecture();
    let new = folder.join("new.zip");
    let mut package = Command::new(kreach);
    run(package.args(["relay", "package", "--architecture", architecture, "--binary"]).arg(relay).arg("-o").arg(&new))?;
    let kept = folder.join(format!("{architecture}.zip"));
    if fs_err::read(&kept).ok() != Some(fs_err::read(&new)?) {
        fs_err::rename(new, kept)?;
    }
    Ok(())
}
