//! Compiles for other systems, with Zig as the C compiler and the linker.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use kreach_lab::Tools;

use super::platform::{MACOS_VERSION, Platform};
use crate::build::linux_layout_flags;
use crate::{cargo_through, read, run, target_folder};

/// Apple's SDK may not leave a Mac. The linker needs only the names in it that kreach uses.
const APPLE_SYMBOLS: &str = include_str!("apple-symbols.txt");

pub(crate) struct Cross {
    tools: Tools,
    folder: PathBuf,
}

impl Cross {
    pub(crate) fn new(tools: &Tools) -> Result<Self> {
        let cross = Self { tools: tools.clone(), folder: target_folder().join("cross") };
        cross.write_apple_stubs()?;
        Ok(cross)
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn program(&self, platform: Platform, name: &str) -> PathBuf {
        self.folder.join(platform.target).join("release").join(platform.program(name))
    }

    /// One call for all the platforms, so that one is linked while the next is compiled.
    pub(super) fn build(&self, selection: &str, platforms: &[Platform], relays: Option<&Path>) -> Result<()> {
        let mut build = self.cargo("zigbuild", &format!("--release {selection}"), platforms)?;
        run(build.envs(relays.map(|folder| ("KREACH_RELAYS", folder))))
    }

    /// No other crate has code for one system.
    pub(crate) fn lint_os_crate(&self, platforms: &[Platform]) -> Result<()> {
        run(self.cargo("clippy", "--package kreach-os", platforms)?.args(["--", "--deny", "warnings"]))
    }

    pub(crate) fn zig(&self) -> Result<Command> {
        let mut zig = Command::new(self.python()?);
        zig.args(["-m", "ziglang"]);
        Ok(zig)
    }

    fn python(&self) -> Result<PathBuf> {
        self.tools.program("python").context("the lab has no Python")
    }

    fn cargo(&self, verb: &str, arguments: &str, platforms: &[Platform]) -> Result<Command> {
        let python = self.python()?;
        // Even clippy needs Zig's tools, for the import libraries of Windows.
        let mut command =
            cargo_through(&python.with_file_name("cargo-zigbuild"), &format!("{verb} --locked {arguments}"));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::split_paths(&path).chain(python.parent().map(Path::to_owned));
        command.env("PATH", std::env::join_paths(path)?).env("CARGO_ZIGBUILD_PYTHON_PATH", &python);
        command.env("CARGO_TARGET_DIR", &self.folder).env("MACOSX_DEPLOYMENT_TARGET", format!("{MACOS_VERSION}.0"));
        let mut has_every_library = true;
        for platform in platforms {
            has_every_library &= has_standard_library(*platform)?;
        }
        if !has_every_library {
            // `rustup target add` avoids this, where rustup can download.
            let source = self.tools.prefix().join("lib/rustlib/src/rust/library");
            command.arg("-Zbuild-std").env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
        }
        for platform in platforms {
            command.args(["--target", platform.target]);
            let variable = format!("CARGO_TARGET_{}_RUSTFLAGS", platform.target.to_uppercase().replace('-', "_"));
            let mut flags = match platform.os {
                "darwin" => vec![format!("-Lframework={}", self.folder.join("apple").display())],
                "linux" => vec![linux_layout_flags()],
                _ => Vec::new(),
            };
            if platform.os != "darwin" && !has_every_library {
                // The start-up objects come with that download too, so Zig supplies them. macOS has none.
                flags.push("-Clink-self-contained=no".to_owned());
            }
            command.env(variable, flags.join(" "));
        }
        Ok(command)
    }

    fn write_apple_stubs(&self) -> Result<()> {
        let lines = APPLE_SYMBOLS.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
        for section in lines.split("\n\n") {
            let mut words = section.split_whitespace();
            let library = words.next().context("an empty section")?;
            let name = library.rsplit('/').next().unwrap_or(library);
            let targets = "[x86_64-macos, arm64-macos]";
            let stub = format!(
                "--- !tapi-tbd\ntbd-version: 4\ntargets: {targets}\ninstall-name: '{library}'\n\
                 exports:\n  - targets: {targets}\n    symbols: [{}]\n...\n",
                words.collect::<Vec<_>>().join(", ")
            );
            let folder = self.folder.join(format!("apple/{name}.framework"));
            fs_err::create_dir_all(&folder)?;
            fs_err::write(folder.join(format!("{name}.tbd")), stub)?;
        }
        Ok(())
    }
}

fn has_standard_library(platform: Platform) -> Result<bool> {
    let folder = read(Command::new("rustc").args(["--print", "target-libdir", "--target", platform.target]))?;
    Ok(Path::new(String::from_utf8(folder)?.trim()).is_dir())
}
