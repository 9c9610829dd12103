//! `kreach provider install`, and what this binary does when Terraform starts it as that provider.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use kreach_os::signal::Signal;
use kreach_provider::Protection;

use crate::child::guard::Guard;
use crate::confirm::Confirm;
use crate::error::{Error, Result};
use crate::signals::Signals;
use crate::terraform::DeferredTunnels;
use crate::{child, output};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// `kreach/kreach` is short for an address on the first of these in Terraform, and on the second in OpenTofu.
const REGISTRIES: [&str; 2] = ["registry.terraform.io", "registry.opentofu.org"];
const PLATFORMS: [&str; 4] = ["linux_amd64", "linux_arm64", "darwin_amd64", "darwin_arm64"];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Copy this binary to where Terraform and OpenTofu look for the provider kreach/kreach
    Install(Install),
}

#[derive(clap::Args)]
pub(crate) struct Install {
    /// Install into this root module's terraform.d/plugins, for hosted runs, instead of ~/.terraform.d/plugins
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Install this kreach binary, of the same version, for runs on another platform [default: the running one]
    #[arg(long, value_name = "FILE", requires = "platform")]
    binary: Option<PathBuf>,
    /// The platform that --binary was built for
    #[arg(long, requires = "binary", value_parser = PLATFORMS)]
    platform: Option<String>,
    #[command(flatten)]
    confirm: Confirm,
}

impl Command {
    pub(crate) async fn run(self) -> Result {
        let Self::Install(Install { root, binary, platform, confirm }) = self;
        let plugins = match root {
            Some(root) if root.is_dir() => root.join("terraform.d/plugins"),
            Some(root) => return Err(Error::usage(format!("--root: {} is not a folder", root.display()))),
            None => std::env::home_dir()
                .ok_or_else(|| Error::usage("there is no home folder").with_hint("set HOME, or pass --root"))?
                .join(".terraform.d/plugins"),
        };
        let mut source = binary.map_or_else(std::env::current_exe, Ok)?;
        if !source.is_file() {
            return Err(Error::usage(format!("{} is not a file", source.display())));
        }
        let platform = platform.unwrap_or_else(own_platform);
        if PLATFORMS.contains(&&*platform) && !runs_on(&source, &platform)? {
            return Err(Error::usage(format!("{} is not a program for {platform}", source.display()))
                .with_hint("give --binary the kreach that was built for that platform, unpacked"));
        }
        confirm.ask(&format!("Install the provider kreach/kreach {VERSION} in {}?", plugins.display())).await?;
        for (index, registry) in REGISTRIES.into_iter().enumerate() {
            let folder = plugins.join(registry).join("kreach/kreach").join(VERSION).join(&platform);
            source = place(&source, &folder, index > 0)?;
            output::data(source.display())?;
        }
        output::note("add `kreach = { source = \"kreach/kreach\" }` to required_providers, and run `terraform init`");
        Ok(ExitCode::SUCCESS)
    }
}

/// Replaces the file in one step, since a Terraform may be running it. A link to the binary on PATH would not do: an
/// upgrade would change it under the checksum in the lock file.
fn place(source: &Path, folder: &Path, share: bool) -> std::io::Result<PathBuf> {
    fs_err::create_dir_all(folder)?;
    // Not in `folder`, since that checksum covers every file there.
    let staging = tempfile::tempdir_in(folder.parent().unwrap_or(folder))?;
    let staged = staging.path().join("new");
    let target = folder.join(format!("terraform-provider-kreach_v{VERSION}"));
    if !share || std::fs::hard_link(source, &staged).is_err() {
        fs_err::copy(source, &staged)?;
    }
    kreach_os::files::make_executable(&staged)?;
    fs_err::rename(staged, &target)?;
    Ok(target)
}

/// By its ELF or Mach-O header. The wrong file would otherwise fail only on the hosted worker.
fn runs_on(program: &Path, platform: &str) -> std::io::Result<bool> {
    let mut header = Vec::new();
    fs_err::File::open(program)?.take(20).read_to_end(&mut header)?;
    Ok(match header[..] {
        [0x7f, b'E', b'L', b'F', .., 0x3e, 0] => platform == "linux_amd64",
        [0x7f, b'E', b'L', b'F', .., 0xb7, 0] => platform == "linux_arm64",
        [0xcf, 0xfa, 0xed, 0xfe, 0x07, 0, 0, 1, ..] => platform == "darwin_amd64",
        [0xcf, 0xfa, 0xed, 0xfe, 0x0c, 0, 0, 1, ..] => platform == "darwin_arm64",
        // A universal binary.
        [0xca, 0xfe, 0xba, 0xbe, ..] => platform.starts_with("darwin"),
        _ => false,
    })
}

/// In Go's names.
fn own_platform() -> String {
    use std::env::consts::{ARCH, OS};
    format!("{}_{}", OS.replace("macos", "darwin"), ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"))
}

pub(crate) async fn serve() -> Result {
    // Terraform shows these lines under TF_LOG.
    output::start_service_logging();
    let protection = Protection {
        stop_client: child::stop_cluster_provider,
        guard: |terraform, program, tunnel| {
            let mut guard = Guard::start(program, tunnel)?;
            guard.watch(terraform);
            Ok(Box::new(guard))
        },
    };
    let mut signals = Signals::catch()?;
    // Ctrl-C reaches the whole foreground group, and Terraform needs the route while it winds down.
    let signalled = async { while signals.next().await.signal == Signal::INTERRUPT {} };
    let observer = Arc::new(DeferredTunnels::new(kreach_os::process::parent()));
    kreach_provider::serve_with(protection, observer, signalled).await?;
    Ok(ExitCode::SUCCESS)
}
