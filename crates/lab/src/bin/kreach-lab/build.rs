//! The ways in which the lab builds kreach for this machine.

use std::path::PathBuf;

use anyhow::Result;

use crate::{cargo, run, target_folder, workspace};

#[derive(Clone, Copy)]
pub(crate) enum Variant {
    /// Without the `full` feature, and so without kube and the AWS SDK. It is the quickest to compile.
    Demo,
    Debug,
    Release,
}

impl Variant {
    /// Gives the path of kreach, which has kreach-relay beside it.
    pub(crate) fn build(self) -> Result<PathBuf> {
        let mut build = cargo("build --locked --bin kreach --bin kreach-relay");
        // A debug build names no package, and so shares the tests' dependencies.
        let profile = match self {
            Self::Demo => {
                build.arg("--no-default-features");
                "debug"
            }
            Self::Debug => "debug",
            Self::Release => {
                build.args(["--release", "--package", "kreach"]);
                build.envs(cfg!(target_os = "linux").then(|| ("RUSTFLAGS", linux_layout_flags())));
                "release"
            }
        };
        run(&mut build)?;
        Ok(target_folder().join(profile).join("kreach"))
    }
}

/// The flags for rustc that lay a program out as layout.ld says.
pub(crate) fn linux_layout_flags() -> String {
    let script = workspace().join("crates/lab/layout.ld");
    format!("-Csymbol-mangling-version=v0 -Clink-arg=-Wl,-T,{}", script.display())
}
