//! Mappings in the cluster, under an operator that is killed now and then. No confirmation is ever taken off.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use kreach_lab::operator::{Operator, Replica};
use kreach_lab::wait_for;
use serde_json::Value;

use super::super::fixture::{Prod, digest_after};
use super::steps::Mappings;
use super::{Driver, Report};

pub(super) struct InCluster<'a> {
    prod: &'a Prod<'a>,
    operator: Operator,
    replica: Option<Replica>,
    stored: Mappings,
    digests: BTreeSet<String>,
    /// How much of the replica's log has been read.
    log_read: usize,
}

impl<'a> InCluster<'a> {
    pub(super) fn new(prod: &'a Prod<'a>) -> Result<Self> {
        let operator = Operator::install(prod.lab, &prod.cluster, &[])?;
        Ok(Self { prod, operator, replica: None, stored: Mappings::new(), digests: BTreeSet::new(), log_read: 0 })
    }

    fn replica(&mut self) -> Result<&mut Replica> {
        let replica = match self.replica.take() {
            Some(replica) => replica,
            None => {
                self.log_read = 0;
                Replica::start(self.operator.program(self.prod.lab)?.arg("--standalone"))?
            }
        };
        Ok(self.replica.insert(replica))
    }

    /// Makes the cluster's objects match. An edit that the API server refuses is taken back.
    fn store(&mut self, mappings: &mut Mappings) -> Result<bool> {
        let deleted: Vec<_> = self.stored.keys().copied().filter(|name| !mappings.contains_key(name)).collect();
        if !deleted.is_empty() {
            self.prod.delete(&format!("--wait=false {}", deleted.join(" ")))?;
            self.stored.retain(|name, _| !deleted.contains(name));
        }
        let mut was_refused = false;
        for (name, mapping) in &*mappings {
            if self.stored.get(name).is_none_or(|stored| stored["spec"] != mapping["spec"]) {
                let outcome =
                    self.prod.cluster.kubectl("apply --validate=false -f -").input(mapping.to_string()).run()?;
                ensure!(outcome.status == Some(0) || outcome.contains("is invalid"), "{outcome}");
                was_refused |= outcome.status != Some(0);
                self.stored.extend((outcome.status == Some(0)).then(|| (*name, mapping.clone())));
            }
        }
        mappings.clone_from(&self.stored);
        Ok(was_refused)
    }

    /// Waits for a whole pass that began after all that was done so far, by changing an annotation that it watches.
    fn wait_for_pass(&mut self) -> Result<()> {
        let passes = |replica: &Replica| replica.metric("kreach_identity_passes_total{result=\"done\"}");
        self.replica()?;
        wait_for("aws-auth", || Ok(Some(()).filter(|()| self.prod.aws_auth().is_ok_and(|found| !found.is_null()))))?;
        // The first to end may have begun earlier.
        for _ in 0..2 {
            let before = passes(self.replica()?)?;
            let digests: Vec<_> = self.digests.iter().cloned().chain([fastrand::u32(..).to_string()]).collect();
            self.prod.annotate_aws_auth(&format!("kreach.dev/confirm={}", digests.join(",")))?;
            let replica = self.replica()?;
            wait_for("a pass", || Ok((passes(replica)? > before).then_some(())))?;
        }
        Ok(())
    }

    /// The names of the mappings that are `Synced`, once the statuses have caught up with the last pass.
    fn synced(&mut self) -> Result<Vec<&'static str>> {
        let expected = self.replica()?.metric("kreach_identity_mappings{reason=\"Synced\"}")?;
        wait_for("the statuses", || {
            let listed: Value =
                serde_json::from_str(&self.prod.cluster.kubectl("get iamidentitymappings -o json").ok()?)?;
            let objects = listed["items"].as_array().cloned().unwrap_or_default();
            let ready = |object: &Value| object["status"]["conditions"][0].clone();
            let is_current = objects.iter().all(|it| ready(it)["observedGeneration"] == it["metadata"]["generation"]);
            let is_synced = |name: &&str| {
                objects.iter().any(|it| it["metadata"]["name"] == *name && ready(it)["reason"] == "Synced")
            };
            let synced: Vec<_> = self.stored.keys().copied().filter(is_synced).collect();
            Ok((is_current && Some(synced.len() as f64) >= expected).then_some(synced))
        })
    }

    /// The holds that were announced since the last call, other than that of the last administrator.
    fn new_holds(&mut self) -> Result<Vec<String>> {
        let log = self.replica()?.process.outcome()?.stderr;
        let new = &log[std::mem::replace(&mut self.log_read, log.len())..];
        let holds =
            new.lines().filter(|line| line.contains("annotate aws-auth with") && !line.contains("administrator"));
        Ok(holds.map(str::to_owned).collect())
    }
}

impl Driver for InCluster<'_> {
    fn apply(&mut self, mappings: &mut Mappings, rng: &mut Rng) -> Result<Report> {
        let mut report = Report { refused: self.store(mappings)?, ..Report::default() };
        if rng.u8(..5) == 0 {
            // A pass starts 0.4 s after the last change.
            std::thread::sleep(Duration::from_millis(rng.u64(300..550)));
            self.replica = None;
        }
        self.wait_for_pass()?;
        let confirms = rng.bool();
        if let Some(hold) = self.new_holds()?.pop().filter(|_| confirms) {
            self.digests.insert(digest_after("kreach.dev/confirm=", &hold)?);
            report.confirmed.push(hold);
            self.wait_for_pass()?;
        }
        report.in_effect = self.synced()?;
        let replica = self.replica()?;
        report.refused |= replica.metric("kreach_identity_held_removals")? > Some(0.0);
        report.unowned_admins = replica.metric("kreach_identity_orphan_administrators")?.map(|count| count as usize);
        Ok(report)
    }

    /// The operator's way back is its mappings.
    fn roll_back(&mut self) -> Result<()> {
        Ok(())
    }

    fn waits_to_be_asked(&self) -> bool {
        false
    }
}
