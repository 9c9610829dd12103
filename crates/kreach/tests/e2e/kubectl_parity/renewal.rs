//! A 401 makes client-go run the plugin again.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{LAMBDA, SSH};
use kreach_lab::{Lab, Process, Scene, free_port, tests, wait_for};
use serde_json::json;

use super::site::{KUBECONFIG, Site, exec_credential, plugin_user};
use crate::on_demand;

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_client_that_gets_a_401_has_a_new_token_for_its_next_request,
        a_first_token_that_is_refused_is_renewed_once,
        terraform_never_meets_a_revoked_token,
    ]
}

/// The plugin prints the file `token`, with a distant expiry, and notes each run in the file that `RUNS` names.
pub(crate) fn install_plugin(site: &Site, afterwards: &str) -> Result<()> {
    site.set_plugin(&json!({}))?;
    let credential = exec_credential(&json!({ "token": "%s", "expirationTimestamp": "2099-01-01T00:00:00Z" }));
    let project = site.laptop.project();
    let script = format!("cd {project:?}; echo >> ${{RUNS:-runs}}; printf '{credential}' $(cat token); {afterwards}");
    site.laptop.script("plugin", &script)?;
    site.laptop.write("token", site.token("ana")).map(drop)
}

pub(crate) fn replace_token(site: &Site) -> Result<()> {
    let old = site.token("ana");
    site.laptop.write("token", site.token("ana.new"))?;
    site.revoke(&old);
    wait_for("the API server to forget the token", || {
        let tried = site.cluster.kubectl("get --raw /api --token").arg(&old).run()?;
        std::thread::sleep(std::time::Duration::from_millis(500));
        Ok(tried.contains("logged in").then_some(()))
    })
}

/// `kubectl proxy`, as a client that outlives a token.
struct LongLived {
    name: &'static str,
    port: u16,
    _process: Process,
}

impl LongLived {
    fn start(site: &Site, name: &'static str, kubectl: &str) -> Result<Self> {
        let port = free_port();
        let mut process = site.laptop.program(&format!("{kubectl} proxy --port {port}")).env("RUNS", name).start()?;
        process.wait_for_output("Starting to serve")?;
        Ok(Self { name, port, _process: process })
    }

    fn is_served(&self, site: &Site) -> Result<bool> {
        let line = format!("kubectl --kubeconfig /dev/null --server http://127.0.0.1:{} get --raw /api", self.port);
        Ok(site.laptop.program(&line).run()?.status == Some(0))
    }
}

fn a_client_that_gets_a_401_has_a_new_token_for_its_next_request(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    install_plugin(&site, "")?;
    let user = on_demand::User(&site.laptop);
    user.merge("")?;
    let clients = [
        LongLived::start(&site, "alone", "kubectl")?,
        LongLived::start(&site, "run", "kreach run -- kubectl")?,
        LongLived::start(&site, "on-demand", "kubectl --context prod")?,
    ];
    for client in &clients {
        ensure!(client.is_served(&site)?, "{}: not served at first", client.name);
    }
    replace_token(&site)?;
    for client in &clients {
        let served = [client.is_served(&site)?, client.is_served(&site)?, client.is_served(&site)?];
        let runs = site.laptop.read(client.name)?.lines().count();
        // The first gets the 401, unless an on-demand context's short loan has just ended.
        site.check(served[1..] == [true, true] && runs == 2, || format!("{}: {served:?}, {runs} runs", client.name));
    }
    site.finish()
}

fn a_first_token_that_is_refused_is_renewed_once(lab: &Lab) -> Result<()> {
    let Scene { laptop, route, .. } = Scene::new(lab, LAMBDA)?;
    let site = Site::with(lab, laptop)?;
    let laptop = &site.laptop;
    install_plugin(&site, "cp next token")?;
    let attempt = |line: &str, next: &str| {
        laptop.write("token", "stale")?;
        laptop.write("next", next)?;
        laptop.write("runs", "")?;
        anyhow::Ok((site.bash(line)?, laptop.read("runs")?.lines().count()))
    };
    // kubectl tries its discovery again, and by then has the second token.
    for line in ["kubectl get namespaces", "kreach run -- kubectl get namespaces"] {
        let (outcome, runs) = attempt(line, &site.token("ana"))?;
        site.check(outcome.status == Some(0) && runs == 2, || format!("{runs} runs for {outcome}"));
    }
    // kreach's own requests do the same. Whatever aws-auth holds, reading it is all that matters.
    let (outcome, runs) = attempt("kreach identity lint", &site.token("ana"))?;
    site.check(matches!(outcome.status, Some(0 | 3)) && runs == 2, || format!("{runs} runs for {outcome}"));

    attempt("kubectl get namespaces", "refused")?.0.failed()?;
    let (outcome, runs) = attempt("kreach run -- kubectl get namespaces", "refused")?;
    outcome.exited(125)?.says("does not accept the credential (401)")?;
    ensure!(runs == 2, "{runs} runs");
    // A lazy cluster starts all the same, and kubectl then asks after each of its 401s.
    let (outcome, runs) = attempt("kreach run --lazy -- kubectl get namespaces", "refused")?;
    outcome.failed()?.says("logged in")?;
    ensure!(runs == 2, "{runs} runs");

    // A `lambda` hop keeps a copy of the token, which must go too.
    laptop.write(KUBECONFIG, site.cluster.kubeconfig(&plugin_user(&json!({}))))?;
    kreach_lab::configure(laptop, json!({ "via": route.entry()["via"] }), &json!({}))?;
    let (outcome, runs) = attempt("kreach check", &site.token("ana"))?;
    site.check(outcome.contains("You are ana") && runs == 2, || format!("{runs} runs for {outcome}"));
    site.finish()
}

/// Each of Terraform's providers would run the plugin anew. The helm provider takes a 401 for a deleted release.
fn terraform_never_meets_a_revoked_token(lab: &Lab) -> Result<()> {
    let Scene { laptop, .. } = Scene::new(lab, SSH)?;
    let site = Site::with(lab, laptop)?;
    install_plugin(&site, "")?;
    site.laptop.program("terraform init").ok()?;
    let user = on_demand::User(&site.laptop);
    user.merge("")?;
    user.get().ok()?;
    let plan = "terraform plan -detailed-exitcode";
    let script = format!("terraform apply -auto-approve && echo waiting && read line && {plan}");
    let mut run = site.laptop.program("kreach run -- sh -c").arg(script).start()?;
    run.wait_for_output("waiting")?;
    replace_token(&site)?;
    // The first is the user's own context, and the second the on-demand one.
    for context in ["lab", "prod"] {
        let outcome = site.bash(&format!("KUBE_CONFIG_PATH=~/.kube/config KUBE_CTX={context} {plan}"))?;
        outcome.exited(0)?.says("No changes")?;
    }
    std::io::Write::write_all(&mut run.stdin()?, b"\n")?;
    run.wait()?.exited(0)?.says("No changes").map(drop)
}
