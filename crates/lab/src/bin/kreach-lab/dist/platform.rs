//! The systems that kreach is released for, and what each kind of package calls them.

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Platform {
    pub target: &'static str,
    /// In Go's words, as Terraform, krew and OCI have it.
    pub os: &'static str,
    pub architecture: &'static str,
    pub wheel_tag: &'static str,
}

/// The oldest that the binaries run on.
pub(crate) const MACOS_VERSION: u32 = 13;

pub(crate) const LINUX: [Platform; 2] = [
    Platform {
        target: "x86_64-unknown-linux-musl",
        os: "linux",
        architecture: "amd64",
        wheel_tag: "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    },
    Platform {
        target: "aarch64-unknown-linux-musl",
        os: "linux",
        architecture: "arm64",
        wheel_tag: "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    },
];
pub(crate) const MACOS: [Platform; 2] = [
    Platform { target: "x86_64-apple-darwin", os: "darwin", architecture: "amd64", wheel_tag: "macosx_13_0_x86_64" },
    Platform { target: "aarch64-apple-darwin", os: "darwin", architecture: "arm64", wheel_tag: "macosx_13_0_arm64" },
];
pub(crate) const WINDOWS: Platform =
    Platform { target: "x86_64-pc-windows-gnu", os: "windows", architecture: "amd64", wheel_tag: "win_amd64" };
pub(crate) const ALL: [Platform; 5] = [LINUX[0], LINUX[1], MACOS[0], MACOS[1], WINDOWS];

impl Platform {
    pub(crate) fn is_linux(self) -> bool {
        self.os == "linux"
    }

    pub(crate) fn program(self, name: &str) -> String {
        if self == WINDOWS { format!("{name}.exe") } else { name.to_owned() }
    }

    pub(crate) fn lambda_architecture(self) -> &'static str {
        if self.architecture == "amd64" { "x86_64" } else { self.architecture }
    }

    /// The one folder in its archive.
    pub(crate) fn prefix(self) -> String {
        format!("kreach-{VERSION}-{}", self.target)
    }

    pub(crate) fn archive(self) -> String {
        format!("{}.{}", self.prefix(), if self == WINDOWS { "zip" } else { "tar.gz" })
    }
}
