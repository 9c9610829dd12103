//! `role-arn`, MFA codes and Outposts, beside the AWS CLI.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use kreach_lab::aws::eks::{Eks, everyone_is_admin};
use kreach_lab::aws::{ACCOUNT, Cloud};
use kreach_lab::harness::Test;
use kreach_lab::routes::{SSM, SsmRoute};
use kreach_lab::{Cluster, Lab, Program, Scene, Terminal, configure, lock, tests};
use serde_json::json;

use super::logins::signer;
use super::{token, with_profile};

const SERIAL: &str = "arn:aws:iam::123456789012:mfa/admin";
const CODE: &str = "042042";

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_role_is_assumed_under_the_callers_name_or_is_blamed,
        one_mfa_code_serves_kreach_and_the_aws_cli,
        one_mfa_code_serves_a_cluster_and_its_hop,
        a_local_cluster_on_outposts_gets_tokens_for_its_id,
    ]
}

fn a_role_is_assumed_under_the_callers_name_or_is_blamed(lab: &Lab) -> Result<()> {
    /// Named for the SHA-1 of the start URL.
    const SSO_CACHE: &str = ".aws/sso/cache/7377e82004c017d627d7348cacd973870d0d9f18.json";
    let cloud = Cloud::start(lab)?;
    let sso = format!(
        "sso_start_url = https://lab.awsapps.com/start\nsso_region = eu-west-1\n\
         sso_account_id = {ACCOUNT}\nsso_role_name = Dev"
    );
    let laptop = with_profile(lab, &cloud, &sso)?;
    let role = format!("arn:aws:iam::{ACCOUNT}:role/deployer");
    configure(&laptop, json!({ "eks": { "name": "prod", "profile": "work", "role-arn": role } }), &json!({}))?;
    token(&laptop).run()?.exited(1)?.says("run `aws sso login --profile work`")?;

    let login = json!({ "accessToken": "valid-login", "expiresAt": "2100-01-01T00:00:00Z" });
    laptop.write(laptop.home().join(SSO_CACHE), login.to_string())?;
    let cli = || laptop.program("aws eks get-token --cluster-name prod --profile work --role-arn").arg(&role).run();
    let session = |program: Program| signer(&cloud, "prod", &program.run()?.exited(0)?).context("not a valid token");
    cli()?.exited(0)?;
    ensure!(session(token(&laptop))?.ends_with("assumed-role/deployer/sso-user"));
    ensure!(session(token(&laptop).env("AWS_ROLE_SESSION_NAME", "job-7"))?.ends_with("assumed-role/deployer/job-7"));

    cloud.account.deny("sts:AssumeRole");
    for outcome in [cli()?, token(&laptop).run()?] {
        outcome.failed()?.says("AccessDenied")?.says("sts:AssumeRole")?.never_says("sso login")?;
    }
    Ok(())
}

/// A profile with every setting that names a session in the cache.
fn guarded_role(cloud: &Cloud) -> String {
    cloud.account.require_for_role("guarded", &[("SerialNumber", SERIAL), ("TokenCode", CODE)]);
    format!(
        "source_profile = base\nrole_arn = arn:aws:iam::{ACCOUNT}:role/guarded\nmfa_serial = {SERIAL}\n\
         duration_seconds = 3600\nexternal_id = acme\nrole_session_name = careful"
    )
}

fn answering(program: Program, code: &str) -> Result<Terminal> {
    let mut terminal = Terminal::start(program.env("AWS_PAGER", ""))?;
    terminal.expect(&format!("Enter MFA code for {SERIAL}: "))?.expect_silence()?.send(&format!("{code}\n"))?;
    Ok(terminal)
}

fn one_mfa_code_serves_kreach_and_the_aws_cli(lab: &Lab) -> Result<()> {
    let cloud = Cloud::start(lab)?;
    let laptop = with_profile(lab, &cloud, &guarded_role(&cloud))?;
    let cli = || laptop.program("aws sts get-caller-identity --profile work");
    let cache = laptop.home().join(".aws/cli/cache");
    let calls = || cloud.account.count("sts:AssumeRole");
    token(&laptop).run()?.exited(1)?.says("without an MFA code")?.says("in a terminal")?;
    answering(token(&laptop), "111111")?.expect("invalid MFA one time pass code")?.exits(1)?;
    ensure!(calls() == 1, "a wrong code was sent {} times", calls());

    answering(token(&laptop), CODE)?.expect("k8s-aws-v1.")?.exits(0)?;
    cli().run()?.exited(0)?.says("assumed-role/guarded/careful")?;
    for file in std::fs::read_dir(&cache)? {
        let path = file?.path();
        ensure!(path.extension() != Some("json".as_ref()) || path.metadata()?.permissions().mode() & 0o077 == 0);
    }

    std::fs::remove_dir_all(&cache)?;
    answering(cli(), CODE)?.exits(0)?;
    let arn = signer(&cloud, "prod", &token(&laptop).run()?).context("no token")?;
    ensure!(arn.ends_with("assumed-role/guarded/careful") && calls() == 3, "{arn} after {} calls", calls());
    Ok(())
}

fn one_mfa_code_serves_a_cluster_and_its_hop(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSM)?;
    let SsmRoute { cloud, .. } = (&*scene.route as &dyn std::any::Any).downcast_ref().context("not an SSM route")?;
    let laptop = with_profile(lab, cloud, &guarded_role(cloud))?;
    // With a role of its own the hop is another caller, who starts from the same profile.
    let hop = json!({ "instance": SsmRoute::BASTION, "role-arn": format!("arn:aws:iam::{ACCOUNT}:role/tunnels") });
    configure(&laptop, json!({ "eks": { "name": "prod", "profile": "work" }, "via": [{ "ssm": hop }] }), &json!({}))?;
    let asks_once = |user: &str| {
        let mut terminal = answering(laptop.program("kreach run -- kubectl auth whoami"), CODE)?;
        terminal.expect(user)?.exits(0)?;
        ensure!(terminal.screen().matches("Enter MFA code").count() == 1, "{}", terminal.screen());
        Ok(std::fs::remove_dir_all(laptop.home().join(".aws/cli/cache"))?)
    };
    asks_once("assumed-role/guarded/careful")?;

    // Here it is the kubeconfig's plugin that asks, and the hop must wait for it.
    laptop.install("aws")?;
    let credential = json!({ "status": { "token": scene.cluster.admin_token } });
    laptop
        .script("plugin", &format!("aws sts get-caller-identity --profile work > /dev/null && echo '{credential}'"))?;
    laptop.write("../home/.kube/config", scene.cluster.kubeconfig(&json!({ "exec": { "command": "plugin" } })))?;
    let hop = json!({ "instance": SsmRoute::BASTION, "profile": "work" });
    configure(&laptop, json!({ "via": [{ "ssm": hop }] }), &json!({}))?;
    asks_once("system:masters")
}

fn a_local_cluster_on_outposts_gets_tokens_for_its_id(lab: &Lab) -> Result<()> {
    const ID: &str = "0a1b2c3d-0000-4000-8000-000000000005";
    let scene = Scene::new(lab, SSM)?;
    let SsmRoute { cloud, eks, .. } =
        (&*scene.route as &dyn std::any::Any).downcast_ref().context("not an SSM route")?;
    add_local_cluster(cloud, eks, &scene.cluster, ID);
    let laptop = &scene.laptop;
    laptop
        .program("aws eks update-kubeconfig --name local --dry-run")
        .run()?
        .exited(0)?
        .says("--cluster-id")?
        .says(ID)?;

    scene.configure(&json!({ "eks": { "name": "local" } }))?;
    scene.run("kubectl auth whoami").run()?.exited(0)?.says("user/admin")?;
    scene.configure(&json!({ "eks": { "name": "local", "cluster-id": ID } }))?;
    ensure!(signer(cloud, ID, &token(laptop).run()?).is_some());
    Ok(())
}

fn add_local_cluster(cloud: &Cloud, eks: &Eks, cluster: &Cluster, id: &str) {
    eks.add_cluster("local", cluster);
    eks.accept_tokens(cloud, id, cluster, everyone_is_admin);
    let mut clusters = lock(&eks.clusters);
    let description = clusters.entry("local".into()).or_default();
    description["id"] = id.into();
    let outpost = format!("arn:aws:outposts:eu-west-1:{ACCOUNT}:outpost/op-0123456789abcdef0");
    description["outpostConfig"] = json!({ "outpostArns": [outpost], "controlPlaneInstanceType": "m5.large" });
}
