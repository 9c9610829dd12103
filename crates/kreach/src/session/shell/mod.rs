//! Starts the user's shell so that kreach's variables outlast its start-up files, and its prompt names the cluster.
//!
//! Each kind of shell runs the user's own files first, and then one of kreach's. The values travel in the environment,
//! under other names, so that none is written to a file or quoted for a shell.

use std::fmt::Write;
use std::io;
use std::path::Path;

use tokio::process::Command;

use super::environment::Variables;
use kreach_console::output;

const KEPT_PREFIX: &str = "KREACH_KEPT_";

#[derive(Clone, Copy)]
enum Syntax {
    Bourne,
    Fish,
    PowerShell,
}

pub(super) fn prepare(shell: &mut Command, clusters: &[&str], variables: &Variables, folder: &Path) -> io::Result<()> {
    let name = kreach_os::paths::program_name(Path::new(shell.as_std().get_program()));
    let syntax = match name.as_str() {
        "fish" => Syntax::Fish,
        "pwsh" | "powershell" => Syntax::PowerShell,
        _ => Syntax::Bourne,
    };
    let restore = restore_lines(shell, variables, syntax);
    let write = |file: &str, script: &str| {
        let path = folder.join(file);
        fs_err::write(&path, script.replace("# RESTORE\n", &restore)).map(|()| path)
    };
    match name.as_str() {
        "bash" => {
            shell.arg("--rcfile").arg(write("bashrc", include_str!("start.bash"))?);
        }
        "zsh" => {
            write(".zshenv", include_str!("env.zsh"))?;
            write(".zshrc", include_str!("start.zsh"))?;
            shell.env("KREACH_ZDOTDIR", std::env::var_os("ZDOTDIR").unwrap_or_default()).env("ZDOTDIR", folder);
        }
        "fish" => {
            shell.env("KREACH_START_FILE", write("start.fish", include_str!("start.fish"))?);
            shell.args(["--init-command", "source $KREACH_START_FILE"]);
        }
        "sh" | "dash" | "ash" | "ksh" | "mksh" => {
            shell.env("KREACH_ENV", std::env::var_os("ENV").unwrap_or_default());
            shell.env("ENV", write("shrc", include_str!("start.sh"))?);
        }
        "pwsh" | "powershell" => {
            // Not a file, which the execution policy may forbid.
            shell.env("KREACH_START", include_str!("start.ps1").replace("# RESTORE\n", &restore));
            shell.args(["-NoLogo", "-NoExit", "-Command", ". ([ScriptBlock]::Create($env:KREACH_START))"]);
        }
        _ => output::warning(format!(
            "kreach cannot run after {name}'s start-up files; if they set KUBECONFIG, kubectl uses another cluster"
        )),
    }
    // A prompt expands `$`, `%`, `!` and more.
    let label = clusters.join(",").replace(|c: char| !c.is_alphanumeric() && !"-_.,:/@".contains(c), "?");
    shell.env("KREACH_PROMPT", label);
    Ok(())
}

/// Gives the shell a copy of each value, and returns the lines that put the copies back.
fn restore_lines(shell: &mut Command, variables: &Variables, syntax: Syntax) -> String {
    let is_identifier = |name: &str| {
        !name.starts_with(|c: char| c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let mut lines = String::new();
    for (name, value) in variables.iter().filter(|(name, _)| is_identifier(name)) {
        let kept = format!("{KEPT_PREFIX}{name}");
        if let Some(value) = value {
            shell.env(&kept, value);
        }
        let _ = match (value, syntax) {
            (Some(_), Syntax::Bourne) => writeln!(lines, "export {name}=\"${kept}\"; unset {kept}"),
            (Some(_), Syntax::Fish) => writeln!(lines, "set -gx {name} ${kept}; set -e {kept}"),
            (None, Syntax::Bourne) => writeln!(lines, "unset {name}"),
            // Erasing a universal variable would erase it for every shell, so an empty one hides it.
            (None, Syntax::Fish) => writeln!(lines, "set -q {name}; and set -gx {name} ''"),
            (Some(_), Syntax::PowerShell) => writeln!(lines, "$env:{name} = $env:{kept}; $env:{kept} = $null"),
            (None, Syntax::PowerShell) => writeln!(lines, "$env:{name} = $null"),
        };
    }
    lines
}
