//! What merging does to the user's kubeconfig.

use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Terminal, free_port, tests, wait_for};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::User;
use crate::ssh::Bastion;

pub(super) fn tests() -> Vec<Test> {
    tests![
        it_asks_first_and_keeps_a_backup_the_link_and_every_line,
        a_context_of_the_same_name_is_kept_and_stays_the_source,
        a_printed_context_works_and_follows_no_later_change_of_context,
        a_file_that_is_no_kubeconfig_is_left_alone,
        a_failed_merge_leaves_the_context_working_and_a_slow_one_loses_no_edit,
        moving_a_context_to_another_cluster_is_never_silent,
        names_in_the_other_files_of_kubeconfig_count,
        kubectl_reads_the_result_whatever_the_names_and_the_layout,
        a_context_outlasts_kubectls_rewriting_of_its_source,
        backups_are_private_few_and_not_kept_long,
        another_users_kubeconfig_is_not_taken_from_them.needs_root(),
    ]
}

fn it_asks_first_and_keeps_a_backup_the_link_and_every_line(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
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
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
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
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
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
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    bastion.configure(&json!({ "kubeconfig": { "path": "~/.kube/config" } }))?;
    for content in ["users: [hunter2", "kind: Secret\ndata: hunter2", "- hunter2", "users: hunter2"] {
        let file = laptop.write("other", content)?;
        let merge = laptop.program("kreach kubeconfig --merge --yes").env("KUBECONFIG", &file);
        merge.run()?.exited(2)?.never_says("hunter2")?;
        ensure!(laptop.read(file)? == content && user.status()?.is_null());
    }
    Ok(())
}

fn a_failed_merge_leaves_the_context_working_and_a_slow_one_loses_no_edit(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    user.merge("")?;
    let backups = user.state().join("backups");
    fs_err::remove_dir_all(&backups)?;
    laptop.write(&backups, "a file in the way")?;
    ensure!(user.merge("").is_err());
    user.get().ok()?;
    fs_err::remove_file(&backups)?;

    // The merge has to wait for the old tunnel, and meanwhile a program that takes no lock adds to the file.
    let tunnel = user.tunnel()?;
    let port = free_port();
    let mut merge = Terminal::start(laptop.program(&format!("kreach kubeconfig --merge --port {port}")))?;
    merge.expect("[y/N]")?;
    kill(tunnel, Signal::SIGSTOP)?;
    merge.send("y\n")?;
    let recorded = || laptop.program("grep -r").arg(format!("\"port\": {port}")).arg(user.state()).ok().ok();
    let edited = wait_for("the new record", || Ok(recorded()))
        .and_then(|_| laptop.write(user.kubeconfig(), laptop.read(user.kubeconfig())? + "# Meanwhile.\n"));
    kill(tunnel, Signal::SIGCONT)?;
    merge.exits(0)?;
    ensure!(laptop.read(edited?)?.contains("# Meanwhile."));
    user.get().ok().map(drop)
}

fn moving_a_context_to_another_cluster_is_never_silent(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    let merge = || laptop.program(&format!("kreach kubeconfig --merge --yes --port {}", free_port()));
    user.merge("")?;
    merge().run()?.exited(0)?.never_says("led to")?;

    let other = laptop.write("other/kreach.yaml", laptop.read("kreach.yaml")?)?;
    merge().arg("--config").arg(other).run()?.exited(0)?.says("project/kreach.yaml), and will lead to")?;
    user.merge("")?;

    // The entry names no context, so a new merge takes the current one.
    laptop.program("kubectl config set-cluster staging --server https://staging.invalid").ok()?;
    laptop.program("kubectl config set-context lab --cluster staging").ok()?;
    merge().run()?.exited(0)?.says("will lead to staging.invalid:443").map(drop)
}

fn names_in_the_other_files_of_kubeconfig_count(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    laptop.program("kubectl config rename-context lab prod").ok()?;
    let earlier = laptop.write("earlier", "users: [{name: 'kreach:prod', user: {}}]")?;
    let later = laptop.write("later", "contexts: [{name: prod-direct, context: {cluster: theirs}}]")?;
    laptop.set_env("KUBECONFIG", std::env::join_paths([&earlier, &user.kubeconfig(), &later])?);
    laptop.program("kreach kubeconfig --merge --yes").run()?.exited(2)?.says("would hide")?;
    laptop.write(earlier, "")?;
    user.merge("")?;
    let contexts = user.view()?["contexts"].take();
    ensure!(contexts[1]["context"]["cluster"] == "theirs" && contexts[2]["name"] == "prod-direct-2", "{contexts}");
    user.get().ok().map(drop)
}

fn kubectl_reads_the_result_whatever_the_names_and_the_layout(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    bastion.configure(&json!({ "kubeconfig": { "path": "~/.kube/config" } }))?;
    let words = ["no", "y", "Off", "012", "089", "1_000", "0o7", "0b1", "0x1f", "1e3", "1:20", "2001-01-01", "~", "<<"];
    let theirs =
        words.map(|word| json!({ "name": word, "context": { "cluster": word, "user": word, "namespace": word } }));
    let file = laptop.write("flow", format!("kind: Config\ncontexts: {}\n", json!(theirs)))?;
    laptop.set_env("KUBECONFIG", file);
    user.merge("")?;
    let contexts = user.view()?["contexts"].take();
    ensure!(theirs.iter().all(|context| contexts.as_array().is_some_and(|all| all.contains(context))), "{contexts}");
    user.get().ok().map(drop)
}

fn backups_are_private_few_and_not_kept_long(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    let backups = || anyhow::Ok(Vec::from_iter(fs_err::read_dir(user.state().join("backups"))?.flatten()));
    bastion.configure(&json!({ "kubeconfig": { "path": "~/.kube/config" } }))?;
    let other = laptop.write("other", "# Another file.\n")?;
    laptop.program("kreach kubeconfig --merge --yes").env("KUBECONFIG", other).ok()?;
    let mut versions = vec!["# Another file.\n".to_owned()];
    for _ in 0..5 {
        versions.push(laptop.read(user.kubeconfig())?);
        user.merge("")?;
    }
    versions.drain(1..3);
    ensure!(backups()?.len() == versions.len());
    for backup in backups()? {
        ensure!(
            versions.contains(&laptop.read(backup.path())?) && backup.metadata()?.permissions().mode() & 0o077 == 0
        );
    }

    std::fs::File::open(backups()?[0].path())?.set_modified(SystemTime::UNIX_EPOCH)?;
    user.get().ok()?;
    ensure!(backups()?.len() == versions.len() - 1);
    Ok(())
}

/// As under sudo.
fn another_users_kubeconfig_is_not_taken_from_them(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    let original = laptop.read(user.kubeconfig())?;
    std::os::unix::fs::chown(user.kubeconfig(), Some(1234), None)?;
    laptop.program("kreach kubeconfig --merge --yes").run()?.exited(1)?.says("belongs to another user")?;
    ensure!(laptop.read(user.kubeconfig())? == original && user.status()?.is_null());
    Ok(())
}

fn a_context_outlasts_kubectls_rewriting_of_its_source(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    let credential = json!({ "status": { "token": bastion.cluster.admin_token } });
    let program = laptop.script("login", &format!("echo '{credential}'"))?;
    let under_the_kubeconfig = laptop.write(laptop.home().join(".kube/bin/login"), "")?;
    std::fs::copy(&program, &under_the_kubeconfig)?;
    for command in ["login", "./bin/login", &under_the_kubeconfig.to_string_lossy()] {
        let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1beta1", "command": command, "env": [] });
        laptop.write(
            user.kubeconfig(),
            bastion.cluster.kubeconfig(&json!({ "exec": exec, "as": "", "as-groups": [] })),
        )?;
        let source = user.view()?["users"][0]["name"].as_str().context("no user")?.to_owned();
        user.merge("")?;
        laptop.program("kubectl config use-context prod").ok()?;
        laptop.program(&format!("kubectl config set-credentials {source} --username=unused")).ok()?;
        ensure!(!laptop.read(user.kubeconfig())?.contains("./bin"), "kubectl left the path as it was");
        user.get().ok()?;
        laptop.program("kreach stop").ok()?;

        laptop.program(&format!("kubectl config set-credentials {source} --exec-arg=other")).ok()?;
        user.get().run()?.failed()?.says("the program that logs in")?;
    }
    Ok(())
}
