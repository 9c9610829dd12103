//! What one run of the lab shares: its tools, folder, runtime, public certificate authority and one cluster.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{getegid, geteuid};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::network::PUBLIC_ADDRESS;
use crate::{API_HOST, Authority, Cluster, Isolation, Program, Tools, Toolset, lock};

/// Of [`Sshd::PASSWORD`](crate::Sshd::PASSWORD), by crypt(3)'s first method: the only one that the lab's sshd has.
const PASSWORD_HASH: &str = "krr8hiuYqwkGI";
/// Names that only the far side resolves, all to its loopback.
const PRIVATE_HOSTS: [&str; 3] = [API_HOST, "db.lab.internal", "inner.lab.internal"];

pub struct Lab {
    cluster: Mutex<Option<Arc<Cluster>>>,
    runtime: Runtime,
    folder: TempDir,
    tools: Tools,
    isolation: Isolation,
    authority: Authority,
    kreach: PathBuf,
}

impl Lab {
    /// Installs the tools, enters the sandbox (which starts this program again), and starts nothing else yet.
    /// `kreach` is the binary under test.
    pub fn start(kreach: &Path, toolset: Toolset) -> Result<Self> {
        let tools = Tools::install(toolset)?;
        let isolation = Isolation::enter()?;
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most.min(16_384), most)?;
        // Short, because Unix sockets below it have a small limit on their path.
        let folder = tempfile::Builder::new().prefix("lab").tempdir_in("/tmp")?;
        let authority = Authority::new("kreach lab public CA")?;
        let uid = geteuid();
        let gid = getegid();
        for (name, content) in [
            ("public-ca.pem", authority.pem()),
            ("hosts", format!("127.0.0.1 localhost {}\n", PRIVATE_HOSTS.join(" "))),
            ("passwd", format!("ops:{PASSWORD_HASH}:{uid}:{gid}::/:/bin/sh\nsshd:x:65534:65534::/:/bin/false\n")),
            ("group", format!("ops:x:{gid}:\n")),
        ] {
            fs_err::write(folder.path().join(name), content)?;
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        catch_ignored_signals(&runtime)?;
        Ok(Self { cluster: Mutex::default(), runtime, folder, tools, isolation, authority, kreach: kreach.to_owned() })
    }

    /// The cluster that tests share, started at first use. Work in a namespace of your own.
    pub fn cluster(&self) -> Result<Arc<Cluster>> {
        let mut shared = lock(&self.cluster);
        match &*shared {
            Some(cluster) => Ok(cluster.clone()),
            None => Ok(shared.insert(Arc::new(Cluster::start(self)?)).clone()),
        }
    }

    pub fn isolation(&self) -> Isolation {
        self.isolation
    }

    /// The one address that a laptop can reach.
    pub fn public_address(&self) -> Ipv4Addr {
        match self.isolation {
            Isolation::Namespaces => PUBLIC_ADDRESS,
            Isolation::Loopback => Ipv4Addr::LOCALHOST,
        }
    }

    /// Signs the stand-ins' certificates. Laptops trust it in place of the system's roots.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub fn authority_file(&self) -> PathBuf {
        self.folder.path().join("public-ca.pem")
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    pub fn kreach(&self) -> &Path {
        &self.kreach
    }

    /// A name that nothing else in this run has.
    pub fn unique(&self, stem: &str) -> String {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        format!("{stem}{}", NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// A new empty folder, removed with the lab.
    pub fn new_folder(&self, stem: &str) -> Result<PathBuf> {
        let folder = self.folder.path().join(self.unique(stem));
        fs_err::create_dir(&folder)?;
        Ok(folder)
    }

    /// A program on the far side: one of the tools by name, or any other by its absolute path.
    pub fn program(&self, name: impl AsRef<Path>) -> Result<Program> {
        let name = name.as_ref();
        let path = if name.is_absolute() { Some(name.to_owned()) } else { self.tools.program(&name.to_string_lossy()) };
        let mut command = Command::new(path.with_context(|| format!("the lab has no program {name:?}"))?);
        command.env_clear().envs(QUIET).env("PATH", SYSTEM_PATH).env("HOME", self.folder.path());
        Ok(Program::new(command, None, self.folder.path()))
    }

    /// The same, but able to resolve the private names, and running as the user `ops`.
    pub fn private_program(&self, name: impl AsRef<Path>) -> Result<Program> {
        Ok(self.resolving_private_names(self.program(name)?))
    }

    pub fn resolving_private_names(&self, program: Program) -> Program {
        program
            .env("LD_PRELOAD", self.tools.prefix().join("lib/libnss_wrapper.so"))
            .env("NSS_WRAPPER_HOSTS", self.folder.path().join("hosts"))
            .env("NSS_WRAPPER_PASSWD", self.folder.path().join("passwd"))
            .env("NSS_WRAPPER_GROUP", self.folder.path().join("group"))
    }

    /// Private DNS, for stand-ins that run in this process.
    pub fn resolve_private(host: &str) -> Option<Ipv4Addr> {
        let known = PRIVATE_HOSTS.iter().chain(&["localhost", "127.0.0.1"]).any(|name| name.eq_ignore_ascii_case(host));
        known.then_some(Ipv4Addr::LOCALHOST)
    }
}

/// `nohup` ignores SIGHUP, and a shell ignores SIGINT and SIGQUIT in a background job. Children inherit an ignored
/// signal but not a caught one. So the lab catches these and does nothing, and its programs get the default action.
fn catch_ignored_signals(runtime: &Runtime) -> Result<()> {
    let status = fs_err::read_to_string("/proc/self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).context("no SigIgn in /proc")?;
    let ignored = u64::from_str_radix(mask.trim(), 16)?;
    let _context = runtime.enter();
    for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()] {
        if ignored & (1 << (kind.as_raw_value() - 1)) != 0 {
            // tokio's handler stays installed after the listener is dropped.
            drop(signal(kind)?);
        }
    }
    Ok(())
}

pub(crate) const SYSTEM_PATH: &str = "/usr/bin:/bin";

/// Keeps programs from calling home or probing for instance metadata.
pub(crate) const QUIET: [(&str, &str); 2] = [("AWS_EC2_METADATA_DISABLED", "true"), ("CHECKPOINT_DISABLE", "1")];
