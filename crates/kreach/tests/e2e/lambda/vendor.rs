//! AWS's own client against the stand-in, and the relay under AWS's own emulator, so that neither pair can share a
//! misreading.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use kreach_lab::aws::Cloud;
use kreach_lab::aws::lambda::{Fault, Lambda, State, relay_binary};
use kreach_lab::harness::Test;
use kreach_lab::{API_HOST, Cluster, Lab, Laptop, free_port, tests};
use serde_json::json;

const INVOKE: &str = include_str!("invoke.py");

pub(super) fn tests() -> Vec<Test> {
    tests![boto3_works_against_the_stand_in, the_relay_runs_under_the_runtime_interface_emulator]
}

fn get_namespace(cluster: &Cluster, stream: bool) -> String {
    let request = json!({
        "server": format!("{API_HOST}:{}", cluster.port),
        "method": "GET",
        "path": "/api/v1/namespaces/kube-system",
        "headers": [["authorization", format!("Bearer {}", cluster.admin_token)]],
        "body": "",
        "stream": stream,
    });
    json!({ "kreach": 1, "request": request }).to_string()
}

fn boto3_works_against_the_stand_in(lab: &Lab) -> Result<()> {
    let cluster = lab.cluster()?;
    let cloud = Cloud::start(lab)?;
    let laptop = Laptop::new(lab)?;
    let function = Lambda::start(lab, &cloud, true)?.deploy_relay(lab, "relay", &cluster)?;
    cloud.log_in(&laptop, &cloud.admin);
    let invoke =
        |delivery: &str, payload: &str| laptop.program("python -c").args([INVOKE, delivery, "relay", payload]).run();

    for (delivery, crashed) in [("whole", "failed: Unhandled"), ("streamed", "failed: Runtime.ExitError")] {
        let payload = get_namespace(&cluster, delivery == "streamed");
        invoke(delivery, &payload)?.exited(0)?.says(r#""name":"kube-system""#)?.says(r#"E "Complete""#)?;
        function.fail_next("kube-system", Fault::Crash(1));
        invoke(delivery, &payload)?.says(crashed)?;
    }
    invoke("whole", r#"{"kreach": 99}"#)?.says("the caller speaks version 99")?;
    invoke("whole", "not JSON")?.says("refused: InvalidRequestContentException")?;
    function.configure(|settings| settings.concurrency = 0);
    invoke("streamed", "{}")?.says("refused: TooManyRequestsException")?;
    function.configure(|settings| settings.state = State::Inactive);
    invoke("streamed", "{}")?.says("refused: ResourceNotReadyException")?;
    ensure!(function.settings().state == State::Pending);
    Ok(())
}

fn the_relay_runs_under_the_runtime_interface_emulator(lab: &Lab) -> Result<()> {
    let cluster = lab.cluster()?;
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x86_64" };
    let emulator = lab.tools().wheels().join(format!("samcli/local/rapid/aws-lambda-rie-{architecture}"));
    fs_err::set_permissions(&emulator, std::fs::Permissions::from_mode(0o755))?;
    let front = format!("127.0.0.1:{}", free_port());
    let runtime_api = format!("127.0.0.1:{}", free_port());
    let mut emulator = lab
        .private_program(emulator)?
        .args(["--runtime-interface-emulator-address", &front, "--runtime-api-address", &runtime_api])
        .arg(relay_binary(lab))
        .env("KREACH_ENDPOINT", cluster.url())
        .env("KREACH_CA", cluster.ca_base64())
        .start()?;
    emulator.wait_until("the emulator listens", |_| TcpStream::connect(&front).ok())?;

    // The emulator takes a streamed response from the function, but delivers only whole ones.
    for stream in [false, true, false] {
        let python = lab.program("python")?.args(["-c", INVOKE, "whole", "function", &get_namespace(&cluster, stream)]);
        let python = python.env("AWS_ENDPOINT_URL", format!("http://{front}")).env("AWS_DEFAULT_REGION", "eu-west-1");
        let outcome = python.env("AWS_ACCESS_KEY_ID", "any").env("AWS_SECRET_ACCESS_KEY", "any").run()?;
        outcome.exited(0)?.says(r#""name":"kube-system""#)?.says(r#"E "Complete""#)?;
    }
    emulator.outcome()?.never_says(&cluster.admin_token)?.never_says("kreach-relay:")?;
    Ok(())
}
