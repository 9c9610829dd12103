//! `kreach shell` in Windows' usual shell, which runs on Linux too.

use anyhow::{Context, Result};
use kreach_lab::routes::SSH;
use kreach_lab::{Lab, Scene};

use super::files::Files;

const PROFILE: &str = "$env:KUBECONFIG = 'other'; $env:KUBE_HOST = 'other'; function prompt { 'mine> ' }";
const TYPED: &str = "prompt\n\"host [$env:KUBE_HOST]\"\nkubectl get namespace default\nexit 7\n";

pub(super) fn profile_cannot_change_the_cluster(_: &Files, lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    laptop.write(laptop.home().join(".config/powershell/Microsoft.PowerShell_profile.ps1"), PROFILE)?;
    laptop.set_env("SHELL", lab.tools().program("pwsh").context("the lab has no PowerShell")?);
    laptop.set_env("DOTNET_ROOT", lab.tools().cross_prefix().join("lib/dotnet"));
    laptop.set_env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
    laptop.set_env("POWERSHELL_TELEMETRY_OPTOUT", "1");
    laptop.set_env("POWERSHELL_UPDATECHECK", "Off");
    let outcome = laptop.program("kreach shell").input(TYPED).run()?;
    outcome.exited(7)?.says("(prod) mine>")?.says("host []")?.says("Active").map(drop)
}
