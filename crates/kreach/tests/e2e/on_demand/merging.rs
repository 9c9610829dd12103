//! What merging does to the user's kubeconfig.

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Terminal, free_port, tests};
use serde_json::json;

use super::User;
use crate::ssh::Bastion;

pub(super) fn tests() -> Vec<Test> {
    tests![
        it_asks_first_and_keeps_a_backup_the_link_and_every_line,
        a_context_of_the_same_name_is_kept_and_stays_the_source,
        a_printed_context_works_and_follows_no_later_change_of_context,
        a_file_that_is_no_kubeconfig_is_left_alone,
    ]
}

fn it_asks_first_and_keeps_a_backup_the_link_and_every_line(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let (laptop, user) = (&bastion.laptop, User(&bastion.laptop));
    let yaml = laptop.program("kubectl config view --raw").ok()?;
    let original = format!("# Mine.\n{yaml}x-unknown: 'kept' # too\n").replace('\n', "\r\n");
    let real = laptop.write(laptop.home().join("dotfiles/kubeconfig"), &original)?;
    std::fs::remove_file(user.kubeconfig())?;
    std::os::unix::fs::symlink(&real, user.kubeconfig())?;

    let line = format!("kreach kubeconfig --merge --port {}", free_port());
    laptop.program(&line).run()?.exited(2)?.says("--yes")?;
    Terminal::start(laptop.program(&line))?.expect("hop 1 (ssh")?.expect("[y/N]")?.send("n\n")?.exits(1)?;
    ensure!(laptop.read(&real)? == original && user.status()?.is_null());

    let said = laptop.program(&line).arg("--yes").run()?.exited(0)?.stderr;
    let backup = said.lines().find_map(|line| line.split_once("the old file is at ")).context("no backup")?.1;
    ensure!(laptop.read(backup)? == original && user.kubeconfig().is_symlink());
    let merged = laptop.read(&real)?;
    let mut lines = merged.split_inclusive('\n');
    ensure!(original.split_inclusive('\n').all(|old| lines.any(|line| line == old)), "{merged}");
    ensure!(user.view()?["current-context"] == "lab");
    user.get().ok()?;

    // kubectl rewrites the file in its own way, and the next merge keeps the namespace that it set.
    laptop.program("kubectl config set-context prod --namespace chosen").ok()?;
    user.merge("")?;
    let contexts = user.view()?["contexts"].take();
    ensure!(contexts.as_array().map(Vec::len) == Some(2) && contexts[1]["context"]["namespace"] == "chosen");
    user.get().ok().map(drop)
}

fn a_context_of_the_same_name_is_kept_and_stays_the_source(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let (laptop, user) = (&bastion.laptop, User(&bastion.laptop));
    laptop.program("kubectl config rename-context lab prod").ok()?;
    bastion.configure(&json!({ "kubeconfig": { "context": "prod" } }))?;
    let before = user.view()?["contexts"][0]["context"].take();
    for _ in 0..2 {
        user.merge("")?;
        let contexts = user.view()?["contexts"].take();
        ensure!(contexts[1] == json!({ "name": "prod-direct", "context": before }) && contexts[2].is_null());
        laptop.program("kubectl get namespace default").ok()?;
    }
    laptop.program("kreach stop").ok()?;
    laptop.program("kreach run prod -- kubectl get namespace default").ok()?;
    ensure!(user.status()?["tunnel"].is_null(), "`run` went through the on-demand context");
    Ok(())
}

fn a_printed_context_works_and_follows_no_later_change_of_context(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let (laptop, user) = (&bastion.laptop, User(&bastion.laptop));
    let original = laptop.read(user.kubeconfig())?;
    let printed = laptop.program(&format!("kreach kubeconfig --port {}", free_port())).ok()?;
    ensure!(laptop.read(user.kubeconfig())? == original && !printed.contains(&bastion.cluster.admin_token));
    let printed = laptop.write("printed", printed)?;
    laptop.program("kubectl config set-context other --cluster nowhere").ok()?;
    laptop.program("kubectl config use-context other").ok()?;
    laptop.program("kubectl get namespace default").env("KUBECONFIG", printed).ok().map(drop)
}

fn a_file_that_is_no_kubeconfig_is_left_alone(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let (laptop, user) = (&bastion.laptop, User(&bastion.laptop));
    bastion.configure(&json!({ "kubeconfig": { "path": "~/.kube/config" } }))?;
    for content in ["users: [hunter2", "kind: Secret\ndata: hunter2", "- hunter2", "users: hunter2"] {
        let file = laptop.write("other", content)?;
        let merge = laptop.program("kreach kubeconfig --merge --yes").env("KUBECONFIG", &file);
        merge.run()?.exited(2)?.never_says("hunter2")?;
        ensure!(laptop.read(file)? == content && user.status()?.is_null());
    }
    Ok(())
}
