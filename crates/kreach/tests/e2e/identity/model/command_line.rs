//! Mappings in a file, applied by a pipeline that keeps every `--confirm` that it was ever given.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use kreach_lab::Program;
use kreach_lab::operator::list;
use serde_json::{Value, json};

use super::super::fixture::Prod;
use super::steps::Mappings;
use super::{Driver, Report};

pub(super) struct CommandLine<'a> {
    prod: &'a Prod<'a>,
    folder: PathBuf,
    digests: Vec<String>,
    last_applied: Mappings,
}

impl<'a> CommandLine<'a> {
    /// The pipeline is no IAM principal, so it is not the guard on the caller that keeps an administrator.
    pub(super) fn new(prod: &'a Prod<'a>) -> Result<Self> {
        let folder = prod.lab.new_folder("pipeline")?;
        let kubeconfig = prod.cluster.direct_kubeconfig(&json!({ "token": prod.cluster.admin_token }));
        fs_err::write(folder.join("kubeconfig"), kubeconfig)?;
        fs_err::write(folder.join("kreach.yaml"), "clusters: { prod: { kubeconfig: { path: kubeconfig } } }")?;
        Ok(Self { prod, folder, digests: Vec::new(), last_applied: Mappings::new() })
    }

    fn kreach(&self, line: &str) -> Result<Program> {
        let confirmations = self.digests.iter().map(|digest| format!("--confirm={digest}"));
        let program = self.prod.lab.program(self.prod.lab.kreach())?.current_dir(&self.folder);
        Ok(program.arg("identity").args(line.split(' ')).args(confirmations))
    }
}

impl Driver for CommandLine<'_> {
    fn apply(&mut self, mappings: &mut Mappings, rng: &mut Rng) -> Result<Report> {
        const APPLY: &str = "apply --yes --json -f mappings.json";
        fs_err::write(self.folder.join("mappings.json"), list(mappings.values().cloned()))?;
        let killed_after = (rng.u8(..4) == 0).then(|| Duration::from_millis(rng.u64(..150)));
        if let Some(delay) = killed_after {
            let _doomed = self.kreach(APPLY)?.start()?;
            std::thread::sleep(delay);
        }
        let mut outcome = self.kreach(APPLY)?.run()?;
        let plan: Value = serde_json::from_str(&outcome.stdout)?;
        let admins = plan["unlisted"].as_array().into_iter().flatten().filter(|grant| grant["administrator"] == true);
        let mut report =
            Report { unowned_admins: Some(admins.count()), refused: outcome.status != Some(0), ..Report::default() };

        let refusals = plan["refusals"].as_array().cloned().unwrap_or_default();
        ensure!(report.refused != refusals.is_empty(), "{outcome}");
        if let [refusal] = &refusals[..]
            && let (Some(message), Some(digest)) = (refusal["message"].as_str(), refusal["digest"].as_str())
            && message.contains("cuts off")
            && rng.bool()
        {
            self.digests.push(digest.to_owned());
            report.confirmed.push(message.to_owned());
            outcome = self.kreach(APPLY)?.run()?.exited(0)?;
        }
        if outcome.status == Some(0) {
            report.in_effect = mappings.keys().copied().collect();
            self.last_applied.clone_from(mappings);
        } else if rng.u8(..4) > 0 {
            mappings.clone_from(&self.last_applied);
        }
        Ok(report)
    }

    fn roll_back(&mut self) -> Result<()> {
        let outcome = self.kreach("rollback --yes")?.run()?;
        ensure!(outcome.status == Some(0) || outcome.contains("--confirm"), "{outcome}");
        Ok(())
    }

    fn waits_to_be_asked(&self) -> bool {
        true
    }
}
