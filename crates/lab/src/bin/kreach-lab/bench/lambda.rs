//! What the Lambda route costs: time added to a request, invocations for everyday commands, and an abandoned watch.

use std::any::Any;
use std::net::TcpStream;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::*;
use kreach_lab::aws::{Cloud, REGION};
use kreach_lab::routes::{LAMBDA, LambdaRoute};
use kreach_lab::through::{ApiConnection, RunningProxy};
use kreach_lab::{Scene, wait_for};

use super::Bench;
use super::measure::milliseconds;
use super::report::Bound::AtMost;
use super::report::Goal::{Aim, Must};

const COMMANDS: [&str; 3] = ["kubectl get pods", "terraform apply -auto-approve", "terraform destroy -auto-approve"];
const LOCAL_NAME: &str = "prod.kreach.invalid";

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let scene = Scene::new(bench.lab, LAMBDA)?;
    let report = &bench.report;
    let route = (&*scene.route as &dyn Any).downcast_ref::<LambdaRoute>().context("not a Lambda route")?;
    let function = &route.function;
    added_time(bench, &scene, route)?;

    scene.laptop.program("terraform init").ok()?;
    for command in COMMANDS {
        let before = function.usage();
        scene.run(command).ok()?;
        let after = function.usage();
        report.figure(&format!("{command}: invocations"), (after.invocations - before.invocations) as f64, &[]);
        report.figure(&format!("{command}: seconds billed"), (after.billed - before.billed).as_secs_f64(), &[]);
    }

    if bench.quick {
        function.cut_short_at(Duration::from_secs(5));
    }
    let mut watch = scene.kubectl("get configmaps --watch").start()?;
    watch.wait_until("the watch has begun", |_| (function.count("watch=true") > 0).then_some(()))?;
    scene.admin("create configmap seen").ok()?;
    watch.wait_for_output("seen")?;
    watch.signal(nix::sys::signal::SIGTERM)?;
    watch.wait()?;
    let abandoned = Instant::now();
    wait_for("the invocation to end", || Ok((function.usage().running == 0).then_some(())))?;
    report.figure("seconds that an abandoned watch runs on", abandoned.elapsed().as_secs_f64(), &[Must(AtMost(60.0))]);
    let peak = function.usage().peak_memory_bytes as f64 / f64::from(1 << 20);
    report.figure("relay: peak MiB", peak, &[Must(AtMost(32.0))]);
    Ok(())
}

/// With no delay on the wire, which would cancel out and only add noise.
fn added_time(bench: &Bench<'_>, scene: &Scene, route: &LambdaRoute) -> Result<()> {
    let laptop = &scene.laptop;
    let proxy = RunningProxy::start(laptop, laptop.program("kreach proxy"))?;
    let kubeconfig: serde_json::Value = serde_json::from_str(&fs_err::read_to_string(&proxy.kubeconfig)?)?;
    let local_authority = kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"].as_str();
    let local_authority = String::from_utf8(BASE64_STANDARD.decode(local_authority.context("no local CA")?)?)?;
    let through = proxy.connect(&format!("{LOCAL_NAME}:443"))?;
    let through = ApiConnection::trusting(through, &local_authority, LOCAL_NAME)?;
    // On the far side, as the relay is.
    let direct = ApiConnection::over(TcpStream::connect(("127.0.0.1", scene.cluster.port))?, &scene.cluster)?;
    let cloud: http::Uri = route.cloud.url().parse()?;
    let host = cloud.host().context("no host")?;
    let address = cloud.authority().context("no host")?.as_str();
    let bare = laptop.enter(|| Ok(TcpStream::connect(address)?))?;
    let bare = ApiConnection::trusting(bare, &bench.lab.authority().pem(), host)?;

    let ping = |host| {
        format!(
            "GET /livez/ping HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {}\r\n\r\n",
            scene.cluster.admin_token
        )
    };
    let ways =
        [(through, ping(LOCAL_NAME)), (bare, empty_invocation(&route.cloud)?), (direct, ping(kreach_lab::API_HOST))]
            .map(|(connection, request)| (std::cell::RefCell::new(connection), request));
    let rounds = 501;
    let before = route.function.usage().invocations;
    let times = bench.compare(rounds, &ways, |(connection, request)| {
        milliseconds(|| {
            let head = connection.borrow_mut().exchange(request)?;
            ensure!(head.starts_with("http/1.1 200"), "{head}");
            Ok(())
        })
    })?;
    let report = &bench.report;
    report.beside("a warm request, ms", &times, &[("a bare invocation", &[]), ("the API server alone", &[])]);
    let added = times[0] - times[1] - times[2];
    report.figure("added by kreach and the relay, ms", added, &[Must(AtMost(5.0)), Aim(AtMost(1.0))]);
    let ours = route.function.usage().invocations - before - bench.size(rounds);
    report.figure("invocations for each request", ours as f64 / bench.size(rounds) as f64, &[Must(AtMost(1.0))]);
    Ok(())
}

/// The relay answers a payload that is not its own at once, which is the least that any function does.
fn empty_invocation(cloud: &Cloud) -> Result<String> {
    let url = format!("{}/2021-11-15/functions/relay/response-streaming-invocations", cloud.url());
    let keys = aws_credential_types::Credentials::new(&cloud.admin.id, &cloud.admin.secret, None, None, "lab").into();
    let parameters = SigningParams::builder().identity(&keys).region(REGION).name("lambda");
    let parameters = parameters.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
    let signable = SignableRequest::new("POST", &url, std::iter::empty(), SignableBody::Bytes(b"{}"))?;
    let signed = sign(signable, &parameters)?.into_parts().0;
    let uri = url.parse::<http::Uri>()?;
    let headers: String = signed.headers().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let path = uri.path();
    let host = uri.authority().context("no host")?;
    Ok(format!("POST {path} HTTP/1.1\r\nHost: {host}\r\n{headers}Content-Length: 2\r\n\r\n{{}}"))
}
