//! Runs end-to-end tests inside one lab, with the command line of Rust's own test runner.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};

use crate::{Isolation, Lab, Toolset};

/// Most tests wait on timers or other programs, so more run at once than there are cores.
const DEFAULT_THREADS: usize = 4;

type Body = Box<dyn FnOnce(&Lab) -> Result<()> + Send>;

pub struct Test {
    name: String,
    body: Body,
    needs_namespaces: bool,
    needs_root: bool,
}

impl Test {
    pub fn new(name: impl Into<String>, body: impl FnOnce(&Lab) -> Result<()> + Send + 'static) -> Self {
        Self { name: name.into(), body: Box::new(body), needs_namespaces: false, needs_root: false }
    }

    /// For packet-level tests, which are listed as ignored on loopback.
    #[must_use]
    pub fn needs_namespaces(self) -> Self {
        Self { needs_namespaces: true, ..self }
    }

    /// For tests that act as a second user, which are listed as ignored without root. The filter `[root]` selects them.
    #[must_use]
    pub fn needs_root(self) -> Self {
        Self { needs_root: true, ..self }
    }
}

/// Lists functions of `&Lab` as tests named after them: `tests![one, two.needs_namespaces()]`.
#[macro_export]
macro_rules! tests {
    ($($name:ident $(.$mark:ident())*),* $(,)?) => {
        vec![$($crate::harness::Test::new(concat!(module_path!(), "::", stringify!($name)), $name)$(.$mark())*),*]
    };
}

/// The same for functions of `&Lab` and a kind of route: `over!(kind; one, two)`.
#[macro_export]
macro_rules! over {
    ($kind:expr; $($name:ident $(.$mark:ident())*),* $(,)?) => {{
        let kind: $crate::routes::Kind = $kind;
        let named = |name| format!("{}::{}::{name}", module_path!(), kind.label());
        [$($crate::harness::Test::new(named(stringify!($name)), move |lab| $name(lab, kind))$(.$mark())*),*]
    }};
}

pub fn run(kreach: &Path, tests: Vec<Test>) -> Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(DEFAULT_THREADS);
    let lab = Arc::new(Lab::start(kreach, Toolset::All)?);
    let trials = tests.into_iter().map(|Test { name, body, needs_namespaces, needs_root }| {
        let cannot_run = (needs_namespaces && lab.isolation() == Isolation::Loopback)
            || (needs_root && !nix::unistd::geteuid().is_root());
        let lab = lab.clone();
        let name = name.strip_prefix("e2e::").unwrap_or(&name);
        Trial::test(name, move || body(&lab).map_err(|error| format!("{error:?}").into()))
            .with_kind(if needs_root { "root" } else { "" })
            .with_ignored_flag(cannot_run)
    });
    Ok(libtest_mimic::run(&arguments, trials.collect()).exit_code())
}
