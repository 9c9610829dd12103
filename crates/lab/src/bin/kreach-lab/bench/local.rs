//! `tls: local`, beside a public endpoint as far away and beside `ssh -D`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use kreach_lab::routes::{AZURE_BASTION, SSH, SSM};
use kreach_lab::through::{RunningProxy, read_head};
use kreach_lab::{Kubelet, Program, Scene, Sshd};

use super::Bench;
use super::measure::{ROUND_TRIP, finish, milliseconds, peak_mebibytes};
use super::peers::{PublicApi, SshProxy};
use super::report::Bound::{AtLeast, AtMost};
use super::report::Goal::{Aim, Must};

const LOG_LINE_BYTES: usize = 100_000;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let scene = Scene::new(bench.lab, SSH.with_local_tls())?;
    let api = PublicApi::start(bench.lab, &scene.cluster)?;
    let sshd = Sshd::start(bench.lab, bench.lab.public_address())?;
    scene.laptop.wire()?.set_round_trip(ROUND_TRIP);
    cold(bench, &scene, &sshd)?;
    warm(bench, &scene, &api)?;
    memory(bench, &scene)?;
    download(bench, &scene, &sshd)?;
    for kind in [SSM, AZURE_BASTION] {
        let scene = Scene::new(bench.lab, kind.with_local_tls())?;
        scene.laptop.wire()?.set_round_trip(ROUND_TRIP);
        let times = warm_kubectl(bench, &scene, &start_proxy(&scene)?, &api)?;
        bench.report.beside(&format!("{}: warm kubectl get ns, ms", kind.name), &times, &[("a public endpoint", &[])]);
    }
    Ok(())
}

fn start_proxy(scene: &Scene) -> Result<RunningProxy<'_>> {
    RunningProxy::start(&scene.laptop, scene.laptop.program("kreach proxy"))
}

fn time(program: Program) -> Result<f64> {
    milliseconds(|| finish(program))
}

fn cold(bench: &Bench<'_>, scene: &Scene, sshd: &Sshd) -> Result<()> {
    let uncached = || format!("kubectl get ns --cache-dir {}", bench.lab.unique("cache"));
    let through_ssh = || {
        let ssh = SshProxy::start(&scene.laptop, sshd, "")?;
        finish(ssh.program(&uncached())?).map(|()| ssh)
    };
    let times = bench.interleave(9, &[&|| time(scene.run(&uncached())), &|| milliseconds(through_ssh)])?;
    let goals = [Must(AtMost(0.65)), Aim(AtMost(0.5))];
    bench.report.beside("start to the end of a first kubectl get ns, ms", &times, &[("ssh -D", &goals)]);
    Ok(())
}

fn warm_kubectl(bench: &Bench<'_>, scene: &Scene, proxy: &RunningProxy<'_>, api: &PublicApi) -> Result<Vec<f64>> {
    bench.interleave(21, &[&|| time(proxy.kubectl("get ns")), &|| time(api.program(&scene.laptop, "kubectl get ns"))])
}

fn warm(bench: &Bench<'_>, scene: &Scene, api: &PublicApi) -> Result<()> {
    let proxy = start_proxy(scene)?;
    let goals = [Must(AtMost(0.75)), Aim(AtMost(0.5))];
    let times = warm_kubectl(bench, scene, &proxy, api)?;
    bench.report.beside("warm kubectl get ns, ms", &times, &[("a public endpoint", &goals)]);

    let line = "helm install hello ./chart";
    let install = |helm: Program| time(helm.env("HELM_NAMESPACE", scene.cluster.new_namespace(bench.lab)?));
    let through_kreach = || install(scene.laptop.program(line).env("KUBECONFIG", &proxy.kubeconfig));
    let times = bench.interleave(9, &[&through_kreach, &|| install(api.program(&scene.laptop, line))])?;
    let goals = [Must(AtMost(0.95)), Aim(AtMost(0.8))];
    bench.report.beside("helm install on a running tunnel, ms", &times, &[("a public endpoint", &goals)]);
    Ok(())
}

fn memory(bench: &Bench<'_>, scene: &Scene) -> Result<()> {
    let proxy = start_proxy(scene)?;
    finish(proxy.kubectl("get ns"))?;
    let idle = peak_mebibytes(&proxy.process)?;
    bench.report.figure("memory when idle, MiB", idle, &[Must(AtMost(20.0)), Aim(AtMost(12.0))]);

    let request = format!(
        "GET /api/v1/namespaces/{}/configmaps?watch=true HTTP/1.1\r\nHost: any\r\nAuthorization: Bearer {}\r\n\r\n",
        scene.namespace, scene.cluster.admin_token
    );
    let mut watches = (0..bench.size(1000)).map(|_| proxy.front()).collect::<Result<Vec<_>>>()?;
    watches.iter_mut().try_for_each(|watch| watch.0.get_mut().write_all(request.as_bytes()))?;
    for watch in &mut watches {
        ensure!(read_head(&mut watch.0)?.starts_with("HTTP/1.1 200"), "a watch was refused");
    }
    scene.admin("create configmap event").ok()?;
    for watch in &mut watches {
        ensure!(!std::io::BufRead::fill_buf(&mut watch.0)?.is_empty(), "a watch missed the event");
    }
    let loaded = peak_mebibytes(&proxy.process)?;
    bench.report.figure("memory with 1,000 watches, MiB", loaded, &[Must(AtMost(96.0)), Aim(AtMost(64.0))]);
    Ok(())
}

/// A pod's log, from the real API server to the real kubectl.
fn download(bench: &Bench<'_>, scene: &Scene, sshd: &Sshd) -> Result<()> {
    let kubelet = Kubelet::start(bench.lab, &scene.cluster, &scene.namespace)?;
    let lines = bench.size(2000);
    (0..lines).for_each(|_| kubelet.log(&"x".repeat(LOG_LINE_BYTES - 1)));
    let get = format!("get --raw /api/v1/namespaces/{}/pods/app/log", scene.namespace);
    let wire = scene.laptop.wire()?;
    wire.set_round_trip(Duration::ZERO);
    let proxy = start_proxy(scene)?;
    let ssh = SshProxy::start(&scene.laptop, sshd, "")?;
    let rate = |kubectl| Ok((lines * LOG_LINE_BYTES) as f64 / time(kubectl)? / 1000.0);
    let rates =
        bench.interleave(15, &[&|| rate(proxy.kubectl(&get)), &|| rate(ssh.program(&format!("kubectl {get}"))?)])?;
    let goals = [Must(AtLeast(0.9)), Aim(AtLeast(1.3))];
    bench.report.beside("download with no delay, MB/s", &rates, &[("ssh -D", &goals)]);

    wire.set_round_trip(ROUND_TRIP);
    wire.set_bits_per_second(Some(50_000_000));
    let mut client = proxy.front()?;
    let client = std::cell::RefCell::new(&mut client);
    // The API server closes an HTTP/2 connection after an anonymous request.
    let ping =
        format!("GET /livez HTTP/1.1\r\nHost: any\r\nAuthorization: Bearer {}\r\n\r\n", scene.cluster.admin_token);
    let request = || bench.median(15, || milliseconds(|| client.borrow_mut().exchange(&ping)));
    let idle = request()?;
    let _download =
        scene.laptop.shell(&format!("exec kubectl {get} > /dev/null")).env("KUBECONFIG", &proxy.kubeconfig).start()?;
    std::thread::sleep(Duration::from_secs(bench.size(3) as u64));
    let goals = [Must(AtMost(2.0)), Aim(AtMost(1.5))];
    bench.report.beside("request beside a download, ms", &[request()?, idle], &[("idle", &goals)]);
    Ok(())
}
