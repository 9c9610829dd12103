//! Installs the real programs, without root, into a cache that later runs reuse.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const DEMO_PACKAGES: &str = include_str!("../tools/conda-demo.txt");
const CONDA_PACKAGES: &str = include_str!("../tools/conda.txt");
const PIP_PACKAGES: &str = include_str!("../tools/pip.txt");
const CROSS_CONDA_PACKAGES: &str = include_str!("../tools/conda-cross.txt");
const CROSS_PIP_PACKAGES: &str = include_str!("../tools/pip-cross.txt");
const NPM_PACKAGES: &str = include_str!("../tools/npm.txt");
const WHEELS: &str = include_str!("../tools/wheels.txt");
const INSTALL_CONDA: &str = include_str!("../tools/install_conda.py");

/// Which of the tools a command needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Toolset {
    /// A cluster, OpenSSH, kubectl, helm and Terraform. No Python.
    Demo,
    /// Whatever the tests and the linters run.
    All,
    /// Those, and whatever builds and checks the release files.
    Cross,
}

#[derive(Debug, Clone)]
pub struct Tools {
    root: PathBuf,
    set: Toolset,
}

impl Tools {
    /// Installs whatever is missing under `KREACH_LAB_HOME`, by default `~/.cache/kreach-lab`.
    pub fn install(set: Toolset) -> Result<Self> {
        let cache = || Some(std::env::home_dir()?.join(".cache/kreach-lab"));
        let root = std::env::var_os("KREACH_LAB_HOME").map(PathBuf::from).or_else(cache).context("HOME is not set")?;
        fs_err::create_dir_all(&root)?;
        let lock = std::fs::File::create(root.join("lock"))?;
        lock.lock()?;
        let tools = Self { root, set };
        match set {
            Toolset::Demo => tools.ensure("conda", DEMO_PACKAGES, Self::install_programs)?,
            Toolset::All | Toolset::Cross => {
                // Both lists in one call, so that the solver keeps the demo's versions.
                tools.ensure("conda", &[DEMO_PACKAGES, CONDA_PACKAGES].join("\n"), Self::install_programs)?;
                tools.ensure("python", PIP_PACKAGES, Self::install_python_packages)?;
                tools.ensure("wheels", WHEELS, Self::unpack_wheels)?;
                tools.ensure("node", NPM_PACKAGES, Self::install_node_packages)?;
            }
        }
        if set == Toolset::Cross {
            // Apart, since gnupg brings a SQLite that is too old for Python.
            let install = |tools: &Self, packages: &[&str]| tools.install_into(&tools.cross_prefix(), packages);
            tools.ensure("cross", CROSS_CONDA_PACKAGES, install)?;
            tools.ensure("python", CROSS_PIP_PACKAGES, Self::install_python_packages)?;
        }
        Ok(tools)
    }

    pub(crate) fn set(&self) -> Toolset {
        self.set
    }

    /// The conda environment: programs in `bin`, Terraform providers in `plugins`.
    pub fn prefix(&self) -> PathBuf {
        self.root.join("conda")
    }

    /// The conda environment of conda-cross.txt.
    pub fn cross_prefix(&self) -> PathBuf {
        self.root.join("cross")
    }

    /// The files of the packages in wheels.txt, without the hundreds of packages that they would need to run.
    pub fn wheels(&self) -> PathBuf {
        self.root.join("wheels")
    }

    /// The folder whose `node_modules` has the packages in npm.txt.
    pub fn node_packages(&self) -> PathBuf {
        self.root.join("node")
    }

    /// The path of an installed program. `python` is the one that has the lab's packages.
    /// One in the folder `KREACH_LAB_PROGRAMS` is used in its place, to try another version.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let own = ["python", "conda", "cross"].map(|folder| self.root.join(folder).join("bin"));
        let chosen = std::env::var_os("KREACH_LAB_PROGRAMS").map(PathBuf::from);
        chosen.into_iter().chain(own).map(|folder| folder.join(name)).find(|path| path.exists())
    }

    fn ensure(&self, name: &str, list: &str, install: fn(&Self, &[&str]) -> Result<()>) -> Result<()> {
        let wanted: Vec<_> = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        let record = self.root.join(name).join("kreach-lab-installed.txt");
        let installed = fs_err::read_to_string(&record).unwrap_or_default();
        if wanted.iter().all(|package| installed.lines().any(|line| line == *package)) {
            return Ok(());
        }
        eprintln!("lab: installing {} packages into {}", name, self.root.display());
        install(self, &wanted)?;
        Ok(fs_err::write(record, format!("{installed}{}\n", wanted.join("\n")))?)
    }

    fn install_programs(&self, packages: &[&str]) -> Result<()> {
        self.install_into(&self.prefix(), packages)
    }

    fn install_into(&self, prefix: &Path, packages: &[&str]) -> Result<()> {
        let present = |name: &&str| Command::new(name).arg("--version").output().is_ok_and(|out| out.status.success());
        if let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find(present) {
            let verb = if prefix.join("conda-meta").exists() { "install" } else { "create" };
            let options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
            return run(Command::new(conda).arg(verb).args(options).arg(prefix).args(packages));
        }
        let python = make_venv(Path::new("python3"), &self.root.join("bootstrap"))?;
        pip_install(&python, &["py-rattler"])?;
        run(Command::new(python).args(["-c", INSTALL_CONDA]).arg(prefix).args(packages))
    }

    fn unpack_wheels(&self, packages: &[&str]) -> Result<()> {
        let target = format!("--target={}", self.wheels().display());
        let options = ["--no-deps", "--upgrade", &target];
        pip_install(&self.root.join("python/bin/python"), &[&options, packages].concat())
    }

    fn install_node_packages(&self, packages: &[&str]) -> Result<()> {
        let programs = self.prefix().join("bin");
        let options = ["install", "--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix"];
        let mut npm = Command::new(programs.join("node"));
        run(npm.arg(programs.join("npm")).args(options).arg(self.node_packages()).args(packages))
    }

    fn install_python_packages(&self, packages: &[&str]) -> Result<()> {
        pip_install(&make_venv(&self.prefix().join("bin/python"), &self.root.join("python"))?, packages)
    }
}

fn make_venv(python: &Path, folder: &Path) -> Result<PathBuf> {
    if !folder.join("bin/pip").exists() {
        run(Command::new(python).args(["-m", "venv"]).arg(folder))
            .context("cannot make a Python environment; on Debian and Ubuntu, install python3-venv")?;
    }
    Ok(folder.join("bin/python"))
}

fn pip_install(python: &Path, packages: &[&str]) -> Result<()> {
    // Python compiles a module when it is first imported, and most of these never are.
    let options = ["--quiet", "--disable-pip-version-check", "--no-compile"];
    run(Command::new(python).args(["-m", "pip", "install"]).args(options).args(packages))
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_owned();
    let status = command.stdout(std::io::stderr()).status().with_context(|| format!("cannot start {name:?}"))?;
    ensure!(status.success(), "{name:?} failed: {status}");
    Ok(())
}
