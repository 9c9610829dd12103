//! `kreach provider install`.
//!
//! A lock file holds the checksum of the package that Terraform found, and no two builds of kreach have the same one.
//! So the package is a short script that is the same everywhere, and the binary lies outside it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use kreach_console::confirm::Confirm;
use kreach_console::error::{Error, Result};
use kreach_console::output;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Every Terraform plugin names this variable.
const PLUGIN_MARK: &[u8] = b"TF_PLUGIN_MAGIC_COOKIE";
const LAUNCHER: &str = include_str!("launcher.sh");
/// `kreach/kreach` is short for an address on the first of these in Terraform, and on the second in OpenTofu.
const REGISTRIES: [&str; 2] = ["registry.terraform.io", "registry.opentofu.org"];
const PLATFORMS: [&str; 5] = ["linux_amd64", "linux_arm64", "darwin_amd64", "darwin_arm64", WINDOWS];
/// It cannot run the script, so there the package is the binary.
const WINDOWS: &str = "windows_amd64";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Install into this root module's terraform.d, for hosted runs, instead of ~/.terraform.d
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

impl Args {
    pub(super) async fn run(self) -> Result {
        let home = match self.root {
            Some(root) if root.is_dir() => root.join("terraform.d"),
            Some(root) => return Err(Error::usage(format!("--root: {} is not a folder", root.display()))),
            None => users_terraform_folder()
                .ok_or_else(|| Error::usage("there is no home folder").with_hint("set HOME, or pass --root"))?,
        };
        let source = self.binary.map_or_else(std::env::current_exe, Ok)?;
        if !source.is_file() {
            return Err(Error::usage(format!("{} is not a file", source.display())));
        }
        let platform = self.platform.unwrap_or_else(own_platform);
        if PLATFORMS.contains(&&*platform) && !runs_on(&source, &platform)? {
            return Err(Error::usage(format!("{} is not a program for {platform}", source.display()))
                .with_hint("give --binary the kreach that was built for that platform, unpacked"));
        }
        let binary = fs_err::read(&source)?;
        if !binary.windows(PLUGIN_MARK.len()).any(|bytes| bytes == PLUGIN_MARK) {
            return Err(Error::usage(format!("{} is not kreach", source.display()))
                .with_hint("give --binary the program `kreach`, and not `kreach-relay` or a wrapper"));
        }
        self.confirm.ask(&format!("Install the provider kreach/kreach {VERSION} in {}?", home.display())).await?;

        let mut name = format!("terraform-provider-kreach_v{VERSION}");
        let package = if platform == WINDOWS {
            name.push_str(".exe");
            &binary
        } else {
            place(&binary, &home.join("kreach").join(VERSION).join(&platform), &name)?;
            LAUNCHER.as_bytes()
        };
        for registry in REGISTRIES {
            let folder: PathBuf = ["plugins", registry, "kreach", "kreach", VERSION, &platform].iter().collect();
            output::data(place(package, &home.join(folder), &name)?.display())?;
        }
        if let Some(file) = settings_that_hide(&home.join("plugins")) {
            let file = file.display();
            output::warning(format!(
                "{file} has `provider_installation`, so add {} to it as a filesystem_mirror",
                home.join("plugins").display()
            ));
        }
        output::note("add `kreach = { source = \"kreach/kreach\" }` to required_providers, and run `terraform init`");
        Ok(ExitCode::SUCCESS)
    }
}

/// With that block, Terraform looks only where it says.
fn settings_that_hide(plugins: &Path) -> Option<PathBuf> {
    let named = kreach_cloud::variable("TF_CLI_CONFIG_FILE").map(PathBuf::from);
    let file = named.or_else(|| Some(std::env::home_dir()?.join(".terraformrc")))?;
    let text = fs_err::read_to_string(&file).ok()?;
    (text.contains("provider_installation") && !text.contains(&*plugins.to_string_lossy())).then_some(file)
}

fn users_terraform_folder() -> Option<PathBuf> {
    if own_platform() == WINDOWS {
        Some(kreach_os::paths::absolute_variable("APPDATA")?.join("terraform.d"))
    } else {
        Some(std::env::home_dir()?.join(".terraform.d"))
    }
}

/// Replaces the file in one step, since a Terraform may be running it.
fn place(program: &[u8], folder: &Path, name: &str) -> std::io::Result<PathBuf> {
    fs_err::create_dir_all(folder)?;
    // Not in `folder`, since a package's checksum covers every file there.
    let staging = tempfile::tempdir_in(folder.parent().unwrap_or(folder))?;
    let staged = staging.path().join("new");
    fs_err::write(&staged, program)?;
    kreach_os::files::make_executable(&staged)?;
    let target = folder.join(name);
    fs_err::rename(staged, &target)?;
    Ok(target)
}

/// By its ELF, Mach-O or PE header. The wrong file would otherwise fail only on the hosted worker.
fn runs_on(program: &Path, platform: &str) -> std::io::Result<bool> {
    let mut header = Vec::new();
    fs_err::File::open(program)?.take(20).read_to_end(&mut header)?;
    Ok(match header[..] {
        [0x7f, b'E', b'L', b'F', .., 0x3e, 0] => platform == "linux_amd64",
        [0x7f, b'E', b'L', b'F', .., 0xb7, 0] => platform == "linux_arm64",
        [0xcf, 0xfa, 0xed, 0xfe, 0x07, 0, 0, 1, ..] => platform == "darwin_amd64",
        [0xcf, 0xfa, 0xed, 0xfe, 0x0c, 0, 0, 1, ..] => platform == "darwin_arm64",
        [b'M', b'Z', ..] => platform == WINDOWS,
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
