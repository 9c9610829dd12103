//! The real gcloud against the stand-ins, so that they and kreach cannot share a misreading.

use std::io::Write;

use anyhow::{Result, ensure};
use kreach_lab::google::{INSTANCE, PROJECT, REGION, ROBOT, USER, ZONE};
use kreach_lab::harness::Test;
use kreach_lab::serve::Server;
use kreach_lab::{Lab, lock, tests};
use serde_json::json;

use super::Desk;

pub(super) fn tests() -> Vec<Test> {
    tests![gcloud_works_against_every_service, kreach_is_whoever_gcloud_is, gclouds_tunnel_works_and_resumes]
}

fn gcloud_works_against_every_service(lab: &Lab) -> Result<()> {
    let Desk { laptop, route, .. } = &Desk::new(lab)?;
    let google = &route.google;
    google.log_in_with_gcloud(laptop)?;
    google.secrets.add_version("greeting", "hello");
    google.gke.change(PROJECT, "web", |_| {});
    lock(&google.compute.0).routers.insert("out".into(), ("main".into(), vec!["34.0.0.1".into()]));
    let gcloud = |line: &str| laptop.program(&format!("gcloud {line}")).run()?.exited(0);
    let host_key = route.sshd.host_key.public.split(' ').nth(1).unwrap_or_default();

    gcloud("container clusters list --impersonate-service-account deploy@acme.test")?.says("ml")?.says("web")?;
    let narrow = "--enable-master-authorized-networks --master-authorized-networks 81.2.69.0/24";
    gcloud(&format!("container clusters update web --location {REGION} {narrow}"))?;
    ensure!(google.gke.networks("web") == json!({ "enabled": true, "cidrBlocks": [{ "cidrBlock": "81.2.69.0/24" }] }));
    gcloud(&format!("compute instances add-metadata {INSTANCE} --zone {ZONE} --metadata team=ml"))?;
    ensure!(lock(&google.compute.0).metadata["team"] == "ml");
    gcloud(&format!("compute instances get-guest-attributes {INSTANCE} --zone {ZONE} --query-path hostkeys/"))?
        .says(host_key)?;
    gcloud(&format!("compute routers get-status out --region {REGION}"))?.says("34.0.0.1")?;
    gcloud(&format!("compute os-login ssh-keys add --ttl 5m --key-file {}.pub", route.sshd.key.path.display()))?
        .says("ops")?;
    gcloud("secrets versions access latest --secret greeting")?.says("hello")?;

    google.projects.add("other");
    let sdk = gcloud("info --format value(installation.sdk_root)")?.stdout;
    let python = laptop.program("python -c").arg(include_str!("projects.py"));
    python.env("PYTHONPATH", format!("{0}/lib:{0}/lib/third_party", sdk.trim())).ok()?;

    let federation = google.oauth.federation(&json!({ "file": laptop.write("subject", &google.oauth.subject_token)? }));
    for credentials in [federation, google.oauth.user_credentials()] {
        let file = laptop.write("credentials.json", credentials.to_string())?;
        let print = laptop.program("gcloud auth print-access-token");
        let token = print.env("CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE", file).ok()?;
        ensure!(google.oauth.username(token.trim()).is_some());
    }
    Ok(())
}

fn kreach_is_whoever_gcloud_is(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let (laptop, google) = (&desk.laptop, &desk.route.google);
    google.log_in_with_gcloud(laptop)?;
    desk.check().run()?.exited(0)?.says(USER)?;
    laptop.unset_env("GOOGLE_APPLICATION_CREDENTIALS");
    // With no Python, gcloud cannot have been asked.
    desk.check().env("CLOUDSDK_PYTHON", "false").run()?.exited(0)?.says(ROBOT)?;

    let acting = desk.check().env("CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT", "deploy@acme.test");
    acting.run()?.exited(0)?.says("deploy@acme.test")?.never_says(ROBOT)?;

    laptop.program("gcloud config set auth/impersonate_service_account deploy@acme.test").ok()?;
    laptop.set_env("CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT", "");
    desk.check().run()?.exited(0)?.says(ROBOT)?;
    desk.check().env("CLOUDSDK_CORE_ACCOUNT", "").run()?.failed()?.says("gcloud auth login")?;

    let launcher = laptop.shell("readlink $(command -v gcloud)").ok()?;
    laptop
        .script("gcloud", &format!("exec {} --impersonate-service-account view@acme.test \"$@\"", launcher.trim()))?;
    desk.check().run()?.exited(0)?.says("view@acme.test")?.never_says(ROBOT)?;
    laptop.shell("rm $(command -v gcloud)").ok()?;
    laptop.install("gcloud")?;

    let mut lapsed = google.oauth.user_credentials();
    lapsed["refresh_token"] = json!("1//lapsed");
    let stored = laptop.home().join(format!(".config/gcloud/legacy_credentials/{ROBOT}/adc.json"));
    let copy = fs_err::read(&stored)?;
    laptop.write(&stored, lapsed.to_string())?;
    // gcloud still has one of these, and must be told to replace it.
    google.oauth.revoke_tokens();
    desk.check().run()?.exited(0)?.says(ROBOT)?;

    laptop.write(&stored, copy)?;
    laptop.shell("rm ~/.config/gcloud/credentials.db ~/.config/gcloud/access_tokens.db").ok()?;
    desk.check().run()?.failed()?.says("gcloud auth login").map(drop)
}

fn gclouds_tunnel_works_and_resumes(lab: &Lab) -> Result<()> {
    let Desk { laptop, route, .. } = &Desk::new(lab)?;
    let google = &route.google;
    google.log_in_with_gcloud(laptop)?;
    let echo = Server::echo(lab)?;
    google.iap.connect(7, echo.address.port());
    let tunnel = |port| {
        laptop.program(&format!("gcloud compute start-iap-tunnel {INSTANCE} {port} --zone {ZONE} --listen-on-stdin"))
    };
    // With more than 32 KiB to acknowledge when its socket is cut, gcloud repeats that acknowledgement for ever.
    let sent: String = (0..5_000).map(|number| format!("{number}\n")).collect();
    google.iap.cut_every(sent.len() * 3 / 2);
    let mut gcloud = tunnel(7).start()?;
    let mut input = gcloud.stdin()?;
    input.write_all(sent.as_bytes())?;
    gcloud.wait_for_output("\n4999\n")?;
    ensure!(gcloud.outcome()?.stdout == sent && google.iap.resumptions() > 0);
    tunnel(8).run()?.says("4003").map(drop)
}
