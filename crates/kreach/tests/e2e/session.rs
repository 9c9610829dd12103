//! `run` and `shell`: the child's environment, its signals and status, and what is left on disk.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{API_HOST, Lab, Laptop, Terminal, descendants, is_running, tests, wait_for};
use nix::sys::signal::{Signal, kill, killpg};
use serde_json::{Value, json};

use crate::ssh::Bastion;

pub(crate) fn tests() -> Vec<Test> {
    tests![
        the_child_gets_the_promised_variables_and_its_status_is_passed_on,
        every_kind_of_user_logs_in_and_no_credential_reaches_the_disk,
        kubeconfig_lists_server_names_and_impersonation_are_honoured,
        an_interrupt_reaches_the_child_once_and_the_route_outlasts_it,
        what_kill_9_leaves_is_swept,
        kreach_yaml_is_read_however_it_was_saved,
        bad_files_are_refused_in_place,
        another_users_file_is_refused.needs_root(),
    ]
}

fn the_child_gets_the_promised_variables_and_its_status_is_passed_on(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    bastion.configure(&json!({ "env": { "STACK": "a: b # $c", "FROM_FILE": { "file": "value" } } }))?;
    laptop.write("value", "text\n")?;
    let below = laptop.write("a/b/file", "")?.with_file_name("");
    let env = laptop.program("kreach run -- env").current_dir(below).run()?.exited(0)?;
    let env = env.says("KREACH_CLUSTER=prod\n")?.says(&format!("KREACH_ROOT={}\n", laptop.project().display()))?;
    let env = env.says("KUBECONFIG=")?.says("KUBE_CONFIG_PATH=")?.says("KREACH_PROXY=http://kreach:")?;
    env.says("STACK=a: b # $c\n")?
        .says("FROM_FILE=text\n")?
        .never_says("HTTPS_PROXY")?
        .says("KUBE_PROXY_URL=http://terraform:")?;

    laptop.program("kreach run -- sh -c").arg("exit 42").run()?.exited(42)?;
    laptop.program("kreach run -- sh -c").arg("kill -TERM $$").run()?.exited(143)?;
    laptop.program("kreach run -- no-such-program").run()?.exited(127)?;
    laptop.program("kreach shell").input("kubectl get ns default && exit 3").run()?.exited(3)?.says("Active")?;
    laptop.program("kreach run -- kreach run -- kubectl get ns default").run()?.exited(0)?.says("Active")?;
    laptop.program("kreach run prd -- true").run()?.exited(2)?.says("did you mean `prod`?")?;
    Ok(())
}

fn every_kind_of_user_logs_in_and_no_credential_reaches_the_disk(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let cluster = &bastion.cluster;
    let certificate = cluster.authority.client("holder", "system:masters")?;
    laptop.write("kube dir/client.crt", &certificate.chain)?;
    laptop.write("kube dir/client.key", &certificate.key)?;
    laptop.write("kube dir/token", format!("{}\n", cluster.admin_token))?;
    laptop.script("plugin", r#"echo >> ~/runs; echo "{\"status\": {\"token\": \"$(cat "$1/$FILE")\"}}""#)?;
    let plugin = json!({ "command": "plugin", "args": ["kube dir"], "env": [{ "name": "FILE", "value": "token" }] });
    bastion.configure(&json!({ "kubeconfig": { "path": "kube dir/config" } }))?;

    let key_line = certificate.key.lines().nth(1).unwrap_or_default();
    for (user, name) in [
        (json!({ "token": cluster.admin_token }), "admin"),
        (json!({ "tokenFile": "token" }), "admin"),
        (json!({ "client-certificate": "client.crt", "client-key": "client.key" }), "holder"),
        (json!({ "exec": plugin }), "admin"),
    ] {
        laptop.write("kube dir/config", cluster.kubeconfig(&user))?;
        let script = "kubectl auth whoami && kubectl auth whoami && cat $KUBECONFIG $KUBE_CONFIG_PATH && env \
                      && stat -c %a $KUBECONFIG $KUBE_CONFIG_PATH ${KUBECONFIG%/*}";
        let outcome = laptop.program("kreach -vv run -- sh -c").arg(script).run()?.exited(0)?.says(name)?;
        outcome
            .says("600\n600\n700\n")?
            .never_says(&cluster.admin_token)?
            .never_says(key_line)?
            .never_says("client-key")?;
    }
    ensure!(laptop.read("../home/runs")? == "\n", "the plugin ran more than once");

    // A credential that is due for renewal but still valid outlasts a plugin that fails.
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(110);
    let credential = json!({ "status": { "token": cluster.admin_token, "expirationTimestamp": soon } });
    laptop.script("plugin", &format!("mkdir ~/once && echo '{credential}'"))?;
    laptop.program("kreach run -- kubectl auth whoami").ok()?;

    laptop.write(
        "kube dir/config",
        cluster.kubeconfig(&json!({ "client-certificate": "client.crt", "client-key": "client.key", "as": "x" })),
    )?;
    let powerless = cluster.authority.client("powerless", "none")?;
    laptop.write("kube dir/client.crt", &powerless.chain)?;
    laptop.write("kube dir/client.key", &powerless.key)?;
    bastion.check()?.exited(1)?.says("impersonate")?;

    laptop.write("kube dir/config", cluster.kubeconfig(&json!({ "token": "expired" })))?;
    laptop.program("kreach run -- echo started").run()?.exited(125)?.says("login: the API server does not accept")?;
    laptop.write("kube dir/config", "users:\n- name: a\n  user:\n    token: [hunter2\n")?;
    bastion.check()?.exited(2)?.says("kube dir/config:")?.never_says("hunter2")?;
    Ok(())
}

fn kubeconfig_lists_server_names_and_impersonation_are_honoured(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let cluster = &bastion.cluster;
    let mut config: Value =
        serde_json::from_str(&cluster.kubeconfig(&json!({ "token": cluster.admin_token, "as": "viewer" })))?;
    let users = laptop.write("users", json!({ "users": config["users"].take() }).to_string())?;
    config["clusters"][0]["cluster"]["server"] = format!("https://inner.lab.internal:{}", cluster.port).into();
    config["contexts"][0]["context"]["namespace"] = "chosen".into();
    laptop.set_env(
        "KUBECONFIG",
        format!("{}:/no/such/file:{}", users.display(), laptop.project().join("clusters").display()),
    );

    laptop.write("clusters", config.to_string())?;
    bastion.check()?.exited(1)?.says("TLS with inner.lab.internal failed")?;
    config["clusters"][0]["cluster"]["tls-server-name"] = API_HOST.into();
    laptop.write("clusters", config.to_string())?;
    bastion.check()?.exited(0)?.says("You are viewer")?;
    laptop
        .program("kreach run -- kubectl get pods")
        .run()?
        .exited(1)?
        .says("User \"viewer\" cannot list")?
        .says("\"chosen\"")?;
    laptop.program("kreach run -- kreach check").run()?.exited(0)?.says("You are viewer")?;
    let written = config.to_string();
    ensure!(laptop.read("clusters")? == written, "the user's kubeconfig was changed");
    Ok(())
}

fn an_interrupt_reaches_the_child_once_and_the_route_outlasts_it(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    // A helper program must outlast Ctrl-C as well.
    let hop = bastion.sshd.hop();
    bastion.configure(&json!({ "via": [{ "command": crate::ssh::ssh_command(&hop["ssh"]) }, hop] }))?;
    let counter = laptop.write("count.py", include_str!("count_interrupts.py"))?;
    let program = || laptop.program("kreach run --").args(lab.tools().program("python")).arg(&counter);

    Terminal::start(program())?.expect("ready")?.send("\x03")?.expect("Active")?.expect("interrupts: 1")?.exits(0)?;
    ensure!(bastion.sshd.logins() == 2, "Ctrl-C cut the route");
    for whole_group in [false, true] {
        let mut run = program().start()?;
        run.wait_for_output("ready")?;
        if whole_group { killpg(run.pid(), Signal::SIGINT) } else { kill(run.pid(), Signal::SIGINT) }?;
        run.wait()?.exited(0)?.says("Active")?.says("interrupts: 1")?;
    }
    Ok(())
}

fn folders(laptop: &Laptop) -> Result<usize> {
    Ok(std::fs::read_dir(laptop.tmp())?.count())
}

fn what_kill_9_leaves_is_swept(lab: &Lab) -> Result<()> {
    let Bastion { laptop, sshd: _sshd, .. } = Bastion::new(lab)?;
    let start = || {
        let mut run =
            laptop.program("kreach run -- sh -c").arg("echo ready; read _; kubectl get ns default").start()?;
        run.wait_for_output("ready").map(|()| run)
    };
    let mut living = start()?;
    let killed = start()?;
    let family = descendants(killed.pid());
    family.iter().try_for_each(|pid| kill(*pid, Signal::SIGSTOP))?;
    killed.signal(Signal::SIGKILL)?;
    for pid in family.iter().copied().chain([killed.pid()]) {
        let _ = kill(pid, Signal::SIGKILL);
        wait_for("the kill", || Ok((!is_running(pid)).then_some(())))?;
    }
    ensure!(folders(&laptop)? == 2);

    laptop.program("kreach run -- true").ok()?;
    ensure!(folders(&laptop)? == 1, "only the living run's folder should remain");
    writeln!(living.stdin()?)?;
    living.wait()?.exited(0)?;
    ensure!(folders(&laptop)? == 0);
    Ok(())
}

fn kreach_yaml_is_read_however_it_was_saved(lab: &Lab) -> Result<()> {
    let Bastion { laptop, sshd, .. } = Bastion::new(lab)?;
    laptop.write("my team/my keys/id", sshd.key.private()?.replace('\n', "\r\n"))?;
    let yaml = format!(
        "\u{feff}---\r\nclusters:\r\n  prod:\r\n    via:\r\n    - ssh:\r\n        host: {}\r\n        port: \"{}\"\r\n        \
         user: ops # me\r\n        key: {{ file: my keys/id }}\r\n        host-key: {} root@bastion",
        sshd.address, sshd.port, sshd.host_key.public
    );
    for bytes in [yaml.clone().into_bytes(), yaml.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let path = laptop.write("my team/kreach.yaml", bytes)?;
        laptop.program("kreach check").env("KREACH_CONFIG", &path).ok()?;
        laptop.program("kreach --config").arg("my team/kreach.yaml").arg("check").ok()?;
    }
    Ok(())
}

fn bad_files_are_refused_in_place(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let run = || laptop.program("kreach run -- echo started").run()?.exited(2)?.never_says("started");
    run()?.says("there is no kreach.yaml")?;

    laptop.write(
        "kreach.yaml",
        "clusters:\n  prod:\n    via:\n      - ssh:\n          host: a\n          hostkey: b\n",
    )?;
    insta::assert_snapshot!(run()?.stderr.replace(&laptop.project().display().to_string(), ""));

    laptop.write("kreach.yaml", "#".repeat((4 << 20) + 1))?;
    run()?.says("larger than 4 MiB")?;
    let levels =
        (1..20).map(|level| format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(",")));
    laptop.write("kreach.yaml", format!("a0: &a0 [x]\n{}", levels.collect::<String>()))?;
    run()?.says("too large")?;
    Ok(())
}

fn another_users_file_is_refused(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let path = bastion.laptop.project().join("kreach.yaml");
    std::os::unix::fs::chown(&path, Some(65534), None)?;
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o644))?;
    bastion.check()?.exited(2)?.says("belongs to another user")?;
    bastion.laptop.program("kreach check --config kreach.yaml").ok().map(drop)
}
