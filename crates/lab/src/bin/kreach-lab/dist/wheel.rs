//! A Python wheel that holds only the binary, for `uv tool install` and `pipx install`.

use std::fmt::Write;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;

use super::archive::{self, Member};
use super::platform::VERSION;
use super::release::{Build, Release, SUMMARY};
use crate::workspace;

pub(super) fn write(release: &Release, build: &Build, licences: &[Member]) -> Result<()> {
    let platform = build.platform;
    let info = format!("kreach-{VERSION}.dist-info");
    let metadata = format!(
        "Metadata-Version: 2.1\nName: kreach\nVersion: {VERSION}\nSummary: {SUMMARY}\nLicense: Apache-2.0\n\
         Description-Content-Type: text/markdown\n\n{}",
        fs_err::read_to_string(workspace().join("README.md"))?
    );
    let mut wheel = "Wheel-Version: 1.0\nGenerator: kreach-lab\nRoot-Is-Purelib: false\n".to_owned();
    for tag in platform.wheel_tag.split('.') {
        writeln!(wheel, "Tag: py3-none-{tag}")?;
    }
    let mut members = vec![
        Member::program(format!("kreach-{VERSION}.data/scripts/{}", platform.program("kreach")), &build.kreach)?,
        Member::file("METADATA", metadata).within(&info),
        Member::file("WHEEL", wheel).within(&info),
    ];
    members.extend(licences.iter().map(|file| file.within(&info)));

    let mut record = String::new();
    for Member { path, content, .. } in &members {
        let checksum = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, content));
        writeln!(record, "{path},sha256={checksum},{}", content.len())?;
    }
    members.push(Member::file("RECORD", format!("{record}{info}/RECORD,,\n")).within(&info));
    release.write(&format!("kreach-{VERSION}-py3-none-{}.whl", platform.wheel_tag), &archive::zip(&members)?)
}
