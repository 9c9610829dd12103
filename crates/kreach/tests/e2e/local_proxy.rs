//! The local proxy: whom it serves, where it goes, and what it refuses.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::serve::Server;
use kreach_lab::through::{RunningProxy, read_head};
use kreach_lab::{API_HOST, Lab, Laptop, free_port, tests};
use nix::sys::socket::{setsockopt, sockopt};
use serde_json::json;

use crate::ssh::Bastion;

pub(crate) fn tests() -> Vec<Test> {
    tests![
        the_direct_path_is_closed.needs_namespaces(),
        it_speaks_connect_socks_and_plain_ports,
        it_goes_only_to_listed_destinations_and_carries_a_half_close,
        a_keep_alive_after_the_target_has_closed_does_not_cut_its_reply,
        a_forward_to_an_unlisted_target_is_refused_at_the_start,
        another_user_needs_the_password.needs_root(),
        bad_requests_are_refused,
    ]
}

fn the_direct_path_is_closed(lab: &Lab) -> Result<()> {
    let Bastion { laptop, cluster, .. } = Bastion::new(lab)?;
    laptop.program("kubectl get --raw /version").run()?.failed()?.says(&format!("lookup {API_HOST}"))?;
    for address in [std::net::Ipv4Addr::LOCALHOST, lab.public_address()] {
        ensure!(
            laptop.enter(|| Ok(std::net::TcpStream::connect((address, cluster.port)).is_err()))?,
            "{address} is open"
        );
    }
    Ok(())
}

fn it_speaks_connect_socks_and_plain_ports(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let port = free_port();
    let forward = free_port();
    let line = format!("kreach proxy --port {port} --forward {forward} --write-kubeconfig written");
    let mut proxy = RunningProxy::start(laptop, laptop.program(&line))?;
    ensure!(proxy.port == port);
    laptop.program("kubectl --kubeconfig written get namespace default").ok()?;
    for url in [
        proxy.url.replace("http:", "socks5:"),
        format!("socks5://127.0.0.1:{port}"),
        format!("http://127.0.0.1:{port}"),
    ] {
        laptop.program("kubectl get namespace default").env("HTTPS_PROXY", url).ok()?;
    }
    laptop
        .program(&format!("kubectl get ns default --server https://127.0.0.1:{forward} --tls-server-name {API_HOST}"))
        .ok()?;

    laptop.program(&format!("kreach proxy --port {port}")).run()?.exited(1)?.says("choose another port")?;
    let own = laptop.home().join(".kube/config");
    laptop.program("kreach proxy --write-kubeconfig").arg(own).run()?.exited(2)?.says("never overwrites")?;

    proxy.process.signal(nix::sys::signal::SIGINT)?;
    proxy.process.wait()?.exited(0)?;
    ensure!(!laptop.project().join("written").exists() && std::fs::read_dir(laptop.tmp())?.count() == 0);
    Ok(())
}

fn it_goes_only_to_listed_destinations_and_carries_a_half_close(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let echo = Server::echo(lab)?;
    let port = echo.address.port();
    bastion.configure(&json!({ "destinations": [format!("db.*.internal:{port}")] }))?;
    let mut proxy = RunningProxy::start(&bastion.laptop, bastion.laptop.program("kreach proxy"))?;

    let mut socket = proxy.connect(&format!("db.lab.internal:{port}"))?;
    let sent = vec![7; 5_000_000];
    socket.write_all(&sent)?;
    socket.shutdown(Shutdown::Write)?;
    let mut received = Vec::new();
    socket.read_to_end(&mut received)?;
    ensure!(received == sent);

    for target in [format!("inner.lab.internal:{port}"), format!("127.0.0.1:{port}"), format!("{API_HOST}:{port}")] {
        let refusal = proxy.connect(&target).err().context("an unlisted target was served")?.to_string();
        ensure!(
            refusal.contains(&format!("403 kreach: {target} is neither")) && refusal.contains("`destinations`"),
            "{refusal}"
        );
    }
    proxy.process.wait_for_output("warning: inner.lab.internal")
}

fn a_keep_alive_after_the_target_has_closed_does_not_cut_its_reply(lab: &Lab) -> Result<()> {
    const LENGTH: usize = 20_000_000;
    let bastion = Bastion::new(lab)?;
    let (closed, has_closed) = std::sync::mpsc::channel();
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let target = format!("db.lab.internal:{}", listener.local_addr()?.port());
    std::thread::spawn(move || {
        closed.send(listener.accept().and_then(|(mut socket, _)| {
            // Closing then waits until all is delivered. A keep-alive would make the kernel drop what it has not sent.
            setsockopt(&socket, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 60 })?;
            socket.write_all(&vec![7; LENGTH])
        }))
    });
    bastion.configure(&json!({ "destinations": [target] }))?;
    let proxy = RunningProxy::start(&bastion.laptop, bastion.laptop.program("kreach proxy"))?;
    let mut socket = proxy.connect(&target)?;
    has_closed.recv()??;

    let mut part = vec![0; LENGTH / 200];
    for index in 0..200 {
        socket.read_exact(&mut part)?;
        // The bastion has had all of it, so only kreach could lose the rest.
        if index > 150 {
            socket.write_all(b"ping")?;
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
    ensure!(socket.read(&mut part)? == 0);
    Ok(())
}

fn a_forward_to_an_unlisted_target_is_refused_at_the_start(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    bastion.configure(&json!({ "destinations": ["db.lab.internal:5432"] }))?;
    let refused = bastion.laptop.program("kreach proxy --forward 0:db.lab.internal:5433").run()?;
    refused.failed()?.says("list it under `destinations`")?.never_says("leads to")?.never_says("export").map(drop)
}

/// What uid 65534 gets back for these bytes, written as for printf.
fn as_stranger(laptop: &Laptop, port: u16, request: &str, length: usize) -> Result<Vec<u8>> {
    let script = format!("exec 3<>/dev/tcp/127.0.0.1/{port}; printf '{request}' >&3; head -c {length} <&3");
    let stranger = laptop.program("/bin/bash -c").arg(script).current_dir("/").with(|bash| bash.uid(65534));
    Ok(stranger
        .with(|bash| bash.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null()))
        .spawn()?
        .wait_with_output()?
        .stdout)
}

fn another_user_needs_the_password(lab: &Lab) -> Result<()> {
    use base64::prelude::*;
    let bastion = Bastion::new(lab)?;
    let echo = Server::echo(lab)?;
    let forward = free_port();
    let laptop = &bastion.laptop;
    let target = format!("db.lab.internal:{}", echo.address.port());
    bastion.configure(&json!({ "destinations": [target] }))?;
    let proxy = RunningProxy::start(laptop, laptop.program(&format!("kreach proxy --forward {forward}:{target}")))?;
    let login = proxy.url.trim_start_matches("http://").split('@').next().context("no login")?;

    for (login, status) in [("", "407"), ("kreach:wrong", "407"), (login, "200")] {
        let request = format!(
            r"CONNECT {target} HTTP/1.1\r\nProxy-Authorization: Basic {}\r\n\r\n",
            BASE64_STANDARD.encode(login)
        );
        ensure!(as_stranger(laptop, proxy.port, &request, 12)? == format!("HTTP/1.1 {status}").as_bytes(), "{login}");
    }
    ensure!(as_stranger(laptop, proxy.port, r"\5\1\0", 2)? == [5, 0xff]);
    ensure!(as_stranger(laptop, proxy.port, r"\5\1\2\1\1u\1p", 4)? == [5, 2, 1, 1]);
    ensure!(as_stranger(laptop, forward, "ping", 4)?.is_empty());
    let own = laptop
        .program("/bin/bash -c")
        .arg(format!("exec 3<>/dev/tcp/127.0.0.1/{forward}; echo ping >&3; head -c 4 <&3"));
    ensure!(own.ok()? == "ping");
    Ok(())
}

fn bad_requests_are_refused(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let proxy = RunningProxy::start(&bastion.laptop, bastion.laptop.program("kreach proxy"))?;
    let oversized = format!("CONNECT a:1 HTTP/1.1\r\nX: {}", "x".repeat(100_000));
    for (request, status) in [
        (oversized.as_str(), 431),
        ("GET http://a/ HTTP/1.1\r\n\r\n", 405),
        ("CONNECT $(id):1 HTTP/1.1\r\n\r\n", 400),
        ("\u{16}\u{3}\u{1}", 400),
        ("", 408),
    ] {
        let mut socket = proxy.socket()?;
        socket.write_all(request.as_bytes())?;
        let head = read_head(&mut socket)?;
        ensure!(head.starts_with(&format!("HTTP/1.1 {status} kreach: ")), "{head}");
    }
    proxy.api(&bastion.cluster)?.ping()
}
