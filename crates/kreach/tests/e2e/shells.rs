//! What the user's own set-up does to the child of `run` and `shell`: start-up files, context names and `NO_PROXY`.

use anyhow::{Context, Result};
use kreach_lab::harness::Test;
use kreach_lab::routes::{SSH, SSM};
use kreach_lab::{API_HOST, Lab, Scene, Terminal, tests};
use serde_json::{Value, json};

pub(crate) fn tests() -> Vec<Test> {
    tests![
        start_up_files_cannot_change_the_cluster_and_the_prompt_names_it,
        only_contexts_with_the_same_server_and_login_are_aliases,
        an_eks_cluster_is_known_by_its_arn,
        no_proxy_takes_no_client_around_the_route,
    ]
}

fn start_up_files_cannot_change_the_cluster_and_the_prompt_names_it(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    let exports = "export KUBECONFIG=/elsewhere KUBE_CONFIG_PATHS=/elsewhere OWN=kept\n";
    laptop.write("../home/.bashrc", format!("{exports}PROMPT_COMMAND='PS1=\"own> \";'"))?;
    laptop.write("../home/.zshenv", "ZDOTDIR=~/zsh")?;
    laptop.write("../home/zsh/.zshrc", format!("{exports}PROMPT='own> '"))?;
    laptop.write("../home/.config/fish/config.fish", format!("{exports}function fish_prompt; echo -n 'own> '; end"))?;
    laptop.set_env("ENV", laptop.write("../home/.shrc", format!("{exports}PS1='own> '"))?);
    // Otherwise fish waits for the terminal to describe itself.
    laptop.set_env("fish_features", "no-query-term");

    let installed = |name| lab.tools().program(name).with_context(|| format!("the lab has no {name}"));
    for shell in ["/bin/sh".into(), "/bin/bash".into(), installed("zsh")?, installed("fish")?] {
        let mut terminal = Terminal::start(laptop.program("kreach shell").env("SHELL", &shell))?;
        terminal.expect("(prod) own> ")?.send("kubectl get namespace default\n")?.expect("Active")?;
        terminal.expect("(prod) own> ")?.send("echo \"<$OWN$KUBE_CONFIG_PATHS>\"\n")?.expect("<kept>")?;
        if !shell.ends_with("sh") {
            terminal.send("export KUBECONFIG=/elsewhere\n")?.expect("(not prod: KUBECONFIG changed) own> ")?;
        }
        terminal.send("exit 9\n")?.exits(9)?;
    }
    Ok(())
}

fn only_contexts_with_the_same_server_and_login_are_aliases(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let mut config: Value = serde_json::from_str(&scene.laptop.read("../home/.kube/config")?)?;
    let own = config["contexts"][0].clone();
    let mut twin = config["clusters"][0].clone();
    twin["name"] = "twin".into();
    twin["cluster"]["certificate-authority-data"] = "b3RoZXI=".into();
    config["clusters"] = json!([config["clusters"][0], twin]);
    config["users"] = json!([config["users"][0], { "name": "viewer", "user": { "token": "viewer" } }]);
    let cluster = &own["context"]["cluster"];
    let user = &own["context"]["user"];
    config["contexts"] = json!([
        own,
        { "name": "shop", "context": { "cluster": cluster, "user": user, "namespace": "shop" } },
        { "name": "read-only", "context": { "cluster": cluster, "user": "viewer" } },
        { "name": "twin", "context": { "cluster": "twin", "user": user } },
    ]);
    scene.laptop.write("../home/.kube/config", config.to_string())?;

    scene.run("kubectl --context shop get pods").run()?.exited(0)?.says("in shop namespace")?;
    for other in ["read-only", "twin"] {
        scene.run(&format!("kubectl --context {other} get pods")).run()?.exited(1)?.says("context was not found")?;
    }
    Ok(())
}

fn an_eks_cluster_is_known_by_its_arn(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSM)?;
    let contexts = scene.run("kubectl config get-contexts -o name").ok()?;
    let arn = contexts.lines().find(|name| name.starts_with("arn:aws:eks:") && name.ends_with(":cluster/prod"));
    scene.run("helm list --kube-context").arg(arn.context(contexts.clone())?).ok().map(drop)
}

fn no_proxy_takes_no_client_around_the_route(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let python =
        "from kubernetes import client, config; config.load_kube_config(); print(client.VersionApi().get_code())";
    let both_clients_work = |name: &str, list: &str| {
        let run = |line: &str| scene.run(line).env(name, list).env("HTTPS_PROXY", "http://127.0.0.1:9");
        run("kubectl get namespace default").ok()?;
        run("").args(lab.tools().program("python")).args(["-c", python]).run()?.exited(0)?.says("git_version").map(drop)
    };
    both_clients_work("NO_PROXY", "localhost, .internal")?;
    both_clients_work("no_proxy", "*")?;
    scene.run("printenv NO_PROXY").env("NO_PROXY", ".internal").run()?.exited(0)?.says(".internal")?;

    let mut config: Value = serde_json::from_str(&scene.laptop.read("../home/.kube/config")?)?;
    config["clusters"][0]["cluster"]["server"] = format!("https://127.0.0.1:{}", scene.cluster.port).into();
    config["clusters"][0]["cluster"]["tls-server-name"] = API_HOST.into();
    scene.laptop.write("../home/.kube/config", config.to_string())?;
    both_clients_work("NO_PROXY", "127.0.0.0/8")
}
