//! Each way of being logged in to Google Cloud.

use anyhow::{Context, Result, ensure};
use kreach_lab::google::{ROBOT, USER};
use kreach_lab::harness::Test;
use kreach_lab::serve::{self, Server, header};
use kreach_lab::{Lab, Program, tests};
use serde_json::{Value, json};

use super::Desk;

const DEPLOYER: &str = "deploy@acme.iam.gserviceaccount.com";

pub(super) fn tests() -> Vec<Test> {
    tests![
        every_type_of_credentials_gives_its_own_caller,
        the_metadata_server_is_asked_only_on_request,
        a_run_keeps_one_caller,
        an_on_demand_context_warns_that_it_keeps_its_login,
        a_bad_login_is_named_and_its_secret_is_not_shown
    ]
}

/// Whom GKE takes the holder of kreach's token for.
fn caller(desk: &Desk, token: Program) -> Result<String> {
    let credential: Value = serde_json::from_str(&token.ok()?)?;
    credential["status"]["token"]
        .as_str()
        .and_then(|token| desk.route.google.oauth.username(token))
        .context("no such token")
}

fn every_type_of_credentials_gives_its_own_caller(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let (laptop, oauth) = (&desk.laptop, &desk.route.google.oauth);
    let subject = json!({ "version": 1, "success": true, "id_token": oauth.subject_token });
    let served = subject.clone();
    let issuer = Server::public(lab, move |request| {
        std::future::ready(serve::json(if header(&request, "x-job") == Some("7") { 200 } else { 401 }, &served))
    })?;
    let from_file =
        oauth.federation(&json!({ "file": laptop.write("subject", format!("{}\r\n", oauth.subject_token))? }));
    let format = json!({ "type": "json", "subject_token_field_name": "id_token" });
    let from_url =
        oauth.federation(&json!({ "url": issuer.https_url(), "headers": { "x-job": "7" }, "format": format }));
    let program = laptop.script("subject", &format!("echo '{subject}'"))?;
    let from_program = oauth.federation(&json!({ "executable": { "command": program } }));
    let url =
        format!("https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{DEPLOYER}:generateAccessToken");
    let mut federated_robot = from_file.clone();
    federated_robot["service_account_impersonation_url"] = json!(url);
    let mut workforce = oauth.user_credentials();
    workforce["type"] = "external_account_authorized_user".into();
    workforce["token_url"] = "https://sts.googleapis.com/v1/oauthtoken".into();
    let impersonated = json!({
        "type": "impersonated_service_account",
        "source_credentials": oauth.user_credentials(),
        "service_account_impersonation_url": url,
    });

    let token = || laptop.program("kreach token").env("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1");
    laptop.unset_env("GOOGLE_APPLICATION_CREDENTIALS");
    let defaults = laptop.home().join(".config/gcloud/application_default_credentials.json");
    for (credentials, expected) in [
        (&oauth.new_robot_key()?, ROBOT),
        (&from_file, "principal://ci"),
        (&from_url, "principal://ci"),
        (&from_program, "principal://ci"),
        (&federated_robot, DEPLOYER),
        (&workforce, USER),
        (&impersonated, DEPLOYER),
        (&oauth.user_credentials(), USER),
    ] {
        laptop.write(&defaults, format!("\u{feff}{credentials:#}"))?;
        ensure!(caller(&desk, token())? == expected, "{}", credentials["type"]);
    }
    ensure!(caller(&desk, token().env("GOOGLE_CREDENTIALS", impersonated.to_string()))? == DEPLOYER);
    ensure!(caller(&desk, token().env("CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT", DEPLOYER))? == DEPLOYER);
    ensure!(
        caller(&desk, token().env("CLOUDSDK_AUTH_ACCESS_TOKEN", oauth.issue("given@lab.test")))? == "given@lab.test"
    );
    laptop.write(&defaults, from_program.to_string())?;
    laptop.program("kreach token").run()?.exited(2)?.says("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES=1").map(drop)
}

fn the_metadata_server_is_asked_only_on_request(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let grant = json!({ "access_token": desk.route.google.oauth.issue(ROBOT), "expires_in": 3000 });
    let metadata = Server::http(lab, lab.public_address(), None, move |request| {
        std::future::ready(serve::json(
            if header(&request, "metadata-flavor") == Some("Google") { 200 } else { 403 },
            &grant,
        ))
    })?;
    desk.laptop.unset_env("GOOGLE_APPLICATION_CREDENTIALS");
    desk.check().run()?.exited(1)?.says("no Google Cloud credentials")?.says("GCE_METADATA_HOST")?;
    desk.check().env("GCE_METADATA_HOST", metadata.address.to_string()).run()?.exited(0)?.says(ROBOT).map(drop)
}

fn a_bad_login_is_named_and_its_secret_is_not_shown(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let oauth = &desk.route.google.oauth;
    let mut revoked = oauth.user_credentials();
    revoked["refresh_token"] = "hunter2".into();
    for (content, said) in [
        (revoked.to_string(), "gcloud auth application-default login"),
        (r#"{"type":"hunter2"}"#.to_owned(), "does not hold Google credentials"),
        (r#"{"type":"service_account","client_email":"a@b","private_key":"hunter2"}"#.to_owned(), "not an RSA key"),
    ] {
        let check =
            desk.check().arg("-vv").env("GOOGLE_APPLICATION_CREDENTIALS", desk.laptop.write("bad.json", content)?);
        check.run()?.failed()?.says(said)?.never_says("hunter2")?;
    }
    desk.check().env("CLOUDSDK_ACTIVE_CONFIG_NAME", "typo").run()?.exited(2)?.says("no configuration `typo`")?;
    desk.check()
        .env("GOOGLE_OAUTH_ACCESS_TOKEN", "stale")
        .run()?
        .exited(1)?
        .says("unset CLOUDSDK_AUTH_ACCESS_TOKEN or")?;
    // The file's text, in the variable that takes its path.
    let pasted = desk.check().env("GOOGLE_APPLICATION_CREDENTIALS", revoked.to_string());
    pasted.run()?.failed()?.says("GOOGLE_APPLICATION_CREDENTIALS")?.never_says("hunter2")?;
    desk.check()
        .env("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", "barred@acme.test")
        .run()?
        .exited(1)?
        .says("TokenCreator")?;
    let outcome = desk.check().arg("-vv").run()?.exited(0)?;
    ensure!(oauth.tokens().iter().chain([&oauth.refresh_token]).all(|secret| !outcome.contains(secret)));
    Ok(())
}

fn a_run_keeps_one_caller(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let oauth = &desk.route.google.oauth;
    // Each is due for renewal as soon as it is made.
    oauth.set_lifetime(2);
    let key = desk.laptop.write("key.json", oauth.new_robot_key()?.to_string())?;
    let url =
        format!("https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{DEPLOYER}:generateAccessToken");
    let other = json!({
        "type": "impersonated_service_account",
        "source_credentials": oauth.user_credentials(),
        "service_account_impersonation_url": url,
    });
    desk.laptop.write("other.json", other.to_string())?;
    let run = desk.laptop.program("kreach run -- sh -c").arg("cp other.json key.json; sleep 3; kubectl auth whoami");
    run.env("GOOGLE_APPLICATION_CREDENTIALS", key).run()?.failed()?.says(&format!("was {ROBOT}, and is now")).map(drop)
}

fn an_on_demand_context_warns_that_it_keeps_its_login(lab: &Lab) -> Result<()> {
    let Desk { laptop, .. } = &Desk::new(lab)?;
    laptop.program("kreach kubeconfig prod --merge --yes").ok()?;
    let whoami = || laptop.program("kubectl --context prod auth whoami");
    for _ in 0..2 {
        whoami().run()?.exited(0)?.never_says("warning")?;
    }
    whoami().env("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", DEPLOYER).run()?.says(USER)?.says("until `kreach stop prod`")?;
    laptop.program("kreach stop").ok().map(drop)
}
