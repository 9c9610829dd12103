//! A user's machine: an empty home, a project folder, a clean environment and, where possible, its own network.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use crate::lab::{QUIET, SYSTEM_PATH};
use crate::{Isolation, Lab, Program, Tools, Toolset, Wire, lock};

/// What is on every laptop's PATH. The AWS CLI is not: kreach must work without it.
const CLIENTS: [&str; 4] = ["kubectl", "helm", "terraform", "ssh"];

pub struct Laptop {
    root: PathBuf,
    wire: Option<Arc<Wire>>,
    tools: Tools,
    env: Mutex<BTreeMap<String, OsString>>,
}

impl Laptop {
    pub fn new(lab: &Lab) -> Result<Self> {
        let root = lab.new_folder("laptop")?;
        let wire = (lab.isolation() == Isolation::Namespaces).then(Wire::new).transpose()?.map(Arc::new);
        let laptop = Self { root, wire, tools: lab.tools().clone(), env: Mutex::default() };
        for folder in ["home", "project", "tmp", "bin"] {
            fs_err::create_dir(laptop.root.join(folder))?;
        }
        fs_err::os::unix::fs::symlink(lab.kreach(), laptop.bin().join("kreach"))?;
        for client in CLIENTS {
            laptop.install(client)?;
        }
        if lab.tools().set() != Toolset::Demo {
            laptop.install("tofu")?;
        }
        let plugins = lab.tools().prefix().join("plugins");
        let mirror = format!("provider_installation {{\n  filesystem_mirror {{ path = {plugins:?} }}\n}}\n");
        laptop.set_env("TF_CLI_CONFIG_FILE", laptop.write(laptop.root.join("terraformrc"), mirror)?);
        laptop.set_env("PATH", format!("{}:{SYSTEM_PATH}", laptop.bin().display()));
        laptop.set_env("HOME", laptop.home());
        laptop.set_env("TMPDIR", laptop.tmp());
        laptop.set_env("SSL_CERT_FILE", lab.authority_file());
        laptop.set_env("REQUESTS_CA_BUNDLE", lab.authority_file());
        for (name, value) in [("TF_IN_AUTOMATION", "1"), ("TF_CLI_ARGS", "-no-color"), ("SHELL", "/bin/sh")] {
            laptop.set_env(name, value);
        }
        Ok(laptop)
    }

    /// Holds everything that this laptop's programs can be expected to write.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    /// Where programs start.
    pub fn project(&self) -> PathBuf {
        self.root.join("project")
    }

    pub fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// The first folder on PATH.
    pub fn bin(&self) -> PathBuf {
        self.root.join("bin")
    }

    /// Puts one of the lab's tools on PATH.
    pub fn install(&self, tool: &str) -> Result<()> {
        let path = self.tools.program(tool).with_context(|| format!("the lab has no program {tool}"))?;
        Ok(fs_err::os::unix::fs::symlink(path, self.bin().join(tool))?)
    }

    pub fn set_env(&self, name: &str, value: impl AsRef<OsStr>) {
        lock(&self.env).insert(name.to_owned(), value.as_ref().to_owned());
    }

    pub fn env(&self) -> BTreeMap<String, OsString> {
        lock(&self.env).clone()
    }

    pub fn unset_env(&self, name: &str) {
        lock(&self.env).remove(name);
    }

    /// Writes a private file, at a path relative to the project unless it is absolute.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        self.write_with_mode(path.as_ref(), content.as_ref(), 0o600)
    }

    /// Writes a shell script onto PATH.
    pub fn script(&self, name: &str, body: &str) -> Result<PathBuf> {
        let path = self.bin().join(name);
        // Writing through the link to an installed program would replace it for every test and every later run.
        if path.is_symlink() {
            fs_err::remove_file(&path)?;
        }
        self.write_with_mode(&path, format!("#!/bin/sh\n{body}\n").as_bytes(), 0o700)
    }

    fn write_with_mode(&self, path: &Path, content: &[u8], mode: u32) -> Result<PathBuf> {
        let path = self.project().join(path);
        fs_err::create_dir_all(path.parent().context("a file needs a folder")?)?;
        fs_err::write(&path, content)?;
        fs_err::set_permissions(&path, std::fs::Permissions::from_mode(mode))?;
        Ok(path)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<String> {
        Ok(fs_err::read_to_string(self.project().join(path))?)
    }

    /// A program from PATH or from the lab's tools. `line` is split at spaces; add other arguments with `arg`.
    pub fn program(&self, line: &str) -> Program {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap_or_default();
        let on_path = Some(self.bin().join(name)).filter(|path| path.exists());
        let mut command = Command::new(on_path.or_else(|| self.tools.program(name)).unwrap_or_else(|| name.into()));
        command.args(words).env_clear().envs(QUIET).envs(&*lock(&self.env)).current_dir(self.project());
        Program::new(command, self.wire.clone(), &self.root)
    }

    pub fn shell(&self, script: &str) -> Program {
        self.program("sh -c").arg(script)
    }

    /// Runs `work` on this laptop's network. Sockets that it opens stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match &self.wire {
            Some(wire) => wire.enter(work),
            None => work(),
        }
    }

    /// For packet-level faults. A test that calls this is marked `needs_namespaces`.
    pub fn wire(&self) -> Result<&Wire> {
        self.wire.as_deref().context("this needs network namespaces")
    }
}
