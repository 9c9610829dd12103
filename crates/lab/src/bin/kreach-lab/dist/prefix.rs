//! A platform's archive. It is laid out as a prefix, so that unpacking it into ~/.local installs everything.

use anyhow::Result;

use super::archive::{self, Member};
use super::platform::WINDOWS;
use super::release::{Build, Release};
use crate::read;

const COMPLETIONS: [(&str, &str); 4] = [
    ("bash", "share/bash-completion/completions/kreach"),
    ("fish", "share/fish/vendor_completions.d/kreach.fish"),
    ("powershell", "share/powershell/kreach.ps1"),
    ("zsh", "share/zsh/site-functions/_kreach"),
];

pub(super) fn write(release: &Release, build: &Build, licences: &[Member]) -> Result<()> {
    let platform = build.platform;
    let mut members = vec![Member::program(format!("bin/{}", platform.program("kreach")), &build.kreach)?];
    members.extend(build.relay.as_ref().map(|relay| Member::program("bin/kreach-relay", relay)).transpose()?);
    members.extend(licences.iter().map(|file| file.within("share/doc/kreach")));
    for (shell, path) in COMPLETIONS {
        members.push(Member::file(path, read(release.kreach("completions").arg(shell))?));
    }
    let pages = tempfile::tempdir()?;
    read(release.kreach("man").arg(pages.path()))?;
    for page in fs_err::read_dir(pages.path())? {
        let page = page?;
        members
            .push(Member::file(format!("share/man/man1/{}", page.file_name().display()), fs_err::read(page.path())?));
    }
    members.sort_by(|one, other| one.path.cmp(&other.path));
    let members: Vec<_> = members.iter().map(|member| member.within(&platform.prefix())).collect();
    let packed = if platform == WINDOWS { archive::zip(&members)? } else { archive::gzip(&archive::tar(&members)?)? };
    release.write(&platform.archive(), &packed)
}
