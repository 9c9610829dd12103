//! Seeded sequences of edits, slips, deletions, other writers and kills. After each step: nobody who could connect is
//! cut off, nobody gains what the file does not say, an old override lets nothing through, an open port is reported,
//! and a sound file needs no override.
//!
//! Set `KREACH_LAB_SEED` for other sequences.

mod world;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Outcome, tests, wait_for};
use nix::sys::signal::Signal;
use serde_json::Value;
use world::World;

use super::operated::{Operated, group_of, ready};
use super::site::{GROUP, digest_in};

/// They run side by side, as each spends its time waiting out Outscale's five calls a second.
const SEEDS: u64 = 8;
const COMMAND_STEPS: usize = 24;
const OPERATOR_STEPS: usize = 12;

pub(super) fn tests() -> Vec<Test> {
    tests![the_invariants_hold_from_the_command_line, the_invariants_hold_under_the_operator]
}

fn first_seed() -> Result<u64> {
    Ok(std::env::var("KREACH_LAB_SEED").map_or(Ok(0), |seed| seed.parse())? * SEEDS)
}

fn the_invariants_hold_from_the_command_line(lab: &Lab) -> Result<()> {
    let first = first_seed()?;
    let sequence = |seed| {
        let mut user = User { world: World::new(lab, seed)?, old_names: Vec::new(), old_digest: None };
        user.work().with_context(|| user.world.story.join("\n"))
    };
    std::thread::scope(|scope| {
        let runs: Vec<_> = (first..first + SEEDS).map(|seed| scope.spawn(move || sequence(seed))).collect();
        runs.into_iter().try_for_each(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

struct User<'a> {
    world: World<'a>,
    old_names: Vec<String>,
    /// A confirmation that was left in the pipeline.
    old_digest: Option<String>,
}

impl User<'_> {
    fn work(&mut self) -> Result<()> {
        self.apply()?;
        self.old_digest = self.digest_for_another_change()?;
        for _ in 0..COMMAND_STEPS {
            self.world.befall();
            match self.world.rng.u8(..12) {
                0 => self.interrupted_apply()?,
                1 => self.killed_apply()?,
                2 => self.lease_or_end()?,
                3 => self.run("remove --yes").map(drop)?,
                4 => self.rename_or_tidy()?,
                5 => self.audit()?,
                _ => self.apply()?,
            }
        }
        self.world.mend();
        self.apply()
    }

    /// The digest of a removal that is refused, for a caller who is then never seen again.
    fn digest_for_another_change(&mut self) -> Result<Option<String>> {
        self.world.site.outscale.resources().admit("sg-1", 6443, "5.5.5.5/32");
        let exclusive = self.world.manifest(GROUP).replace("exclusive: false", "exclusive: true");
        fs_err::write(self.world.site.folder.join("edge.yaml"), exclusive)?;
        let refusal = self.world.site.run("plan --caller 5.5.5.5", 1)?;
        self.world.site.outscale.resources().rules("sg-1").retain(|(.., range)| range != "5.5.5.5/32");
        digest_in(&refusal.stderr, "--confirm ").map(Some)
    }

    fn save(&mut self, line: &str) -> Result<Vec<String>> {
        self.world.story.push(format!("$ {line}"));
        fs_err::write(self.world.site.folder.join("edge.yaml"), self.world.manifest(GROUP))?;
        Ok(self.world.site.admitted())
    }

    fn run(&mut self, line: &str) -> Result<Outcome> {
        let before = self.save(line)?;
        let outcome = self.world.site.kreach(line)?.run()?;
        self.world.check_writes(&before).with_context(|| outcome.to_string())?;
        // A file that is refused as it stands is refused before any cloud is asked.
        let is_told = outcome.contains("admits everyone") || outcome.status == Some(2);
        ensure!(!self.world.is_open() || is_told, "the open port is not mentioned by {outcome}");
        Ok(outcome)
    }

    fn apply(&mut self) -> Result<()> {
        let confirm = self.old_digest.as_ref().map(|digest| format!(" --confirm {digest}")).unwrap_or_default();
        let outcome = self.run(&format!("apply --yes{confirm}"))?;
        match outcome.status {
            Some(status @ (0 | 3)) => {
                ensure!((status == 3) == self.world.is_open(), "{outcome}");
                self.world.check_applied(!self.old_names.is_empty())
            }
            Some(2) if self.world.is_malformed() => Ok(()),
            // A mistyped range that was once marked as the nodes' is guarded like the true one.
            Some(1) if !self.world.is_sound() || outcome.contains("nodes, 61.") => outcome.says("hint:").map(drop),
            _ => anyhow::bail!("a safe change was not made by {outcome}"),
        }
    }

    fn interrupted_apply(&mut self) -> Result<()> {
        let before = self.save("apply --yes, with a cloud that fails part-way")?;
        self.world.site.outscale.tripwire().arm(self.world.rng.usize(1..4));
        let outcome = self.world.site.kreach("apply --yes")?.run()?;
        if self.world.site.outscale.tripwire().disarm() {
            outcome.exited(1)?;
        }
        self.world.check_writes(&before)
    }

    fn killed_apply(&mut self) -> Result<()> {
        let before = self.save("apply --yes, killed")?;
        let site = &self.world.site;
        let last_call = site.outscale.account().calls().len() + self.world.rng.usize(4..12);
        let mut apply = site.kreach("apply --yes")?.start()?;
        let is_time =
            |outcome: &Outcome| outcome.status.is_some() || site.outscale.account().calls().len() >= last_call;
        if apply.wait_until("the moment", |outcome| is_time(outcome).then_some(outcome.status))?.is_none() {
            apply.signal(Signal::SIGKILL)?;
        }
        apply.wait()?;
        // This gives a call that was on its way the time to land.
        site.kreach("lease --list")?.run()?;
        self.world.check_writes(&before)
    }

    fn lease_or_end(&mut self) -> Result<()> {
        let range = "8.8.8.8/32".to_owned();
        if self.world.leased.remove(&range) {
            self.run("lease --end 8.8.8.8 --yes")?.exited(0)?;
            ensure!(!self.world.site.admitted().contains(&range));
        } else if !self.world.is_malformed() {
            self.world.leased.insert(range);
            self.run("lease 8.8.8.8 --yes")?.exited(0)?;
        }
        Ok(())
    }

    fn rename_or_tidy(&mut self) -> Result<()> {
        if let Some(old) = self.old_names.last().cloned() {
            if matches!(self.run(&format!("remove --made-by {old} --yes"))?.status, Some(0 | 3)) {
                self.old_names.pop();
            }
            return Ok(());
        }
        let new = format!("{}x", self.world.name);
        self.old_names.push(std::mem::replace(&mut self.world.name, new));
        self.apply()
    }

    fn audit(&mut self) -> Result<()> {
        let audit = self.run("audit")?;
        let admitted = self.world.site.admitted();
        ensure!(self.world.is_malformed() || admitted.iter().all(|range| audit.contains(range)), "{audit}");
        Ok(())
    }
}

fn the_invariants_hold_under_the_operator(lab: &Lab) -> Result<()> {
    let first = first_seed()?;
    let mut worlds = (first..first + SEEDS).map(|seed| World::new(lab, 100 + seed)).collect::<Result<Vec<_>>>()?;
    let operated = Operated::new(lab, worlds.iter().map(|world| &world.site))?;
    let mut rng = fastrand::Rng::with_seed(first + 1);
    for step in 0..=OPERATOR_STEPS {
        // The operator is down between steps, so that each write can be held against the file that it was made for.
        let mut before = Vec::new();
        let mut manifests = Vec::new();
        for (index, world) in worlds.iter_mut().enumerate() {
            if step > 0 {
                world.befall();
            }
            if world.is_malformed() {
                ensure!(operated.put(world.manifest(&group_of(index))).is_err(), "the CRD took a slip");
                world.mend();
            }
            let is_made_again = step > 0 && world.rng.u8(..6) == 0;
            if is_made_again {
                world.story.push("the object is deleted, and made again with old overrides".to_owned());
                operated.cluster.kubectl("delete apiallowlist").arg(&world.name).ok()?;
            }
            let overrides =
                "annotations: { kreach.dev/force-generation: '1', kreach.dev/confirm: c00000000000 }, name:";
            let manifest = world.manifest(&group_of(index));
            manifests.push(if is_made_again { manifest.replacen("name:", overrides, 1) } else { manifest });
            before.push(world.site.admitted());
        }
        operated.put(manifests.join("---\n"))?;
        if rng.bool() {
            let _killed = operated.start(&[])?;
            std::thread::sleep(Duration::from_millis(rng.u64(500..2000)));
        }
        let replica = operated.start(&[])?;
        let objects = wait_for("every object to settle", || {
            let metrics = replica.get("/metrics")?;
            if metrics.matches("kreach_allowlist_ready{").count() < worlds.len() {
                return Ok(None);
            }
            let mut list: Value = serde_json::from_str(&operated.cluster.kubectl("get apiallowlists -o json").ok()?)?;
            let objects: Vec<Value> = serde_json::from_value(list["items"].take())?;
            let has_settled = |object: &Value| ready(object).is_some_and(|(reason, _)| reason != "Waiting");
            Ok(objects.iter().all(has_settled).then_some(objects))
        })?;
        let metrics = replica.get("/metrics")?;
        drop(replica);
        for (world, before) in worlds.iter_mut().zip(before) {
            let object = objects.iter().find(|object| object["metadata"]["name"] == world.name).context("no object")?;
            check_pass(world, &before, object, &metrics)
                .with_context(|| format!("{}\n{object}", world.story.join("\n")))?;
        }
    }
    Ok(())
}

fn check_pass(world: &mut World, before: &[String], object: &Value, metrics: &str) -> Result<()> {
    world.check_writes(before)?;
    let gauge = format!("kreach_allowlist_admits_everyone{{name=\"{}\"}} {}", world.name, u8::from(world.is_open()));
    ensure!(metrics.contains(&gauge), "expected {gauge}");
    let (reason, message) = ready(object).context("no condition")?;
    world.story.push(format!("> {reason}"));
    ensure!(message.contains("admits everyone") == world.is_open());
    match reason {
        "Applied" | "AdmitsEveryone" => world.check_applied(false),
        "RemovalsHeld" if !world.is_sound() || message.contains("ranges at once") || message.contains("nodes, 61.") => {
            digest_in(message, "kreach.dev/confirm=").map(drop)
        }
        "Failed" if !world.is_sound() => Ok(()),
        _ => anyhow::bail!("a safe change was not made"),
    }
}
