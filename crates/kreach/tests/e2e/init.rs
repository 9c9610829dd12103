//! `kreach init`, and the schema that editors check its file against.

use anyhow::{Result, ensure};
use kreach_input::Text;
use kreach_lab::harness::Test;
use kreach_lab::routes::{LAMBDA, SSM};
use kreach_lab::{Lab, Laptop, Scene, Terminal, tests};
use serde_json::{Value, json};

use crate::ssh::Bastion;

/// Nothing connects to it.
const EKS_SERVER: &str = "https://ABC.gr7.eu-west-1.eks.amazonaws.com";

pub(crate) fn tests() -> Vec<Test> {
    tests![
        its_file_passes_check_and_is_never_overwritten,
        it_asks_for_each_route_and_knows_eks_and_aks_contexts,
        a_context_keeps_its_impersonation_and_namespace,
        a_context_that_a_cloud_source_would_change_stays_a_kubeconfig,
        a_cluster_at_another_server_than_the_entrys_is_refused,
        a_slip_in_a_route_option_is_named,
        a_plugin_that_leads_back_to_itself_is_refused,
        a_nested_kreach_takes_the_cluster_of_its_shell,
        the_schema_and_kreach_agree_on_the_shape_of_a_file,
    ]
}

fn its_file_passes_check_and_is_never_overwritten(lab: &Lab) -> Result<()> {
    let Bastion { laptop, sshd, cluster } = &Bastion::new(lab)?;
    std::fs::remove_file(laptop.project().join("kreach.yaml"))?;
    laptop.write(laptop.home().join(".ssh/id_ed25519"), sshd.key.private()?)?;
    let host = format!("[{}]:{} {}\n", sshd.address, sshd.port, sshd.host_key.public);
    laptop.write(laptop.home().join(".ssh/known_hosts"), host)?;

    laptop.program("kreach init").run()?.exited(2)?.says("--via")?;
    laptop.program("kreach init lba --yes").run()?.exited(2)?.says("no usable context")?;
    laptop.program("kreach init --via http://me:hunter2@proxy.invalid:3128").run()?.exited(2)?.never_says("hunter2")?;
    let line = format!("kreach init --via ssh://ops@{}:{}", sshd.address, sshd.port);
    laptop.program(&line).run()?.exited(0)?.says("kreach check lab")?;
    laptop.program("kreach check lab").ok()?;

    let written = laptop.read("kreach.yaml")?;
    laptop.program("kreach init --yes").run()?.exited(2)?.says("exists already")?;
    let below = laptop.write("below/file", "")?.with_file_name("");
    laptop.program("kreach init --yes").current_dir(below).run()?.exited(0)?.says("will take the place of")?;
    ensure!(
        laptop.read("kreach.yaml")? == written && written.starts_with('#') && !written.contains(&cluster.admin_token)
    );
    Ok(())
}

fn it_asks_for_each_route_and_knows_eks_and_aks_contexts(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    laptop.write(laptop.home().join(".kube/config"), include_str!("vendors.kubeconfig"))?;
    let mut terminal = Terminal::start(laptop.program("kreach init"))?;
    terminal.expect("cluster/prod: ")?.send("bastion\n")?.expect("write a hop as")?;
    terminal.expect("cluster/prod: ")?.send("ssm://i-0123456789abcdef0 ssh://ops@:2222\n")?;
    terminal.expect("eksctl.io: ")?.send("lambda://relay\n")?.expect("Route to data: ")?.send("\n")?;
    terminal.expect("Route to vaulted: ")?.send("\n")?.expect("Route to kind-kind: ")?.send("skip\n")?.exits(0)?;

    let written: Option<Value> = Text::read(&laptop.project().join("kreach.yaml"))?.yaml()?;
    let role = "arn:aws:iam::111122223333:role/admin";
    let clusters = json!({
        "prod": {
            "eks": { "name": "prod", "region": "eu-west-1", "role-arn": role },
            "server": EKS_SERVER,
            "via": [{ "ssm": { "instance": "i-0123456789abcdef0" } }, { "ssh": { "port": 2222, "user": "ops" } }],
        },
        "prod-2": {
            "eks": { "name": "prod", "region": "us-east-2" },
            "server": "https://DEF.yl4.us-east-2.eks.amazonaws.com",
            "via": [{ "lambda": { "function": "relay" } }],
        },
        "data": {
            "aks": { "name": "data", "resource-group": "my_group" },
            "server": "https://data-abc.privatelink.westeurope.azmk8s.io:443",
        },
        "vaulted": { "kubeconfig": {}, "server": EKS_SERVER },
    });
    let personal = laptop.read("kreach.local.yaml")?;
    ensure!(personal.contains("eks: { profile: work }") && personal.contains("{ context: vaulted }"), "{personal}");
    ensure!(written == Some(with_local_tls(clusters)), "{written:?}");
    ensure!(schema_accepts(lab, &laptop, &["kreach.yaml".to_owned()])? == [true]);
    Ok(())
}

/// Writes the user's kubeconfig, in which each context has a user of its own name.
fn write_contexts(laptop: &Laptop, contexts: &[(&str, &str, Value)]) -> Result<()> {
    let context = |name, namespace| json!({ "cluster": "c", "user": name, "namespace": namespace });
    let kubeconfig = json!({
        "clusters": [{ "name": "c", "cluster": { "server": EKS_SERVER } }],
        "contexts": Vec::from_iter(contexts.iter().map(|(name, space, _)| json!({ "name": name, "context": context(name, space) }))),
        "users": Vec::from_iter(contexts.iter().map(|(name, _, user)| json!({ "name": name, "user": user }))),
    });
    laptop.write(laptop.home().join(".kube/config"), kubeconfig.to_string())?;
    Ok(())
}

fn a_context_keeps_its_impersonation_and_namespace(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let exec = json!({ "command": "aws", "args": ["eks", "get-token", "--cluster-name", "prod"] });
    let plain = json!({ "exec": exec });
    let viewer = json!({ "exec": exec, "as": "viewer" });
    write_contexts(&laptop, &[("plain", "default", plain.clone()), ("shop", "shop", plain), ("viewer", "", viewer)])?;
    laptop.program("kreach init --yes").ok()?;
    let written: Option<Value> = Text::read(&laptop.project().join("kreach.yaml"))?.yaml()?;
    let clusters = json!({
        "plain": { "eks": { "name": "prod", "region": "eu-west-1" }, "server": EKS_SERVER },
        "shop": { "eks": { "name": "prod", "region": "eu-west-1" }, "server": EKS_SERVER, "namespace": "shop" },
        "viewer": { "kubeconfig": {}, "server": EKS_SERVER },
    });
    ensure!(written == Some(with_local_tls(clusters)), "{written:?}");
    Ok(())
}

fn a_context_that_a_cloud_source_would_change_stays_a_kubeconfig(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let plugin = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        json!({ "command": words[0], "args": words[1..] })
    };
    let aws = |more: &str| plugin(&format!("aws eks get-token --cluster-name prod{more}"));
    let eks = json!({ "server": EKS_SERVER });
    let aks = json!({ "server": "https://data-abc.hcp.westeurope.azmk8s.io" });
    for (cluster, user, source) in [
        (&eks, json!({ "exec": aws(" --output json --profile=a") }), "eks"),
        (&eks, json!({ "exec": aws(" --profile a --profile b") }), "kubeconfig"),
        (&eks, json!({ "exec": aws(" --prof a") }), "kubeconfig"),
        (&eks, json!({ "exec": aws(" --role a --role-arn b") }), "kubeconfig"),
        (&eks, json!({ "exec": plugin("/opt/wrappers/aws eks get-token --cluster-name prod") }), "kubeconfig"),
        (&eks, json!({ "exec": aws(""), "token": "static" }), "kubeconfig"),
        (&eks, json!({ "exec": aws(""), "client-certificate": "a.crt", "client-key": "a.key" }), "kubeconfig"),
        (&json!({ "server": EKS_SERVER, "proxy-url": "http://127.0.0.1:1" }), json!({ "exec": aws("") }), "kubeconfig"),
        (&json!({ "server": "https://127.0.0.1:1" }), json!({ "exec": aws("") }), "kubeconfig"),
        (&aks, json!({ "exec": plugin("kubelogin get-token --login azurecli") }), "aks"),
        (&aks, json!({ "exec": plugin("kubelogin get-token --login spn") }), "kubeconfig"),
    ] {
        let kubeconfig = json!({
            "clusters": [{ "name": "data", "cluster": cluster }],
            "contexts": [{ "name": "only", "context": { "cluster": "data", "user": "clusterUser_group_data" } }],
            "users": [{ "name": "clusterUser_group_data", "user": user }],
        });
        laptop.write(laptop.home().join(".kube/config"), kubeconfig.to_string())?;
        laptop.program("kreach init --yes").ok()?;
        let written = laptop.read("kreach.yaml")?;
        ensure!(written.contains(&format!("    {source}: ")), "{cluster} with {user} became {written}");
        fs_err::remove_file(laptop.project().join("kreach.yaml"))?;
    }
    Ok(())
}

fn a_cluster_at_another_server_than_the_entrys_is_refused(lab: &Lab) -> Result<()> {
    for kind in [SSM, LAMBDA] {
        let scene = Scene::new(lab, kind)?;
        let run = |server: &str| {
            scene.configure(&json!({ "server": server }))?;
            scene.laptop.program("kreach run -- echo started").run()
        };
        run(&format!("{}/", scene.cluster.url().to_uppercase()))?.exited(0)?.says("started")?;
        run(EKS_SERVER)?.exited(125)?.says("but `server` is")?.never_says("started")?;
    }
    Ok(())
}

fn a_slip_in_a_route_option_is_named(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    laptop.program("kreach check --via ssh://@127.0.0.1:1").run()?.exited(2)?.says("before `@` is empty")?;
    laptop.program("kreach run --route-timeout 2.5 -- true").run()?.failed()?.says("have a unit").map(drop)
}

fn a_plugin_that_leads_back_to_itself_is_refused(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    // The count ends the chain even if kreach does not.
    let script = r#"export DEPTH="x$DEPTH"; [ "$DEPTH" != xxxx ] && exec "$0" token "$1""#;
    let asks =
        |name| json!({ "exec": { "command": "sh", "args": ["-c", script, env!("CARGO_BIN_EXE_kreach"), name] } });
    write_contexts(
        &laptop,
        &[("own", "", asks("own")), ("other", "", asks("real")), ("real", "", json!({ "token": "t0ken" }))],
    )?;
    laptop.program("kreach init --yes").ok()?;
    laptop.program("kreach token other").run()?.exited(0)?.says("t0ken")?;
    laptop.program("kreach token own").run()?.exited(1)?.says("asks kreach for")?;
    Ok(())
}

fn a_nested_kreach_takes_the_cluster_of_its_shell(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    write_contexts(&laptop, &[("a", "", json!({ "token": "first" })), ("b", "", json!({ "token": "second" }))])?;
    laptop.program("kreach init --yes").ok()?;
    let inside = |cluster: &str, line: &str| laptop.program(line).env("KREACH_CLUSTER", cluster).run();
    inside("b", "kreach token")?.exited(0)?.says("second")?;
    inside("b", "kreach token a")?.exited(0)?.says("first")?;
    inside("elsewhere", "kreach token")?.exited(2)?.says("several clusters")?;
    Ok(())
}

fn the_schema_and_kreach_agree_on_the_shape_of_a_file(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let cases = [
        ("{via: null, env: null, lazy: true, route-timeout: 30}", true),
        ("{eks: {name: {env: A}}, via: [{ssm: {tags: {Name: a}}}], destinations: ['a:1'], env: {A: 1}}", true),
        ("{kubeconfig: {from: {terraform: ., output: a}}, via: [{command: [nc, 22]}, {proxy: 'http://a:1'}]}", true),
        ("{aks: {name: a, resource-group: b}, via: [{azure-bastion: {name: a}}], route-timeout: 9s}", true),
        ("{vai: []}", false),
        ("{eks: {region: a}}", false),
        ("{via: [{shh: {host: a}}]}", false),
        ("{via: [{ssh: {host: {flie: a}}}]}", false),
        ("{via: [{lambda: {function: a, streaming: [1]}}]}", false),
    ];
    let files: Vec<_> = (0..cases.len()).map(|number| format!("{number}.yaml")).collect();
    for (file, (entry, valid)) in files.iter().zip(cases) {
        laptop.write(file, format!("clusters:\n  prod: {entry}\n"))?;
        // A file that is read whole is refused only for lacking this cluster, before anything is looked up.
        let outcome = laptop.program(&format!("kreach token absent --config {file}")).run()?.exited(2)?;
        ensure!(outcome.contains("has no cluster `absent`") == valid, "{entry}: {outcome:?}");
    }
    let accepted = schema_accepts(lab, &laptop, &files)?;
    ensure!(accepted == cases.map(|(_, valid)| valid), "{accepted:?}");
    Ok(())
}

fn schema_accepts(lab: &Lab, laptop: &Laptop, files: &[String]) -> Result<Vec<bool>> {
    let script = laptop.write("validate.py", include_str!("validate_schema.py"))?;
    let python = laptop.program("env").args(lab.tools().program("python")).arg(script).args(files);
    Ok(serde_json::from_str(&python.input(laptop.program("kreach schema").ok()?).ok()?)?)
}

/// The file that `init` writes for these entries.
fn with_local_tls(mut clusters: Value) -> Value {
    for entry in clusters.as_object_mut().into_iter().flat_map(|entries| entries.values_mut()) {
        entry["tls"] = "local".into();
    }
    json!({ "version": 1, "clusters": clusters })
}
