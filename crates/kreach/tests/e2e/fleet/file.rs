//! Many clusters in one file: what they share, what is personal, and the commands that take several.

use anyhow::{Result, ensure};
use kreach_lab::aws::eks::cluster_arn;
use kreach_lab::aws::{ACCOUNT, REGION};
use kreach_lab::harness::Test;
use kreach_lab::operator::{role_arn, role_mapping};
use kreach_lab::routes::{SSH, SSM, SsmRoute};
use kreach_lab::serve::Server;
use kreach_lab::{Lab, Laptop, Scene, tests};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_new_colleague_needs_no_kubeconfig,
        a_personal_file_changes_single_keys,
        each_and_check_report_every_cluster,
        a_signal_keeps_each_from_starting_more,
        five_hundred_clusters_are_listed_without_a_login,
        a_forward_is_named_in_a_variable,
        options_choose_a_context_a_profile_and_a_region,
        a_failure_names_its_step_and_the_caller,
        an_entry_names_its_mappings_and_its_allowlist,
    ]
}

/// Writes these clusters, which all go through the route `office` unless they say otherwise.
pub(super) fn write_fleet(scene: &Scene, clusters: &Value) -> Result<()> {
    let routes = json!({ "office": scene.route.entry()["via"] });
    let file = json!({ "defaults": { "via": "office", "tls": "local" }, "routes": routes, "clusters": clusters });
    scene.laptop.write("kreach.yaml", serde_saphyr::to_string(&file)?).map(drop)
}

fn a_new_colleague_needs_no_kubeconfig(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let Scene { laptop, cluster, namespace, .. } = &scene;
    let status = json!({ "token": cluster.admin_token });
    let credential =
        json!({ "apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": status });
    laptop.script("log-in", &format!("echo '{credential}'"))?;
    let described =
        json!({ "server": cluster.url(), "ca": cluster.ca_base64(), "login": ["log-in"], "namespace": namespace });
    laptop.write("other.pem", cluster.kubelet_client_authority.server(&["other"])?.chain)?;
    let clusters = json!({
        "prod": described,
        "same": { "ca": cluster.ca_base64() },
        "namesake": { "server": cluster.url(), "ca": { "file": "other.pem" } },
    });
    write_fleet(&scene, &clusters)?;
    laptop.program("kreach check same").ok()?;
    laptop.program("kreach check namesake").run()?.exited(2)?.says("is not `ca`")?;

    fs_err::remove_file(laptop.home().join(".kube/config"))?;
    scene.run("kubectl create configmap here").ok()?;
    scene.admin("get configmap here").ok()?;
    laptop.program("kreach kubeconfig prod --merge --yes").ok()?;
    laptop.program("kubectl --context prod get configmap here").ok()?;
    laptop.program("kreach list prod").run()?.exited(0)?.says("running")?;
    laptop.program("kreach stop").ok()?;

    let users_own = laptop.home().join(".config/kreach");
    fs_err::create_dir_all(&users_own)?;
    fs_err::rename(laptop.project().join("kreach.yaml"), users_own.join("kreach.yaml"))?;
    laptop.program("kreach check prod").current_dir("/").ok()?;
    fs_err::rename(users_own.join("kreach.yaml"), laptop.project().join("team.yaml"))?;
    let inner = laptop.program("kreach --config team.yaml run prod -- sh -c").arg("cd / && kreach check");
    inner.run()?.exited(0)?.says("You are").map(drop)
}

fn a_personal_file_changes_single_keys(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    write_fleet(&scene, &json!({ "prod": { "env": { "A": "team", "B": "team", "C": "team" } } }))?;
    laptop.program("kreach kubeconfig prod --merge --yes").ok()?;
    let personal = |yaml: &str| laptop.write("kreach.local.yaml", yaml);
    personal("\u{feff}routes:\r\nclusters:\r\n  prod:\r\n    env: {B: '007', C: ~}\r\n")?;
    scene.run("sh -c").arg("echo [$A $B $C]").run()?.exited(0)?.says("[team 007 ]")?;

    personal("routes: {office: []}")?;
    laptop.program("kubectl --context prod get namespaces").run()?.failed()?.says("has changed since it was merged")?;
    laptop.program("kreach list").run()?.exited(0)?.says("direct")?;
    for (yaml, message) in [
        ("clusters: {prod: {vai: []}}", "kreach.local.yaml: unknown name `vai`"),
        ("clusters: {prdo: {via: []}}", "did you mean `prod`?"),
        ("clusters:\n\tprod: {}", "kreach.local.yaml:2"),
    ] {
        personal(yaml)?;
        scene.run("true").run()?.exited(2)?.says(message)?;
        laptop.program("kreach validate").run()?.exited(3)?.says("kreach.local.yaml")?;
    }
    Ok(())
}

fn each_and_check_report_every_cluster(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    let dead = json!({ "via": [{ "command": ["false"] }], "route-timeout": "1s" });
    write_fleet(&scene, &json!({ "prod-a": {}, "prod-b": {}, "dead": dead }))?;
    let listed = laptop.program("kreach each prod-* -- kubectl get namespace default -o name").ok()?;
    let mut lines: Vec<_> = listed.lines().collect();
    lines.sort_unstable();
    ensure!(lines == ["prod-a | namespace/default", "prod-b | namespace/default"], "{listed}");

    let script = "printf unfinished; sleep 600 & [ $KREACH_CLUSTER = prod-a ] || exit 7";
    let outcome = laptop.program("kreach each * -- sh -c").arg(script).run()?.exited(125)?;
    let outcome = outcome.says("prod-b | unfinished\n")?.says("prod-b failed with status 7")?;
    outcome.says("dead failed with status 125")?.says("1 of 3 succeeded")?;
    laptop.program("kreach each test-* -- true").run()?.exited(2)?.says("matches `test-*`")?;

    laptop.program("kreach check --all").run()?.exited(1)?.says("prod-b  ok")?.says("1 of 3 clusters failed: dead")?;
    let checked: Value = serde_json::from_str(&laptop.program("kreach check *-a --json").ok()?)?;
    ensure!(checked[0]["cluster"] == "prod-a" && checked[0]["ok"] == true, "{checked}");
    laptop.program("kreach run prod-? -- kubectl --context prod-b get namespace default").ok().map(drop)
}

fn a_signal_keeps_each_from_starting_more(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    write_fleet(&scene, &json!({ "a": {}, "b": {} }))?;
    let script = "trap 'echo cleaning up; exit 0' TERM; echo started; while :; do sleep 0.1; done";
    let mut each = scene.laptop.program("kreach each a,b --parallel 1 -- sh -c").arg(script).start()?;
    each.wait_for_output("a | started")?;
    each.signal(Signal::SIGTERM)?;
    each.wait()?.exited(143)?.says("a | cleaning up")?.says("b was not started").map(drop)
}

fn five_hundred_clusters_are_listed_without_a_login(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let entries: String = (0..500).map(|n| format!("  c{n}: {{eks: {{name: c{n}, region: eu-west-1}}}}\n")).collect();
    let shared = "defaults: {via: office}\nroutes: {office: [{proxy: 'http://me:hunter2@p:1'}, {ssh: ops@bastion}]}";
    laptop.write("kreach.yaml", format!("{shared}\nclusters:\n{entries}"))?;
    let table = laptop.program("kreach list").run()?.exited(0)?.never_says("hunter2")?.stdout;
    ensure!(table.lines().count() == 501);
    let listed: Value = serde_json::from_str(&laptop.program("kreach list c7 --json").ok()?)?;
    let route = ["proxy p:1", "ssh bastion"];
    ensure!(
        listed == json!([{ "cluster": "c7", "source": "eks c7 eu-west-1", "route": route, "tunnel": null }]),
        "{listed}"
    );
    Ok(())
}

fn a_forward_is_named_in_a_variable(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    let echo = Server::echo(lab)?;
    let database = format!("db.lab.internal:{}", echo.address.port());
    write_fleet(&scene, &json!({ "prod": { "forwards": { "DB": database } }, "bare": {} }))?;
    let ask = r#"exec 3<> /dev/tcp/${KREACH_FORWARD_DB/://} && echo ping >&3 && head -n 1 <&3"#;
    ensure!(scene.run("bash -c").arg(ask).ok()? == "ping\n");
    ensure!(laptop.program(&format!("kreach run bare --forward DB={database} -- bash -c")).arg(ask).ok()? == "ping\n");
    ensure!(scene.run("kreach run bare -- sh -c").arg("echo [$KREACH_FORWARD_DB]").ok()? == "[]\n");
    let over_socks = "HTTPS_PROXY=$KREACH_SOCKS_PROXY KUBECONFIG=~/.kube/config kubectl get namespace default";
    scene.run("sh -c").arg(over_socks).ok().map(drop)
}

fn an_entry_names_its_mappings_and_its_allowlist(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    write_fleet(&scene, &json!({ "prod": { "mappings": "people", "allowlist": "ranges.yaml" }, "bare": {} }))?;
    let people = laptop.write("people/a.yaml", role_mapping("fleet", "fleet", &["viewers"]).to_string())?;
    let from_below = |line: &str| laptop.program(line).current_dir(people.with_file_name("")).run();
    from_below("kreach identity plan prod --owner fleet")?.says(&role_arn("fleet"))?;
    from_below("kreach identity plan bare")?.exited(2)?.says("names no mappings")?;
    laptop.write("ranges.yaml", "kind: Other")?;
    for command in ["plan prod", "audit prod", "lease --cluster prod --list"] {
        from_below(&format!("kreach allowlist {command}"))?.exited(2)?.says("ranges.yaml")?;
    }
    from_below("kreach allowlist plan bare")?.exited(2)?.says("names no allowlist").map(drop)
}

fn options_choose_a_context_a_profile_and_a_region(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    laptop.program("kubectl config unset current-context").ok()?;
    scene.run("true").run()?.exited(125)?;
    laptop.program("kreach run prod --context lab -- kubectl --context lab get namespace default").ok()?;
    let logged = laptop.program("kreach check prod --context lab -vv").run()?.exited(0)?;
    logged.says("kreach.yaml")?.says(".kube/config")?.says("the context lab")?.says("the server accepted")?;

    let scene = Scene::new(lab, SSM)?;
    let laptop = &scene.laptop;
    laptop.set_env("AWS_REGION", "us-west-2");
    laptop.program("kreach check").run()?.exited(1)?.says("no EKS cluster prod")?;
    laptop.program(&format!("kreach check --region {REGION}")).ok()?;
    laptop.program("kreach check --profile absent").run()?.exited(2)?.says("`absent` does not exist")?;
    laptop.program("kreach check --context lab").run()?.exited(2)?.says("does not come from a kubeconfig")?;
    let by_arn =
        |arn: &str| laptop.program(&format!("kreach check --eks {arn} --via ssm://{}", SsmRoute::BASTION)).run();
    by_arn(&cluster_arn("prod"))?.exited(0)?;
    by_arn(&cluster_arn("prod").replace(ACCOUNT, "999999999999"))?.exited(2)?.says("and not to").map(drop)
}

fn a_failure_names_its_step_and_the_caller(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let route = SsmRoute::start(lab, &laptop, &*lab.cluster()?)?;
    route.eks.add_cluster("unmapped", &*lab.cluster()?);
    let check = |line: &str| laptop.program(&format!("kreach check {line}")).run()?.exited(1);
    check("--eks absent")?.says("FAILED        look up")?;
    check("--eks prod")?.says("FAILED        direct connection")?;
    check(&format!("--eks unmapped --via ssm://{}", SsmRoute::BASTION))?.says(&route.cloud.admin.arn)?;
    for line in ["kreach run --vai ssh://a -- true", "kreach run prod -n shop -- true"] {
        laptop.program(line).run()?.exited(2)?.says("own options come before")?.never_says("as a value")?;
    }
    Ok(())
}
