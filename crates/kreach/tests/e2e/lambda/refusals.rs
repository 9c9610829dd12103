//! What this route cannot do, and settings that cannot work: each is refused with the reason and the fix.

use anyhow::{Result, ensure};
use base64::prelude::*;
use kreach_lab::aws::lambda::{function_arn, relay_zip};
use kreach_lab::harness::Test;
use kreach_lab::routes::LAMBDA;
use kreach_lab::{Lab, tests};
use serde_json::json;

use super::Setting;

pub(super) fn tests() -> Vec<Test> {
    tests![what_needs_a_byte_stream_points_to_ssm, a_wrong_function_or_route_is_explained_before_the_child_starts]
}

fn what_needs_a_byte_stream_points_to_ssm(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    setting.admin("run web --image none").ok()?;
    setting.admin(r#"patch pod web --subresource status -p {"status":{"phase":"Running"}}"#).ok()?;
    for (command, what) in [("attach web", "attach"), ("port-forward web :80", "port-forward")] {
        setting
            .kubectl(command)
            .run()?
            .exited(1)?
            .says(&format!("{what} needs a two-way connection"))?
            .says("`ssm`")?;
    }

    let certificate = setting.cluster.authority.client("admin", "system:masters")?;
    setting.log_in_as(&json!({
        "client-certificate-data": BASE64_STANDARD.encode(certificate.chain),
        "client-key-data": BASE64_STANDARD.encode(certificate.key),
    }))?;
    let before = setting.function.usage().invocations;
    setting.kubectl("get pods").run()?.exited(125)?.says("client certificate")?.says("`ssm`")?;
    ensure!(setting.function.usage().invocations == before);
    Ok(())
}

fn a_wrong_function_or_route_is_explained_before_the_child_starts(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    let run = |entry: &str| {
        setting.laptop.write("kreach.yaml", format!("clusters:\n  prod: {{eks: {{name: prod}}, {entry}}}"))?;
        setting.laptop.program("kreach run -- echo started").run()
    };
    run(&format!("via: [lambda: {{function: '{}', streaming: false}}]", function_arn("relay")))?.exited(0)?;
    ensure!(setting.function.count(r#""stream":true"#) == 0);
    for (entry, reason) in [
        ("via: [lambda: {function: relay}, ssh: {host: bastion}]", "no hop can follow it"),
        ("via: [lambda: {function: relay}], destinations: ['db:5432']", "only to the API server"),
        ("via: [lambda: {function: ../relay}]", "neither a Lambda function's name nor an ARN"),
        ("via: [lambda: {function: relay, concurrency: 0}]", "from 1 to 1000"),
    ] {
        run(entry)?.exited(2)?.says(reason)?;
    }

    let zip = fs_err::read(relay_zip(lab)?)?;
    let url = setting.cluster.url();
    let ca = setting.cluster.ca_base64();
    let other_ca = BASE64_STANDARD.encode(lab.authority().pem());
    let elsewhere = [("KREACH_ENDPOINT", "https://inner.lab.internal"), ("KREACH_CA", &*ca)];
    for (name, variables, reason) in [
        ("elsewhere", &elsewhere[..], "not this cluster's API server"),
        ("old-ca", &[("KREACH_ENDPOINT", &*url), ("KREACH_CA", &other_ca)], "invalid peer certificate"),
        ("unset", &[], "KREACH_ENDPOINT is not set"),
    ] {
        let function = setting.lambda.deploy(name, &zip, variables)?;
        run(&format!("via: [lambda: {{function: {name}}}]"))?.exited(125)?.says(reason)?.never_says("started")?;
        ensure!(function.count("Bearer") == 0, "{name} was sent a token");
    }
    run("via: [lambda: {function: absent}]")?
        .exited(125)?
        .says("Function not found")?
        .says("eu-west-1")?
        .says("--lazy")?;
    setting.function.configure(|settings| settings.outage = Some((502, "SubnetIPAddressLimitReachedException")));
    run("via: [lambda: {function: relay}]")?.exited(125)?.says("a subnet with free addresses")?;
    setting.cloud.account.deny("lambda:InvokeFunction");
    run("via: [lambda: {function: relay}]")?.exited(125)?.says("allow lambda:InvokeFunction on arn:aws:lambda")?;
    Ok(())
}
