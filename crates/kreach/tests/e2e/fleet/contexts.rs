//! On-demand contexts for a file that many people change.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::SSH;
use kreach_lab::{Lab, Scene, tests, wait_for};
use serde_json::{Value, json};

use super::file::write_fleet;

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_fleet_is_merged_and_removed_whole,
        a_teammates_change_stops_only_what_it_must_and_is_shown,
        status_says_when_a_tunnels_route_is_down,
        a_second_merge_keeps_a_context_that_was_taken_back_and_ends_another_projects_tunnel,
    ]
}

fn a_fleet_is_merged_and_removed_whole(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    let own = json!({ "kubeconfig": { "context": "lab" } });
    write_fleet(&scene, &json!({ "lab": own, "prod-a": own, "prod-b": own, "gone": { "kubeconfig": "absent" } }))?;
    let view = || {
        Ok::<Value, anyhow::Error>(serde_json::from_str(&laptop.program("kubectl config view --raw -o json").ok()?)?)
    };
    let before = view()?;

    let merged = laptop.program("kreach kubeconfig --all --merge --yes").run()?.exited(1)?;
    merged.says("1 of 4 clusters failed: gone")?.says("the contexts `lab`, `prod-a`, `prod-b`")?;
    for context in ["lab", "prod-a", "prod-b"] {
        laptop.program(&format!("kubectl --context {context} get namespace default")).ok()?;
    }
    laptop.program("kreach kubeconfig prod-* --remove").run()?.exited(2)?.says("--yes")?;
    laptop.program("kubectl config rename-context prod-a mine").ok()?;
    laptop.program("kreach kubeconfig prod-* --remove --yes").run()?.exited(0)?.says("[mine]")?;
    laptop.program("kreach status").run()?.says("lab")?.never_says("prod-")?;
    laptop.program("kreach kubeconfig prod-b --remove --yes").run()?.exited(2)?.says("no merged context")?;

    fs_err::remove_file(laptop.project().join("kreach.yaml"))?;
    laptop.program("kreach kubeconfig lab --remove --yes").run()?.exited(0)?.says("your own context again")?;
    ensure!(view()? == before, "{} became {}", before, view()?);
    laptop.program("kreach status").run()?.says("there is no on-demand context").map(drop)
}

fn a_teammates_change_stops_only_what_it_must_and_is_shown(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    let kubectl = || laptop.program("kubectl --context prod get namespace default").run();
    write_fleet(&scene, &json!({ "prod": {}, "other": {} }))?;
    laptop.program("kreach kubeconfig prod --merge --yes").ok()?;

    // Were the new destination resolved, its missing file would be an error.
    let changed = json!({ "destinations": ["db.lab.internal:5432", { "file": "absent" }], "env": { "A": "hunter2" } });
    write_fleet(&scene, &json!({ "prod": changed, "other": { "vai": [] } }))?;
    kubectl()?.exited(0)?;
    laptop.program("kreach status").run()?.says("its entry has changed")?;
    let database = "kubectl --context prod --server https://db.lab.internal:5432 --token a get --raw /";
    laptop.program(database).run()?.failed()?.says("destinations")?;

    write_fleet(&scene, &json!({ "prod": { "vai": [] } }))?;
    kubectl()?.failed()?.says("did you mean `via`?")?.never_says("if that is as it should be")?;
    write_fleet(&scene, &json!({ "prod": { "via": [{ "command": ["nc", "%h"] }], "env": { "A": "hunter2" } } }))?;
    let difference = r#"+ hop 1: { command: ["nc","%h"] }"#;
    kubectl()?.failed()?.says("- hop 1: { ssh:")?.says(difference)?.never_says("hunter2")?;
    laptop.program("kreach kubeconfig prod --merge").run()?.exited(2)?.says(difference)?.never_says("hunter2")?;
    laptop.program("kreach stop").ok().map(drop)
}

fn status_says_when_a_tunnels_route_is_down(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    laptop.program("kreach kubeconfig prod --merge --yes").ok()?;
    laptop.program("kubectl --context prod get namespace default").ok()?;
    laptop.program("kreach status").run()?.says("running")?;
    scene.route.take_down()?;
    wait_for("the status to change", || {
        Ok(laptop.program("kreach status").ok()?.contains("down as pid").then_some(()))
    })?;
    laptop.program("kreach list").run()?.says("down")?;
    laptop.program("kreach stop").ok().map(drop)
}

fn a_second_merge_keeps_a_context_that_was_taken_back_and_ends_another_projects_tunnel(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    let run = |lines: &[&str]| lines.iter().try_for_each(|line| laptop.program(line).ok().map(drop));
    let merge = "kreach kubeconfig prod --merge --yes";
    run(&[merge, "kubectl config set-context prod --cluster lab --user viewer", merge])?;
    run(&["kreach kubeconfig prod --remove --yes"])?;
    laptop.program("kubectl config get-contexts prod").run()?.says("viewer")?;

    laptop.write("other/kreach.yaml", laptop.read("kreach.yaml")?)?;
    run(&["kubectl config delete-context prod", merge, "kubectl --context prod get namespace default"])?;
    run(&[&format!("{merge} --config other/kreach.yaml")])?;
    laptop.program("kreach status").run()?.never_says("running").map(drop)
}
