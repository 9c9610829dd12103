//! On-demand contexts, used by plain kubectl.

mod guards;
mod merging;
mod prompts;
mod released;
mod tunnels;

use std::path::PathBuf;

use anyhow::{Context, Result};
use kreach_lab::harness::Test;
use kreach_lab::{Laptop, Program, free_port, is_running, wait_for};
use nix::unistd::Pid;
use serde_json::Value;

pub(crate) fn tests() -> Vec<Test> {
    [guards::tests(), merging::tests(), prompts::tests(), released::tests(), tunnels::tests()]
        .into_iter()
        .flatten()
        .collect()
}

/// A laptop's user. Their tunnels, which belong to no test's process, are stopped when this is dropped.
pub(crate) struct User<'a>(pub &'a Laptop);

impl User<'_> {
    /// Merges `prod` on a port of the lab's, and returns that.
    pub(crate) fn merge(&self, options: &str) -> Result<u16> {
        let port = free_port();
        self.0.program(&format!("kreach kubeconfig prod --merge --yes --port {port} {options}")).ok()?;
        Ok(port)
    }

    /// From outside the project, where there is no kreach.yaml to find.
    fn kubectl(&self, arguments: &str) -> Program {
        self.0.program(&format!("kubectl --context prod {arguments}")).current_dir(self.0.home())
    }

    pub(crate) fn get(&self) -> Program {
        self.kubectl("get --raw /api/v1/namespaces/default")
    }

    fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str::<Value>(&self.0.program("kreach status --json").ok()?)?[0].clone())
    }

    pub(crate) fn tunnel(&self) -> Result<Pid> {
        Ok(Pid::from_raw(self.status()?["tunnel"]["pid"].as_i64().context("no tunnel is running")?.try_into()?))
    }

    fn kubeconfig(&self) -> PathBuf {
        self.0.home().join(".kube/config")
    }

    fn state(&self) -> PathBuf {
        self.0.home().join(".local/state/kreach")
    }

    /// The kubeconfig as kubectl reads it.
    fn view(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.0.program("kubectl config view --raw -o json").ok()?)?)
    }

    /// How many tunnels have a folder.
    fn run_folders(&self) -> Result<usize> {
        let names = std::fs::read_dir(self.0.tmp())?.flatten().map(|entry| entry.file_name());
        Ok(names.filter(|name| name.to_string_lossy().starts_with("kreach-run-")).count())
    }
}

impl Drop for User<'_> {
    fn drop(&mut self) {
        let _ = self.0.program("kreach stop").run();
    }
}

fn wait_for_end(tunnel: Pid) -> Result<()> {
    wait_for("the tunnel to end", || Ok((!is_running(tunnel)).then_some(())))
}
