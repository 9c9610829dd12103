//! The AWS credential chain, and EKS tokens.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use kreach_lab::aws::ACCOUNT;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};
use serde_json::{Value, json};

use super::Account;

pub(super) fn tests() -> Vec<Test> {
    tests![
        credentials_come_from_the_whole_chain,
        a_token_needs_no_call_and_suits_its_partition,
        a_long_session_gets_new_tokens_and_logs_none,
    ]
}

/// The name under which the AWS CLI caches the login for https://lab.awsapps.com/start: that URL's SHA-1.
const SSO_CACHE: &str = ".aws/sso/cache/7377e82004c017d627d7348cacd973870d0d9f18.json";

fn without_keys(account: &Account) {
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].iter().for_each(|name| account.laptop.unset_env(name));
}

fn credentials_come_from_the_whole_chain(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let laptop = &account.laptop;
    let home = account.laptop.home();
    let with = |keys: Value| {
        let mut eks = keys;
        eks["name"] = "prod".into();
        account.configure(&json!({ "eks": eks })).and_then(|()| account.check())
    };
    let role = |name: &str| format!("arn:aws:iam::{ACCOUNT}:role/{name}");
    with(json!({ "role-arn": role("deployer") }))?.exited(0)?.says("assumed-role/deployer/admin")?;

    let keys = account.route.cloud.account.issue_keys(&format!("arn:aws:iam::{ACCOUNT}:user/stored"), None);
    let config = format!(
        "[profile stored]\naws_access_key_id = {}\naws_secret_access_key = {}\n\
         [profile chained]\nsource_profile = stored\nrole_arn = {}\n\
         [profile work]\nsso_start_url = https://lab.awsapps.com/start\nsso_region = eu-west-1\n\
         sso_account_id = {ACCOUNT}\nsso_role_name = Admin\n",
        keys.id,
        keys.secret,
        role("chained")
    );
    laptop.write(home.join(".aws/config"), config)?;
    with(json!({ "profile": "stored" }))?.exited(0)?.says("user/stored")?;
    with(json!({ "profile": "chained" }))?.exited(0)?.says("assumed-role/chained/")?;
    let endless = laptop.program("kreach check").env("AWS_CONFIG_FILE", "/dev/zero");
    endless.run()?.exited(2)?.says("/dev/zero is not a file of at most 4 MiB")?;
    with(json!({ "profile": "stord" }))?.exited(2)?.says("the AWS profile `stord` does not exist")?;

    let log_in = |token: &str, expires: &str| {
        laptop.write(home.join(SSO_CACHE), json!({ "accessToken": token, "expiresAt": expires }).to_string())?;
        with(json!({ "profile": "work" }))
    };
    with(json!({ "profile": "work" }))?.exited(1)?.says("run `aws sso login --profile work`")?;
    log_in("expired-login", "2020-01-01T00:00:00Z")?.exited(1)?.says("run `aws sso login --profile work`")?;
    log_in("valid-login", "2100-01-01T00:00:00Z")?.exited(0)?.says("AWSReservedSSO_Admin")?;
    laptop.program("aws sts get-caller-identity --profile work").run()?.exited(0)?.says("AWSReservedSSO_Admin")?;

    without_keys(&account);
    with(json!({}))?.exited(1)?.says("no AWS credentials were found")?;
    laptop.set_env("AWS_WEB_IDENTITY_TOKEN_FILE", laptop.write("oidc", "valid-login")?);
    laptop.set_env("AWS_ROLE_ARN", role("ci"));
    with(json!({}))?.exited(0)?.says("assumed-role/ci/")?;
    Ok(())
}

fn a_token_needs_no_call_and_suits_its_partition(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let token = |region: &str, info: &str| -> Result<(Value, String)> {
        let printed =
            account.laptop.program("kreach token prod").env("AWS_REGION", region).env("KUBERNETES_EXEC_INFO", info);
        let credential: Value = serde_json::from_str(&printed.ok()?)?;
        let token = credential["status"]["token"].as_str().context("no token")?.to_owned();
        Ok((credential, token))
    };
    let (credential, value) = token("eu-west-1", r#"{"apiVersion":"client.authentication.k8s.io/v1"}"#)?;
    ensure!(
        credential["apiVersion"] == "client.authentication.k8s.io/v1"
            && credential["status"]["expirationTimestamp"].is_string()
    );
    account.cluster.kubectl("auth whoami --token").arg(value).run()?.exited(0)?.says("user/admin")?;

    let (credential, value) = token("cn-north-1", "")?;
    let url = BASE64_URL_SAFE_NO_PAD.decode(value.trim_start_matches("k8s-aws-v1."))?;
    ensure!(url.starts_with(b"https://sts.cn-north-1.amazonaws.com.cn/?"));
    ensure!(credential["apiVersion"] == "client.authentication.k8s.io/v1beta1");
    ensure!(account.route.cloud.account.calls().is_empty());
    Ok(())
}

fn a_long_session_gets_new_tokens_and_logs_none(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let laptop = &account.laptop;
    without_keys(&account);
    let file = laptop.home().join("keys.json");
    laptop.write(
        laptop.home().join(".aws/config"),
        format!("[default]\ncredential_process = cat {}\n", file.display()),
    )?;
    let issue = |name: &str, seconds| {
        let arn = format!("arn:aws:sts::{ACCOUNT}:assumed-role/admin/{name}");
        let keys = account.route.cloud.account.issue_keys(&arn, Some(Duration::from_secs(seconds)));
        let printed = json!({ "Version": 1, "AccessKeyId": keys.id, "SecretAccessKey": keys.secret,
            "SessionToken": keys.token, "Expiration": keys.expires });
        laptop.write(&file, printed.to_string()).map(|_| keys)
    };
    // A token is renewed half-way through so short a life.
    let morning = issue("morning", 60)?;
    let mut proxy = kreach_lab::through::RunningProxy::start(laptop, laptop.program("kreach -vv proxy"))?;
    proxy.kubectl("auth whoami").run()?.exited(0)?.says("morning")?;
    issue("evening", 3600)?;
    std::thread::sleep(Duration::from_secs(30));
    proxy.kubectl("auth whoami").run()?.exited(0)?.says("evening")?;
    let log = proxy.process.outcome()?.says("AWS call")?.never_says("k8s-aws-v1")?.never_says("ssm-token-")?;
    log.never_says(&morning.secret)?.never_says(&morning.token.unwrap_or_default())?;
    Ok(())
}
