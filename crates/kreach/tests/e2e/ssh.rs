//! The `ssh` hop against OpenSSH: keys, agents, certificates, ~/.ssh/config, host keys, and chains of hops.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::token_source;
use kreach_lab::serve::Server;
use kreach_lab::through::{ApiConnection, RunningProxy, established};
use kreach_lab::{Cluster, Lab, Laptop, Outcome, Process, SshKey, Sshd, Terminal, free_port, lock, tests, wait_for};
use serde_json::{Value, json};

pub(crate) fn tests() -> Vec<Test> {
    tests![
        keys_and_certificates_log_in_from_files_and_from_the_agent,
        an_encrypted_key_is_asked_for_once_and_only_on_a_terminal,
        host_keys_are_always_verified,
        an_unknown_host_key_is_asked_about_on_a_terminal,
        ssh_config_supplies_aliases_jumps_and_commands,
        hops_chain_in_any_sensible_order,
        failures_name_the_hop_the_cause_and_what_to_try,
        a_slow_hop_shows_progress_on_a_terminal,
        the_login_runs_beside_the_credential_plugin_but_its_questions_wait,
        a_bulk_transfer_gets_a_second_login_unless_a_program_carries_the_first,
        a_connection_opened_ahead_serves_kubectl_and_is_reset_if_it_was_dead.needs_namespaces(),
    ]
}

/// A laptop whose kreach.yaml leads through one bastion.
pub(crate) struct Bastion {
    pub laptop: Laptop,
    pub cluster: Arc<Cluster>,
    pub sshd: Sshd,
}

impl Bastion {
    pub(crate) fn new(lab: &Lab) -> Result<Self> {
        let bastion =
            Self { laptop: Laptop::new(lab)?, cluster: lab.cluster()?, sshd: Sshd::start(lab, lab.public_address())? };
        token_source(&bastion.laptop, &bastion.cluster)?;
        bastion.configure(&json!({}))?;
        Ok(bastion)
    }

    /// Rewrites kreach.yaml with these keys, and by default the route through the bastion.
    pub(crate) fn configure(&self, keys: &Value) -> Result<()> {
        kreach_lab::configure(&self.laptop, json!({ "via": [self.sshd.hop()] }), keys)
    }

    /// Changes keys of the hop; null leaves one out.
    fn set_hop(&self, keys: &Value) -> Result<()> {
        let mut hop = self.sshd.hop();
        keys.as_object().into_iter().flatten().for_each(|(key, value)| hop["ssh"][key] = value.clone());
        self.configure(&json!({ "via": [hop] }))
    }

    pub(crate) fn check(&self) -> Result<Outcome> {
        self.laptop.program("kreach check").run()
    }

    pub(crate) fn write_ssh(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.laptop.write(self.laptop.home().join(".ssh").join(name), content).map(drop)
    }

    pub(crate) fn known_name(&self) -> String {
        format!("[{}]:{}", self.sshd.address, self.sshd.port)
    }

    pub(crate) fn start_agent(&self) -> Result<Process> {
        let socket = self.laptop.tmp().join("agent");
        let mut agent = self.laptop.program("ssh-agent -D -a").arg(&socket).start()?;
        agent.wait_until("the agent listens", |_| socket.exists().then_some(()))?;
        self.laptop.set_env("SSH_AUTH_SOCK", socket);
        Ok(agent)
    }
}

/// OpenSSH's client as a `command` hop to the server of this `ssh` hop.
pub(crate) fn ssh_command(hop: &Value) -> Vec<String> {
    let host = hop["host"].as_str().unwrap_or_default();
    let key = hop["key"]["file"].as_str().unwrap_or_default();
    let options = "-F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR";
    format!("ssh {options} -i {key} -p {} -W %h:%p ops@{host}", hop["port"]).split(' ').map(str::to_owned).collect()
}

fn keys_and_certificates_log_in_from_files_and_from_the_agent(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let authority = SshKey::generate(lab, "ed25519", "")?;
    let _agent = bastion.start_agent()?;
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let key = SshKey::generate(lab, kind, "")?;
        for certified in [false, true] {
            if certified {
                authority.certify(lab, &key, &["-n", "ops"])?;
            }
            let certifier = format!("cert-authority {}", authority.public);
            bastion.sshd.authorize(&[if certified { &certifier } else { &key.public }])?;
            bastion.set_hop(&json!({ "key": { "file": key.path } }))?;
            bastion.check()?.exited(0)?;

            bastion.set_hop(&json!({ "key": null }))?;
            bastion.check()?.exited(1)?.says("no SSH key was found")?;
            bastion.laptop.program("ssh-add").arg(&key.path).ok()?;
            bastion.check()?.exited(0)?;
            bastion.laptop.program("ssh-add -D").ok()?;
        }
    }
    bastion.sshd.authorize(&[&bastion.sshd.key.public])?;
    bastion.write_ssh("id_ed25519", bastion.sshd.key.private()?)?;
    bastion.check()?.exited(0)?;

    bastion.set_hop(&json!({ "key": { "env": "LOGIN", "field": "key" }, "user": { "file": "my user" } }))?;
    bastion.laptop.write("my user", "ops\r\n")?;
    bastion.check()?.exited(2)?.says("the variable LOGIN is not set")?;
    bastion.laptop.set_env("LOGIN", json!({ "key": bastion.sshd.key.private()? }).to_string());
    bastion.check()?.exited(0)?;
    Ok(())
}

fn an_encrypted_key_is_asked_for_once_and_only_on_a_terminal(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let key = SshKey::generate(lab, "ed25519", "open sesame")?;
    bastion.sshd.authorize(&[&key.public])?;
    bastion.set_hop(&json!({ "key": { "file": key.path } }))?;
    bastion.check()?.exited(1)?.says("needs a passphrase")?.says("ssh-add")?;

    let script = "echo started; read _; kubectl get namespace default";
    let mut terminal = Terminal::start(bastion.laptop.program("kreach run -- sh -c").arg(script))?;
    terminal.expect("Passphrase for")?.expect_silence()?.send("wrong\n")?.expect("Wrong passphrase")?;
    terminal.expect_silence()?.send("open sesame\n")?.expect("started")?;
    bastion.sshd.restart(lab)?;
    terminal.send("\n")?.expect("Active")?.exits(0)?;
    ensure!(!terminal.screen().contains("sesame"), "the passphrase was echoed");

    let _agent = bastion.start_agent()?;
    let askpass = bastion.laptop.script("askpass", "echo open sesame")?;
    bastion
        .laptop
        .program("ssh-add")
        .arg(&key.path)
        .env("SSH_ASKPASS", askpass)
        .env("SSH_ASKPASS_REQUIRE", "force")
        .ok()?;
    bastion.check()?.exited(0)?;
    Ok(())
}

fn host_keys_are_always_verified(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let other = SshKey::generate(lab, "ed25519", "")?;
    let sshd = &bastion.sshd;
    let name = bastion.known_name();
    let right = format!("{name} {}\n", sshd.host_key.public);
    let with_known_hosts = |text: &str| bastion.write_ssh("known_hosts", text).and_then(|()| bastion.check());

    bastion.set_hop(&json!({ "host-key": other.public }))?;
    with_known_hosts(&right)?.exited(1)?.says("is not the pinned one")?;
    bastion.set_hop(&json!({}))?;
    with_known_hosts(&format!("@revoked * {}\n", sshd.host_key.public))?.exited(1)?.says("@revoked")?;
    bastion.set_hop(&json!({ "host-key": null }))?;
    let for_another_port = format!("[{}]:1 {}\n", sshd.address, sshd.host_key.public);
    with_known_hosts(&for_another_port)?.exited(1)?.says(&format!("`host-key: {}`", sshd.host_key.public))?;
    with_known_hosts(&format!("# old\n{name} {}\n", other.public))?
        .exited(1)?
        .says("has changed")?
        .says("known_hosts:2")?;
    ensure!(sshd.logins() + sshd.refused_logins() == 0, "a key was offered to an unverified server");

    with_known_hosts(&format!("not a line\r\n{}\r\n", right.trim().replace(' ', "\t")))?.exited(0)?;
    bastion.write_ssh("known_hosts", &right)?;
    lab.private_program("ssh-keygen")?.args(["-H", "-f"]).arg(bastion.laptop.home().join(".ssh/known_hosts")).ok()?;
    ensure!(bastion.laptop.read("../home/.ssh/known_hosts")?.starts_with("|1|"));
    bastion.check()?.exited(0)?;

    let second = SshKey::generate(lab, "rsa", "")?;
    let certificate = other.certify(lab, &sshd.host_key, &["-h", "-n", &sshd.address.to_string()])?;
    *lock(&sshd.settings) = format!("HostKey {}\nHostCertificate {}", second.path.display(), certificate.display());
    sshd.restart(lab)?;
    with_known_hosts(&format!("{name} {}\n", second.public))?.exited(0)?;
    with_known_hosts(&format!("@cert-authority * {}\n", other.public))?.exited(0)?;
    with_known_hosts(&format!("@cert-authority * {}\n", second.public))?.exited(1)?.says("is not known")?;
    Ok(())
}

fn an_unknown_host_key_is_asked_about_on_a_terminal(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    bastion.set_hop(&json!({ "host-key": null }))?;
    for (answer, status) in [("\n", 1), ("yes\n", 0)] {
        Terminal::start(bastion.laptop.program("kreach check"))?
            .expect("SHA256:")?
            .expect("Trust it?")?
            .send(answer)?
            .exits(status)?;
    }
    bastion.check()?.exited(0)?;
    let known_hosts = bastion.laptop.home().join(".ssh/known_hosts");
    lab.private_program("ssh-keygen")?.args(["-F", &bastion.known_name(), "-f"]).arg(known_hosts).ok()?;

    bastion.write_ssh("config", "UserKnownHostsFile /dev/null")?;
    let script = "echo started; read _; kubectl get namespace default";
    let mut terminal = Terminal::start(bastion.laptop.program("kreach run -- sh -c").arg(script))?;
    terminal.expect("Trust it?")?.send("y\n")?.expect("started")?;
    bastion.sshd.restart(lab)?;
    terminal.send("\n")?.expect("Active")?.exits(0)?;
    Ok(())
}

fn ssh_config_supplies_aliases_jumps_and_commands(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let inner = Sshd::start(lab, Ipv4Addr::LOCALHOST)?;
    let outer = &bastion.sshd;
    std::fs::remove_file(bastion.laptop.project().join("kreach.yaml"))?;
    let inner_name = format!("[inner.lab.internal]:{}", inner.port);
    let keys = format!("{} {}\n{inner_name} {}\n", bastion.known_name(), outer.host_key.public, inner.host_key.public);
    bastion.write_ssh("known_hosts", keys)?;
    bastion.write_ssh("my keys/outer", outer.key.private()?)?;
    let included = format!(
        "Host door\n HostName {}\n Port {}\n IdentityFile \"~/.ssh/my keys/outer\"\n",
        outer.address, outer.port
    );
    bastion.write_ssh("config.d/team", included)?;
    let config = format!(
        "Include config.d/*\nHost jumped\n ProxyJump door\nHost piped\n ProxyCommand {}\n\
         Host jumped piped\n HostName inner.lab.internal\n Port {}\n IdentityFile {}\nHost *\n User ops\n",
        ssh_command(&outer.hop()["ssh"]).join(" "),
        inner.port,
        inner.key.path.display(),
    );
    bastion.write_ssh("config", config)?;
    for alias in ["door", "jumped", "piped"] {
        bastion.laptop.program(&format!("kreach run --via ssh://{alias} -- kubectl get namespace default")).ok()?;
    }
    bastion.laptop.program("kreach check --via ssh://ops@door --via ssh://jumped").run()?.exited(0)?.says("hop 2")?;
    ensure!(inner.logins() == 3, "{}", inner.log());
    Ok(())
}

fn hops_chain_in_any_sensible_order(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let inner = Sshd::start(lab, Ipv4Addr::LOCALHOST)?;
    let outer = bastion.sshd.hop();
    let laptop = &bastion.laptop;
    let mut behind = inner.hop();
    behind["ssh"]["host"] = "inner.lab.internal".into();

    // OpenSSH's SOCKS server, on each side of the bastion.
    let socks = |address: Ipv4Addr| -> Result<(Process, Value)> {
        let port = free_port();
        let words = ssh_command(&inner.hop()["ssh"]).join(" ");
        let words = words.replace("-W %h:%p", &format!("-N -D {address}:{port}"));
        let mut server = lab.private_program("ssh")?.args(words.split(' ').skip(1)).start()?;
        server.wait_until("the SOCKS port", |_| std::net::TcpStream::connect((address, port)).ok())?;
        Ok((server, json!({ "proxy": format!("socks5://{address}:{port}") })))
    };
    let (_public, public_socks) = socks(lab.public_address())?;
    let (_private, private_socks) = socks(Ipv4Addr::LOCALHOST)?;
    bastion.configure(&json!({ "destinations": ["inner.lab.internal:*"] }))?;
    let other_kreach = RunningProxy::start(laptop, laptop.program("kreach proxy"))?;

    for via in [
        json!([outer, behind]),
        json!([public_socks, behind]),
        json!([outer, private_socks]),
        json!([{ "command": ssh_command(&outer["ssh"]) }, behind]),
        json!([{ "proxy": other_kreach.url }, behind]),
        json!([{ "proxy": other_kreach.url.replace("http:", "socks5:") }, behind]),
    ] {
        bastion.configure(&json!({ "via": via }))?;
        laptop.program("kreach run -- kubectl get namespace default").run()?.exited(0)?.says("Active")?;
    }
    let words = ssh_command(&outer["ssh"]).join(" ").replace("%h:%p", "$1");
    laptop.script("tunnel", &format!("trap '' TERM; {words}; sleep 0.3; touch ended-its-session"))?;
    bastion.configure(&json!({ "via": [{ "command": ["tunnel", "%h:%p"] }, behind] }))?;
    bastion.check()?.exited(0)?;
    ensure!(laptop.project().join("ended-its-session").exists(), "the program was killed before it could clean up");

    inner.kill();
    bastion.configure(&json!({ "via": [outer, behind] }))?;
    bastion.check()?.exited(1)?.says("cannot connect to inner.lab.internal")?;
    Ok(())
}

fn failures_name_the_hop_the_cause_and_what_to_try(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    bastion.configure(&json!({ "via": [] }))?;
    bastion.check()?.exited(1)?.says("give it one with `via`")?;
    bastion.configure(&json!({}))?;
    let laptop = &bastion.laptop;
    let sshd = &bastion.sshd;
    let hop = format!("hop 1 (ssh {})", sshd.address);
    let report: Value = serde_json::from_str(&laptop.program("kreach check --json").ok()?)?;
    ensure!(report["steps"][1]["name"] == hop && report["identity"]["username"] == "admin", "{report}");

    let proxy = RunningProxy::start(laptop, laptop.program("kreach proxy --route-timeout 2s"))?;
    sshd.kill();
    proxy
        .kubectl("get --raw /version")
        .run()?
        .failed()?
        .says(&hop)?
        .says("Connection refused")?
        .says("check the port")?;
    let never_started = laptop.program("kreach run -- echo started").run()?.exited(125)?.never_says("started")?;
    never_started.says(&hop)?.says("hint: check the port")?;

    *lock(&sshd.settings) = "AllowTcpForwarding no".to_owned();
    sshd.restart(lab)?;
    bastion.check()?.exited(1)?.says(&hop)?.says("AllowTcpForwarding")?;
    bastion.set_hop(&json!({ "user": "nobody" }))?;
    bastion.check()?.exited(1)?.says("refused the login as nobody")?;
    laptop.program("kreach check --via ftp://user:hunter2@host").run()?.exited(2)?.never_says("hunter2")?;
    Ok(())
}

fn a_slow_hop_shows_progress_on_a_terminal(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let silent = std::net::TcpListener::bind((lab.public_address(), 0))?;
    bastion.set_hop(&json!({ "port": silent.local_addr()?.port() }))?;
    Terminal::start(bastion.laptop.program("kreach run -- true"))?
        .expect("connecting hop 1 (ssh")?
        .send("\x03")?
        .exits(130)?;
    ensure!(std::fs::read_dir(bastion.laptop.tmp())?.count() == 0, "a folder was left behind");
    Ok(())
}

fn the_login_runs_beside_the_credential_plugin_but_its_questions_wait(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let sshd = &bastion.sshd;
    laptop.write("../home/.kube/config", bastion.cluster.kubeconfig(&json!({ "exec": { "command": "plugin" } })))?;
    let credential = json!({ "status": { "token": bastion.cluster.admin_token } });
    laptop.script("plugin", &format!("echo Code: >&2; read code; [ \"$code\" = right ] && echo '{credential}'"))?;
    let check = || Terminal::start(laptop.program("kreach check"));

    let mut terminal = check()?;
    wait_for("the login", || Ok((sshd.logins() == 1).then_some(())))?;
    terminal.expect("Code:")?.send("right\n")?.exits(0)?;

    bastion.set_hop(&json!({ "host-key": null }))?;
    let handshakes = || sshd.log().matches("[preauth]").count();
    for code in ["wrong\n", "right\n"] {
        let before = handshakes();
        let mut terminal = check()?;
        wait_for("the host key to be found unknown", || Ok((handshakes() > before).then_some(())))?;
        terminal.expect("Code:")?.send(code)?;
        if code == "right\n" {
            terminal.expect("[y/N]")?.send("y\n")?.exits(0)?;
        } else {
            terminal.expect("plugin failed")?.exits(1)?;
            ensure!(!terminal.screen().contains("[y/N]"), "{}", terminal.screen());
        }
    }
    Ok(())
}

fn a_bulk_transfer_gets_a_second_login_unless_a_program_carries_the_first(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let echo = Server::echo(lab)?;
    let inner = Sshd::start(lab, Ipv4Addr::LOCALHOST)?;
    let outer = bastion.sshd.hop();
    let target = format!("db.lab.internal:{}", echo.address.port());
    let transfer = |via: Value, done: &dyn Fn(usize) -> bool| {
        bastion.configure(&json!({ "via": via, "destinations": [target] }))?;
        let proxy = RunningProxy::start(&bastion.laptop, bastion.laptop.program("kreach proxy"))?;
        let mut socket = proxy.connect(&target)?;
        let mut block = vec![0; 1 << 16];
        for sent in (0..1 << 30).step_by(block.len()) {
            if done(sent) {
                return proxy.api(&bastion.cluster)?.ping();
            }
            socket.write_all(&block)?;
            socket.read_exact(&mut block)?;
        }
        anyhow::bail!("there was no second login")
    };
    transfer(json!([outer]), &|_| bastion.sshd.logins() == 2)?;
    transfer(json!([{ "command": ssh_command(&outer["ssh"]) }, inner.hop()]), &|sent| sent > 16 << 20)?;
    ensure!(inner.logins() == 1, "{}", inner.log());
    Ok(())
}

fn a_connection_opened_ahead_serves_kubectl_and_is_reset_if_it_was_dead(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    bastion.configure(&json!({ "open-ahead": true }))?;
    let laptop = &bastion.laptop;
    let cluster = &bastion.cluster;
    let wire = bastion.laptop.wire()?;
    let proxy = RunningProxy::start(laptop, laptop.program("kreach proxy"))?;

    // With no packet getting through, only a connection that was open already can be established.
    let mut dead = wait_for("a connection to be ready", || {
        proxy.kubectl("get namespace default").ok()?;
        wire.set_black_hole(true);
        let socket = proxy.ask(&cluster.host_and_port())?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        let ready = established(socket).ok();
        wire.set_black_hole(ready.is_some());
        ready.map(|socket| ApiConnection::over(socket, cluster)).transpose()
    })?;
    dead.0.get_ref().sock.set_read_timeout(Some(Duration::from_secs(20)))?;
    ensure!(dead.ending() == std::io::ErrorKind::ConnectionReset);
    wire.set_black_hole(false);

    proxy.kubectl("get namespace default").ok()?;
    wire.forget_flows();
    proxy.kubectl("get namespace default").run()?.exited(0)?.says("Active")?;
    Ok(())
}
