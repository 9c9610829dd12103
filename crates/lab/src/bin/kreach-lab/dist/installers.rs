//! The Homebrew formula and the krew manifest, which name the archives by their addresses and checksums.

use std::fmt::Write;

use anyhow::Result;
use serde_json::json;

use super::platform::{MACOS_VERSION, Platform, VERSION};
use super::release::{Release, SUMMARY};

/// Homebrew's name for it.
const OLDEST_MACOS: &str = "ventura";
const _: () = assert!(MACOS_VERSION == 13, "change OLDEST_MACOS and the wheels' tags too");

struct Download {
    platform: Platform,
    url: String,
    sha256: String,
}

pub(super) fn write(release: &Release, homepage: &str) -> Result<()> {
    let mut downloads = Vec::new();
    for platform in release.builds.iter().map(|build| build.platform) {
        let url = format!("{homepage}/releases/download/v{VERSION}/{}", platform.archive());
        downloads.push(Download { platform, url, sha256: release.checksum(&platform.archive())? });
    }
    release.write("kreach.rb", formula(homepage, &downloads)?.as_bytes())?;
    release.write("kreach.krew.yaml", krew_manifest(homepage, &downloads)?.as_bytes())
}

fn formula(homepage: &str, downloads: &[Download]) -> Result<String> {
    let blocks = |os: &str| {
        let mut blocks = String::new();
        for Download { platform, url, sha256 } in downloads.iter().filter(|download| download.platform.os == os) {
            let processor = if platform.architecture == "arm64" { "arm" } else { "intel" };
            write!(blocks, "\n    on_{processor} do\n      url \"{url}\"\n      sha256 \"{sha256}\"\n    end")?;
        }
        anyhow::Ok(blocks)
    };
    let macos = blocks("darwin")?;
    let linux = blocks("linux")?;
    Ok(format!(
        r##"class Kreach < Formula
  desc "{SUMMARY}"
  homepage "{homepage}"
  version "{VERSION}"
  license "Apache-2.0"

  on_macos do
    depends_on macos: :{OLDEST_MACOS}{macos}
  end

  on_linux do{linux}
  end

  def install
    bin.install "bin/kreach"
    man1.install Dir["share/man/man1/*"]
    doc.install Dir["share/doc/kreach/*"]
    generate_completions_from_executable(bin/"kreach", "completions")
  end

  test do
    assert_match version.to_s, shell_output("#{{bin}}/kreach --version")
  end
end
"##
    ))
}

fn krew_manifest(homepage: &str, downloads: &[Download]) -> Result<String> {
    let entry = |Download { platform, url, sha256 }: &Download| {
        let program = platform.program("kreach");
        json!({
            "selector": { "matchLabels": { "os": platform.os, "arch": platform.architecture } },
            "uri": url,
            "sha256": sha256,
            "files": [
                { "from": format!("{}/bin/{program}", platform.prefix()), "to": "." },
                { "from": format!("{}/share/doc/kreach/*", platform.prefix()), "to": "." },
            ],
            "bin": program,
        })
    };
    Ok(serde_saphyr::to_string(&json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": { "name": "kreach" },
        "spec": {
            "version": format!("v{VERSION}"),
            "homepage": homepage,
            "shortDescription": "Reach an API server with no public endpoint",
            "description": SUMMARY,
            "platforms": downloads.iter().map(entry).collect::<Vec<_>>(),
        },
    }))?)
}
