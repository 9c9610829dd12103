//! The commands on aws-auth, from a laptop that reaches the cluster only through a bastion.

use std::path::Path;

use anyhow::{Result, ensure};
use kreach_lab::aws::eks::yaml_as_go_reads_it;
use kreach_lab::harness::Test;
use kreach_lab::operator::{list, role_arn, role_mapping};
use kreach_lab::{Lab, Laptop, Terminal, tests};
use serde_json::{Value, json};

use super::fixture::{Desk, NODES, Prod};

pub(super) fn tests() -> Vec<Test> {
    tests![
        lint_who_and_import_work_offline_however_the_file_was_saved,
        odd_yaml_is_read_as_go_reads_it,
        a_login_follows_apply_and_rollback_and_guards_keep_everyone_in,
        concurrent_writers_lose_nothing,
        the_newest_twenty_versions_are_kept_even_among_those_of_a_restored_backup,
        terraform_maps_a_role_in_the_apply_that_creates_the_cluster,
    ]
}

fn lint_who_and_import_work_offline_however_the_file_was_saved(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let case =
        |name| fs_err::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../aws-auth/testdata").join(name));
    let from_windows = format!("\u{feff}{}", case("role-path.yaml")?.replace('\n', "\r\n"));
    laptop.write("auth.yaml", from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?;
    let kreach = |line: &str| laptop.program(&format!("kreach identity {line}"));

    kreach("lint -f auth.yaml")
        .run()?
        .exited(3)?
        .says("auth.yaml:13")?
        .says("fix: write arn:aws:iam::444455556666:role/builder")?;
    kreach("who arn:aws:sts::444455556666:assumed-role/builder/s -f auth.yaml").run()?.exited(3)?.says("has a path")?;
    let login: Value =
        serde_json::from_str(&kreach("who arn:aws:iam::444455556666:user/staff/mira -f auth.yaml --json").ok()?)?;
    ensure!(login["username"] == "mira" && login["groups"] == json!(["readers"]), "{login}");
    let node_session = |name| kreach(&format!("who arn:aws:sts::444455556666:assumed-role/pool-a/{name} -f auth.yaml"));
    node_session("mira").run()?.says("this login is denied")?;
    node_session("i-0123abcd").run()?.exited(0)?.never_says("denied")?;
    kreach("import -f auth.yaml").run()?.exited(0)?.says("name: role-pool-a")?.says("left out: auth.yaml:13")?;
    kreach("lint -f -").input(case("json-one-line.yaml")?).run()?.exited(0)?;
    kreach("lint -f -").input(case("missing-bar.yaml")?).run()?.exited(2)?.says("write `mapRoles: |`")?;
    kreach("who ops -f auth.yaml").run()?.exited(2)?.says("not an IAM principal")?;
    kreach("apply --yes -f -").run()?.exited(2)?.says("holds no IAMIdentityMapping").map(drop)
}

fn odd_yaml_is_read_as_go_reads_it(lab: &Lab) -> Result<()> {
    let cluster = lab.cluster()?;
    let arn = role_arn("a");
    for rest in [
        "username: a\t# c",
        "username: a\n\t\n",
        "username: a\n    \t\n",
        "username: 'a'\n    \t\n",
        "username: a\n\t# c",
        "username: a # c\n    \t# d\n  groups: []",
        "groups:\n  -\ta",
        "groups: [a,\n   \tb]",
        "groups: [:a]",
        "groups: [a:b, 08, 1., +.5, 1e999, 0X1F, 0b2, _1, 12:30, 2001-12-14, Off, oN]",
        "username: a\u{2028}b",
        r#"username: "\ud83d\ude00""#,
        r#"username: "\\/\u00e9""#,
        "username: a\n  <<: {username: b, groups: [c]}",
    ] {
        let roles = format!("- rolearn: {arn}\n  {rest}\n");
        let expected = yaml_as_go_reads_it(&cluster, &roles).ok().map(|list| {
            let text = |value: &Value| json!(value.as_str().unwrap_or_default());
            (
                text(&list[0]["username"]),
                list[0]["groups"].as_array().into_iter().flatten().map(text).collect::<Value>(),
            )
        });
        let manifest =
            json!({ "kind": "ConfigMap", "metadata": { "name": "aws-auth" }, "data": { "mapRoles": roles } });
        let who = lab.program(lab.kreach())?.args(["identity", "who", &arn, "--json", "-f", "-"]);
        let mut login: Value = serde_json::from_str(&who.input(manifest.to_string()).run()?.stdout)?;
        let found = login["username"].is_string().then(|| (login["username"].take(), login["groups"].take()));
        ensure!(found == expected, "{rest:?} gives {found:?}, and in Go {expected:?}");
    }
    Ok(())
}

fn a_login_follows_apply_and_rollback_and_guards_keep_everyone_in(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    let whoami = || prod.kubectl_as("dev", "auth whoami --output json");
    // Names that a careless writer would turn into other types, or into a syntax error.
    let groups = ["no", "1e3", "0o17", "1_000", "~", "a: b", "#é", "a/b\\c\""];
    let boss = role_mapping("boss", "boss", &["system:masters"]);
    let dev = role_mapping("team/dev", "{{SessionName}}", &groups);
    desk.laptop.write("mappings/boss.json", boss.to_string())?;
    desk.laptop.write("mappings/teams/dev.yaml", dev.to_string())?;

    desk.kreach("plan -f mappings --check").run()?.exited(3)?.says(&format!("add     {}", role_arn("dev")))?;
    desk.kreach("apply -f mappings").run()?.exited(2)?.says("--yes")?;
    Terminal::start(desk.kreach("apply -f mappings"))?.expect("[y/N]")?.send("n\n")?.exits(1)?;
    ensure!(prod.aws_auth()?.is_null());
    Terminal::start(desk.kreach("apply -f mappings"))?.expect("[y/N]")?.send("y\n")?.exits(0)?;
    let user = &serde_json::from_str::<Value>(&whoami()?.exited(0)?.stdout)?["status"]["userInfo"];
    ensure!(
        user["username"] == "mira" && groups.iter().enumerate().all(|(at, group)| user["groups"][at] == *group),
        "{user}"
    );
    desk.who(&role_arn("dev"))?.exited(0)?.says("{{SessionName}}")?;

    let whole = format!("{NODES}{}", prod.roles()?);
    prod.set_roles(&whole)?;
    let version = prod.aws_auth()?["metadata"]["resourceVersion"].clone();
    desk.kreach("apply -f mappings").run()?.exited(0)?.says("nothing to change")?;
    let imported = desk.kreach("import").ok()?;
    let as_kubectl_reads_it = yaml_as_go_reads_it(&prod.cluster, imported.rsplit("---\n").next().unwrap_or_default())?;
    ensure!(as_kubectl_reads_it["spec"]["groups"] == json!(groups), "{imported}");
    ensure!(prod.aws_auth()?["metadata"]["resourceVersion"] == version);
    desk.kreach("apply --yes -f -").input(imported).run()?.exited(0)?.says("adopt")?;
    ensure!(prod.roles()? == whole);

    desk.kreach("apply --yes -f mappings").run()?.exited(1)?.says("cuts off the nodes")?.says("--force")?;
    desk.kreach("apply --yes -f mappings/teams").run()?.exited(1)?.says("leaves no administrator")?;
    desk.kreach("apply --yes --owner other -f mappings").run()?.exited(1)?.says("belongs to the owner `cli`")?;
    desk.kreach("apply --yes -f mappings -f -").input(dev.to_string()).run()?.exited(2)?.says("it is mapped by")?;
    let successor = role_mapping("successor", "successor", &["system:masters"]).to_string();
    for cluster in ["prod", "by-kubeconfig"] {
        desk.log_in_as(&prod, "boss")?;
        let apply = desk.laptop.program(&format!("kreach identity apply {cluster} --yes -f -"));
        apply.input(&*successor).run()?.exited(1)?.says("role/boss: this takes away your own access")?;
    }
    let huge = (0..500).map(|n| role_mapping(&format!("r{n}"), &"u".repeat(1024), &[&"g".repeat(1024)]));
    desk.kreach("apply --yes --force -f -").input(list(huge)).run()?.exited(1)?.says("1 MiB")?;
    ensure!(prod.roles()? == whole);

    desk.kreach("apply --yes --force -f mappings/boss.json").run()?.exited(0)?;
    whoami()?.failed()?.says("Unauthorized")?;
    desk.kreach("rollback --yes").run()?.exited(0)?;
    ensure!(prod.roles()? == whole);

    // One slip by hand locks every role out. The creator is still in, and undoes it.
    prod.set_roles(&format!("{whole}- username: {{{{SessionName}}}}\n"))?;
    whoami()?.failed()?;
    prod.cloud.log_in(&desk.laptop, &prod.cloud.admin);
    desk.kreach("lint").run()?.exited(3)?.says("every entry of mapRoles is ignored")?;
    desk.kreach("apply --yes --force -f mappings").run()?.exited(1)?.says("does not parse")?;
    desk.kreach("rollback --yes").run()?.exited(0)?;
    ensure!(prod.roles()? == whole);
    whoami()?.exited(0)?;
    let versions: Value = serde_json::from_str(&desk.kreach("rollback --list --json").ok()?)?;
    desk.kreach("rollback --yes --to")
        .arg(versions["versions"][1]["version"].to_string())
        .run()?
        .exited(1)?
        .says("does not parse")
        .map(drop)
}

fn concurrent_writers_lose_nothing(lab: &Lab) -> Result<()> {
    const ROUNDS: usize = 4;
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    prod.set_roles(NODES)?;

    // Someone writes between a plan and its approval.
    desk.laptop.write("slow.json", role_mapping("slow", "slow", &[]).to_string())?;
    let mut slow = Terminal::start(desk.kreach("apply --owner slow -f slow.json"))?;
    slow.expect("[y/N]")?;
    let by_hand = format!("{NODES}- {{rolearn: ROLE/by-hand, username: by-hand}}\n");
    prod.set_roles(&by_hand)?;
    slow.send("y\n")?.exits(0)?;

    let owners = ["a", "b", "c"];
    let write = |owner: &str| {
        (1..=ROUNDS).try_for_each(|round| {
            let mappings = list((0..round).map(|n| role_mapping(&format!("{owner}{n}"), owner, &[])));
            desk.kreach("apply --yes -f - --owner").arg(owner).input(mappings).ok().map(drop)
        })
    };
    std::thread::scope(|scope| {
        let writers = owners.map(|owner| scope.spawn(move || write(owner)));
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    let roles = prod.roles()?;
    ensure!(roles.starts_with(&by_hand) && roles.contains("ROLE/slow"), "{roles}");
    ensure!(owners.iter().all(|owner| roles.matches(&format!("username: {owner}\n")).count() == ROUNDS), "{roles}");
    desk.kreach("plan --owner b -f -").input(list([])).run()?.says("role/b3")?.never_says("role/a").map(drop)
}

fn the_newest_twenty_versions_are_kept_even_among_those_of_a_restored_backup(lab: &Lab) -> Result<()> {
    const RESTORED: u64 = 900_000_000;
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    prod.set_roles(NODES)?;
    prod.apply(list((RESTORED..RESTORED + 20).map(|version| {
        let name = format!("kreach-aws-auth-{version}");
let labels = json!({ "kreach.dev/aws-auth-history": "v1" });
        let metadata = json!({ "name": name, "namespace": "kube-system", "labels": labels });
        json!({ "apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "revision": version, "data": {} })
    })))?;

    desk.kreach("apply --yes -f -").input(role_mapping("dev", "dev", &[]).to_string()).ok()?;
    let listed = desk.kreach("rollback --list").ok()?;
    let oldest = listed.lines().last().unwrap_or_default();
    ensure!(listed.lines().count() == 20 && oldest.starts_with(&(RESTORED + 2).to_string()), "{listed}");
    desk.kreach("rollback --yes").ok()?;
    ensure!(prod.roles()? == NODES);
    Ok(())
}

fn terraform_maps_a_role_in_the_apply_that_creates_the_cluster(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    prod.eks.await_creation("prod");
    prod.set_roles(NODES)?;
    desk.laptop.write("main.tf", include_str!("../../../../../deploy/terraform/examples/identity/main.tf"))?;
    let apply = |roles: Value| {
        let variables = json!({ "name": "prod", "cluster_role_arn": role_arn("eks"), "subnet_ids": ["subnet-1", "subnet-2"], "via": desk.via, "roles": roles });
        desk.laptop.write("terraform.tfvars.json", variables.to_string())?;
        desk.laptop.program("terraform apply -auto-approve").ok()
    };
    desk.laptop.program("terraform init").ok()?;
    apply(json!({ role_arn("team/dev"): { "username": "dev's $(user)", "groups": ["readers"] } }))?;
    ensure!(prod.cloud.account.count("eks:CreateCluster") == 1 && prod.roles()?.starts_with(NODES));
    prod.kubectl_as("dev", "auth whoami")?.exited(0)?.says("dev's $(user)")?;
    apply(json!({}))?;
    ensure!(prod.roles()? == NODES);
    Ok(())
}
