//! The files in the repository that are made from the code. Each is the output of one kreach command.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const FILES: [(&str, &str); 4] = [
    ("deploy/operator/operator.yaml", "operator manifests --any-namespace"),
    ("docs/reference/cli.md", "__reference cli"),
    ("docs/reference/kreach-yaml.md", "__reference kreach-yaml"),
    ("docs/kreach.schema.json", "schema"),
];

/// The files under `root` that differ from what `kreach` prints, each with the content that it should have.
pub fn stale(kreach: &Path, root: &Path) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut stale = Vec::new();
    for (file, arguments) in FILES {
        // Some options take their defaults from variables.
        let output = Command::new(kreach).args(arguments.split(' ')).env_clear().output();
        let output = output.with_context(|| format!("cannot start {}", kreach.display()))?;
        ensure!(output.status.success(), "`kreach {arguments}` failed: {}", String::from_utf8_lossy(&output.stderr));
        if !fs_err::read(root.join(file)).is_ok_and(|content| content == output.stdout) {
            stale.push((file, output.stdout));
        }
    }
    Ok(stale)
}

pub fn update(kreach: &Path, root: &Path) -> Result<()> {
    for (file, content) in stale(kreach, root)? {
        fs_err::write(root.join(file), content)?;
        eprintln!("lab: wrote {file}");
    }
    Ok(())
}
