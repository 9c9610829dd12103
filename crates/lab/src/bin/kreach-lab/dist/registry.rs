//! The Terraform provider's files, named as the Terraform and OpenTofu registries look for them in a release.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::archive::{self, Member};
use super::crates::Crates;
use super::platform::{Platform, VERSION};
use super::release::Release;

pub(crate) const CHECKSUMS: &str = concat!("terraform-provider-kreach_", env!("CARGO_PKG_VERSION"), "_SHA256SUMS");

pub(crate) fn package(platform: Platform) -> String {
    format!("terraform-provider-kreach_{VERSION}_{}_{}.zip", platform.os, platform.architecture)
}

pub(super) fn write(release: &Release, crates: &Crates) -> Result<()> {
    for build in &release.builds {
        let name = build.platform.program(&format!("terraform-provider-kreach_v{VERSION}"));
        let mut members = crates.licence_files(build.platform)?;
        members.push(Member::program(name, &build.kreach)?);
        release.write(&package(build.platform), &archive::zip(&members)?)?;
    }
    let manifest = json!({ "version": 1, "metadata": { "protocol_versions": ["6.0"] } });
    release.write(&format!("terraform-provider-kreach_{VERSION}_manifest.json"), manifest.to_string().as_bytes())?;
    release.write_checksums(CHECKSUMS, "terraform-provider-kreach_")
}

/// With these, gpg writes the signature beside the checksums.
pub(crate) fn signing_arguments(folder: &Path, key: &str) -> Vec<OsString> {
    let options = ["--batch", "--detach-sign", "--local-user", key].map(OsString::from);
    options.into_iter().chain([folder.join(CHECKSUMS).into()]).collect()
}
