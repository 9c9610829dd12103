//! The provider, under real Terraform and OpenTofu with nothing wrapped around them.

mod arguments;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA, SSH, SSM};
use kreach_lab::{Lab, Outcome, Process, Program, Scene, descendants, is_running, over, tests, wait_for};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::json;

pub(crate) fn tests() -> Vec<Test> {
    let mut tests = tests![opentofu_does_the_same_from_a_roots_own_folder, killing_either_side_loses_no_release];
    for kind in [SSH, SSM, LAMBDA] {
        tests.extend(over!(kind; one_apply_creates_route_and_release_and_no_fault_loses_it));
    }
    for kind in [SSM, LAMBDA] {
        tests.extend(over!(kind; opentofu_applies_a_saved_plan_and_destroys));
    }
    tests.extend(arguments::tests());
    tests
}

const FROM_FILE: &str = "ephemeral \"kreach_tunnel\" \"prod\" {\n  cluster = \"prod\"\n}\n";
const GATE: &str = "trap '' INT\nwhile [ -e closed ]; do : >waiting; sleep 0.1; done\nexec \"$@\"";

struct Root {
    scene: Scene,
    tool: &'static str,
}

impl Root {
    /// With no CLI configuration, so that the provider is found only if `install` put it in the right place.
    fn new(lab: &Lab, kind: Kind, tool: &'static str, vendored: bool) -> Result<Self> {
        let scene = Scene::new(lab, kind)?;
        let laptop = &scene.laptop;
        laptop.unset_env("TF_CLI_CONFIG_FILE");
        let others = if vendored { laptop.home().join(".terraform.d") } else { laptop.project().join("terraform.d") };
        std::fs::create_dir(&others)?;
        fs_err::os::unix::fs::symlink(lab.tools().prefix().join("plugins"), others.join("plugins"))?;
        laptop.program("kreach provider install --yes").args(vendored.then_some("--root=.")).ok()?;
        laptop.script("gate", GATE)?;
        laptop.write("main.tf", include_str!("main.tf"))?;
        laptop.write("tunnel.tf", FROM_FILE)?;
        scene.configure(&json!({ "route-timeout": "8s" }))?;
        let root = Self { scene, tool };
        root.terraform("init").ok()?;
        Ok(root)
    }

    fn terraform(&self, line: &str) -> Program {
        self.scene.laptop.program(&format!("{} {line}", self.tool))
    }

    /// A destroy whose tunnel is open, and whose helm provider is about to look for its release.
    fn destroy_at_gate(&self) -> Result<Process> {
        self.start_until_gate(self.terraform("destroy -auto-approve"))
    }

    fn start_until_gate(&self, program: Program) -> Result<Process> {
        self.scene.laptop.write("closed", "")?;
        let waiting = self.scene.laptop.project().join("waiting");
        let _ = std::fs::remove_file(&waiting);
        let mut destroy = program.start()?;
        destroy.wait_until("helm reaches the gate", |_| waiting.exists().then_some(()))?;
        Ok(destroy)
    }

    fn open_gate(&self) -> Result<()> {
        Ok(fs_err::remove_file(self.scene.laptop.project().join("closed"))?)
    }

    fn kept_release(&self, outcome: Outcome) -> Result<()> {
        crate::terraform::still_has_release(&self.scene).context(outcome.never_says("Destroy complete")?)
    }

    fn leaves_nothing(&self, processes: &[Pid]) -> Result<()> {
        wait_for("kreach to end", || Ok((!processes.iter().copied().any(is_running)).then_some(())))?;
        let folders = self.scene.laptop.program("ls").arg(self.scene.laptop.tmp()).run()?;
        folders.never_says("kreach")?;
        ensure!(self.scene.route.left_open() == 0, "a cloud session is still open");
        Ok(())
    }

    /// A saved plan is a zip archive, so its members are searched.
    fn holds_no_secret(&self, plan: &str) -> Result<()> {
        let laptop = &self.scene.laptop;
        laptop.program(&format!("python3 -m zipfile -e {plan} unpacked")).ok()?;
        let stored = laptop.shell("cat terraform.tfstate unpacked/tfplan unpacked/tfstate* | tr -cd ' -~'").run()?;
        let mut stored = stored.says("helm_release")?;
        let token = &self.scene.cluster.admin_token;
        for secret in [token, "k8s-aws-v1", "PRIVATE KEY", "@127.0.0.1", "__credential", "kreach-run-"] {
            stored = stored.never_says(secret)?;
        }
        Ok(())
    }

    /// The tunnel's arguments come from a resource that is being replaced, as a bastion's id would.
    fn refuses_a_tunnel_that_is_put_off(&self) -> Result<()> {
        for line in ["plan -out harmful.plan", "apply -auto-approve"] {
            // Without the kubernetes provider's resource, whose failure would end the plan by itself.
            let options = "-replace terraform_data.route -target terraform_data.route -target helm_release.hello";
            let piped = format!("set -o pipefail; {} {line} {options} 2>&1 | cat", self.tool);
            let outcome = self.scene.laptop.program("bash -c").arg(piped).run()?;
            self.kept_release(outcome.exited(1)?.says("was put off until apply")?.never_says("Destroying")?)?;
        }
        ensure!(!self.scene.laptop.project().join("harmful.plan").exists(), "the harmful plan was saved");
        Ok(())
    }

    /// Set-up is slow, so one root goes through everything.
    fn lives_through_every_fault(&self, lab: &Lab) -> Result<()> {
        let Scene { laptop, route, .. } = &self.scene;
        route.take_down()?;
        self.terraform("plan").run()?.exited(1)?.says("kreach cannot reach the cluster")?.says("hop 1")?;

        laptop.write("tunnel.tf", include_str!("inline.tf"))?;
        self.terraform("plan -out create.plan").ok()?;
        let mut apply = self.terraform("apply create.plan").start()?;
        apply.wait_for_output("(local-exec): creating")?;
        laptop.write("created", "")?;
        apply.wait_for_output("kreach_tunnel.prod: Opening")?;
        route.bring_back(lab)?;
        apply.wait()?.exited(0)?.says("3 added")?;
        ensure!(self.scene.has_release()?);
        // Were the tunnel put off until apply, helm would forget its release and plan to add it.
        self.terraform("plan -var revision=2").run()?.exited(0)?.says("0 to add, 1 to change")?;

        self.refuses_a_tunnel_that_is_put_off()?;

        let mut destroy = self.destroy_at_gate()?;
        let processes = kreach_under(&destroy)?;
        killpg(destroy.pid(), Signal::SIGINT)?;
        destroy.wait_for_output("Interrupt received")?;
        self.open_gate()?;
        self.kept_release(destroy.wait()?.exited(1)?.never_says("Plugin did not respond")?)?;
        self.leaves_nothing(&processes)?;

        // Into a pipe, as on a hosted worker.
        let piped = format!("set -o pipefail; {} destroy -auto-approve 2>&1 | cat", self.tool);
        let mut destroy = self.start_until_gate(laptop.program("bash -c").arg(piped))?;
        route.take_down()?;
        self.open_gate()?;
        self.kept_release(destroy.wait()?.exited(1)?.says("kreach lost the route")?.says("hop 1")?)?;
        route.bring_back(lab)?;

        // This plan is made with the tunnel open, and applied through another.
        self.terraform("plan -destroy -out destroy.plan").ok()?;
        self.holds_no_secret("destroy.plan")?;
        let log = self.terraform("apply destroy.plan").ok()?;
        let (_, rest) = log.split_once("helm_release.hello: Destruction complete").context(log.clone())?;
        ensure!(rest.contains("terraform_data.route: Destroying"), "the route went first: {log}");
        ensure!(!self.scene.has_release()?);
        self.leaves_nothing(&[])
    }
}

/// The provider, then its guard.
fn kreach_under(terraform: &Process) -> Result<Vec<Pid>> {
    let command = |pid: &Pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let is_kreach = |pid: &Pid| command(pid).split('\0').next().is_some_and(|name| name.contains("provider-kreach"));
    let mut found: Vec<_> = descendants(terraform.pid()).into_iter().filter(is_kreach).collect();
    found.sort_by_key(|pid| command(pid).contains("__guard"));
    ensure!(found.len() == 2, "expected a provider and its guard: {found:?}");
    Ok(found)
}

fn one_apply_creates_route_and_release_and_no_fault_loses_it(lab: &Lab, kind: Kind) -> Result<()> {
    Root::new(lab, kind, "terraform", false)?.lives_through_every_fault(lab)
}

fn opentofu_does_the_same_from_a_roots_own_folder(lab: &Lab) -> Result<()> {
    Root::new(lab, SSH, "tofu", true)?.lives_through_every_fault(lab)
}

fn opentofu_applies_a_saved_plan_and_destroys(lab: &Lab, kind: Kind) -> Result<()> {
    let root = Root::new(lab, kind, "tofu", false)?;
    root.terraform("plan -out create.plan").ok()?;
    root.terraform("apply create.plan").ok()?;
    root.holds_no_secret("create.plan")?;
    ensure!(root.scene.has_release()?);
    root.terraform("destroy -auto-approve").ok()?;
    ensure!(!root.scene.has_release()?);
    root.leaves_nothing(&[])
}

fn killing_either_side_loses_no_release(lab: &Lab) -> Result<()> {
    let root = Root::new(lab, SSH, "terraform", true)?;
    root.terraform("apply -auto-approve").ok()?;

    // A shell that exits hangs up on all of a job's processes.
    let mut plan = root.start_until_gate(root.scene.laptop.program("nohup terraform plan"))?;
    kill(kreach_under(&plan)?[0], Signal::SIGHUP)?;
    root.open_gate()?;
    plan.wait()?.exited(0)?.says("No changes")?;

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let mut destroy = root.destroy_at_gate()?;
        let processes = kreach_under(&destroy)?;
        kill(processes[0], signal)?;
        root.open_gate()?;
        root.kept_release(destroy.wait()?.failed()?)?;
        root.leaves_nothing(&processes)?;
    }

    let destroy = root.destroy_at_gate()?;
    let processes = kreach_under(&destroy)?;
    destroy.signal(Signal::SIGKILL)?;
    root.leaves_nothing(&processes)
}
