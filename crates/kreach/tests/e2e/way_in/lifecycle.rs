//! Making a way in, using it and removing it. moto is slow to start, so one account goes through many checks.

use anyhow::{Context, Result, ensure};
use kreach_lab::aws::lambda::relay_zip;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Laptop, tests};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::account::Account;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const OPTIONS: &str = "--tag team=${platform} --permissions-boundary arn:aws:iam::aws:policy/PowerUserAccess";

pub(super) fn tests() -> Vec<Test> {
    let mut tests = tests![options_override_what_is_worked_out, the_bastion_powers_off_only_after_its_idle_time];
    for route in ["lambda", "ssm"] {
        let named = |name| format!("{}::{route}::{name}", module_path!());
        tests.push(Test::new(named("serves_every_client_and_equals_the_module"), move |lab| whole_life(lab, route)));
        tests.push(Test::new(named("survives_a_kill_after_any_write"), move |lab| kills(lab, route)));
    }
    tests
}

fn whole_life(lab: &Lab, route: &str) -> Result<()> {
    let account = Account::new(lab)?;
    let laptop = &account.laptop;
    let before = account.inventory()?;
    laptop.write("kreach.yaml", "\u{feff}# Ours.\r\nclusters:\r\n  dev: {} # no route\r\n")?;
    let plan: Value = serde_json::from_str(&account.up(route, "--dry-run --json")?.ok()?)?;
    let cost = if route == "lambda" { 0.0 } else { 15.24 };
    ensure!(plan["monthly-cost"]["idle-usd"] == cost && plan["steps"].to_string().contains("iam:CreateRole"), "{plan}");
    account.up(route, "--subnet subnet-0")?.run()?.exited(2)?.says("not a subnet of the cluster's VPC")?;
    account.up(route, "--role arn:aws:iam::123456789012:role/typo")?.run()?.exited(2)?.says("there is no role")?;
    ensure!(account.strict.writes() == 0);

    account.cloud.account.deny("iam:PutRolePolicy");
    account
        .up(route, OPTIONS)?
        .run()?
        .exited(1)?
        .says("allow iam:PutRolePolicy")?
        .says("not done: create the security group")?;
    account.cloud.account.allow("iam:PutRolePolicy");
    account.cloud.account.lose_replies("ec2:CreateSecurityGroup", 1);
    account.up(route, OPTIONS)?.run()?.exited(0)?.says("Monthly cost")?.says("user/admin")?;
    let written = laptop.read("kreach.yaml")?;
    ensure!(
        written.starts_with("\u{feff}# Ours.\r\nclusters:\r\n  dev: {} # no route\r\n  prod:\r\n")
            && written.contains("tls: local")
    );
    let made = account.inventory()?;
    let writes = account.strict.writes();
    account.up(route, "")?.run()?.exited(0)?.says("Nothing needs to change")?;
    account.up(route, "--tag team=other")?.run()?.exited(2)?.says("--tag cannot change")?;
    ensure!(account.strict.writes() == writes && laptop.read("kreach.yaml")? == written);

    let printed = account.kreach("up prod --print terraform").ok()?;

    clients_work(&account)?;
    if route == "lambda" { upgrades(&account) } else { wakes(&account) }?;
    a_strangers_rule_holds_up_the_removal(&account)?;
    account.cloud.account.deny("iam:DeleteRole");
    account
        .kreach("down prod --yes")
        .run()?
        .exited(1)?
        .says("allow iam:DeleteRole")?
        .says("not done: remove the IAM role")?;
    account.cloud.account.allow("iam:DeleteRole");
    account.kreach("down prod").run()?.exited(2)?.says("--yes")?;
    account.kreach("down prod --yes").ok()?;
    account.holds(&before)?;
    account.kreach("down --eks prdo --yes").run()?.exited(1)?.says("there is no EKS cluster prdo")?;
    policy_covers_every_call(&account, route)?;

    apply_the_module(&account, route, &printed)?;
    account.holds(&made)?;
    account.up(route, "")?.run()?.exited(2)?.says("`kreach up` did not make it")?;
    account.kreach("down prod --yes").run()?.exited(0)?.says("leaving the IAM role")?;
    fs_err::remove_file(laptop.project().join("kreach.yaml"))?;
    let kind = if route == "lambda" { "trying the relay" } else { "trying the bastion" };
    account.kreach("up --eks prod --yes").run()?.exited(0)?.says(kind)?;
    account.holds(&made)
}

fn clients_work(account: &Account<'_>) -> Result<()> {
    let laptop = &account.laptop;
    let namespace = account.cluster.new_namespace(account.lab)?;
    laptop.set_env("TF_VAR_namespace", &namespace);
    laptop.shell(&format!("cp -R {ROOT}/crates/lab/fixtures/. .")).ok()?;
    laptop.program("terraform init").ok()?;
    account.kreach(&format!("run prod -- helm install greeting ./chart -n {namespace}")).ok()?;
    account.kreach("run prod -- terraform apply -auto-approve").ok()?;
    let releases = account.kreach(&format!("run prod -- kubectl get secrets -n {namespace}")).run()?;
    releases.exited(0)?.says("greeting")?.says("hello").map(drop)
}

fn upgrades(account: &Account<'_>) -> Result<()> {
    let laptop = &account.laptop;
    fs_err::copy(relay_zip(account.lab)?, laptop.project().join("newer.zip"))?;
    laptop.program("python -c").arg("import zipfile; zipfile.ZipFile('newer.zip', 'a').writestr('new', '')").ok()?;
    let writes = account.strict.writes();
    account.kreach("up prod --yes --package newer.zip").run()?.exited(0)?.says("~ change the code")?;
    account.kreach("up prod --yes --package kreach.yaml").run()?.exited(2)?.says("kreach relay package")?;
    ensure!(account.strict.writes() == writes + 1);
    Ok(())
}

fn wakes(account: &Account<'_>) -> Result<()> {
    let id = account.create("DescribeInstances", "instanceId")?;
    account.aws(&format!("ec2 stop-instances --instance-ids {id}"))?.exited(0)?;
    account.kreach("check prod").run()?.exited(0)?.says(&format!("starting the bastion {id}")).map(drop)
}

fn policy_covers_every_call(account: &Account<'_>, route: &str) -> Result<()> {
    let policy = account.kreach(&format!("up prod --print policy --route {route}")).ok()?;
    // The first needs no permission, and the test made the second.
    let is_allowed = |action: &String| {
        ["sts:GetCallerIdentity", "ec2:StopInstances"].contains(&&**action) || policy.contains(&format!("{action:?}"))
    };
    let missing = account.cloud.account.calls().into_iter().find(|action| !is_allowed(action));
    ensure!(missing.is_none(), "the policy lacks {missing:?}");
    Ok(())
}

fn a_strangers_rule_holds_up_the_removal(account: &Account<'_>) -> Result<()> {
    let named = |name: &str| format!("DescribeSecurityGroups Filter.1.Name=group-name Filter.1.Value.1={name}");
    let plan = account.kreach("down prod --dry-run").ok()?;
    let name = plan.split("the security group ").nth(1).and_then(|rest| rest.split(' ').next()).context("no group")?;
    let ours = account.create(&named(name), "groupId")?;
    let theirs = account.create(&named("eks"), "groupId")?;
    let rule = format!("--group-id {theirs} --protocol tcp --port 5432 --source-group {ours}");
    account.aws(&format!("ec2 authorize-security-group-ingress {rule}"))?.exited(0)?;
    let mut down = account.kreach("down prod --yes").start()?;
    down.wait_for_output("a rule in another security group")?;
    down.signal(Signal::SIGTERM)?;
    down.wait()?.failed()?.says("run `kreach down` again")?;
    account.aws(&format!("ec2 revoke-security-group-ingress {rule}"))?.exited(0).map(drop)
}

/// `call` was printed while the way in existed, and with no options.
fn apply_the_module(account: &Account<'_>, route: &str, call: &str) -> Result<()> {
    let laptop = &account.laptop;
    let fresh = account.kreach(&format!("up prod --print terraform --route {route} {OPTIONS}")).ok()?;
    ensure!(fresh == call, "{fresh}\nis not\n{call}");
    let root = laptop.write("root/main.tf", call)?.with_file_name("");
    fs_err::copy(relay_zip(account.lab)?, root.join("relay.zip"))?;
    let script = format!(
        "cp -R {ROOT}/deploy/terraform/* . && terraform fmt -check -diff && terraform init && terraform apply -auto-approve"
    );
    laptop.shell(&script).current_dir(root).ok().map(drop)
}

fn options_override_what_is_worked_out(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let allow =
        json!({ "Effect": "Allow", "Action": "sts:AssumeRole", "Principal": { "Service": "lambda.amazonaws.com" } });
    let trust = json!({ "Version": "2012-10-17", "Statement": [allow] });
    let create = "aws iam create-role --role-name theirs --query Role.Arn --output text --assume-role-policy-document";
    let role = account.laptop.program(create).arg(trust.to_string()).ok()?;
    let role = role.trim();
    let before = account.inventory()?;
    let subnet = &account.subnets[1];
    let shared = format!("--role {role} --subnet {subnet}");

    account.up("lambda", &shared)?.ok()?;
    account.up("ssm", &format!("{shared} --instance-type t3.small --vpc-endpoints false --idle-minutes 0"))?.ok()?;
    let made = account.inventory()?;
    let function = &made["functions"][0];
    ensure!(function["Role"] == role && function["network"][0] == json!([subnet]), "{function}");
    let instance = &made["instances"][0];
    ensure!(instance["SubnetId"] == *subnet && instance["InstanceType"] == "t3.small", "{instance}");
    ensure!(instance["user data"].as_str().is_none_or(str::is_empty), "{instance}");
    ensure!(made["profiles"][0][1] == json!(["theirs"]) && made["roles"] == before["roles"], "{made}");
    ensure!(made["endpoints"] == json!([]), "{made}");
    account.kreach("down prod --yes").ok()?;
    account.holds(&before)
}

fn kills(lab: &Lab, route: &str) -> Result<()> {
    let account = Account::new(lab)?;
    let down = || account.kreach("down --eks prod --yes");
    let before = account.inventory()?;
    account.up(route, "")?.ok()?;
    let made = account.inventory()?;
    let writes = account.strict.writes();
    down().ok()?;

    // Each run is killed after its first write, so that every state on the way is one that a run starts from.
    let mut runs = 0;
    while account.kill_after(0, account.up(route, "")?)? {
        runs += 1;
    }
    ensure!(runs == writes, "{runs} runs made what takes {writes} writes");
    account.holds(&made)?;
    while account.kill_after(0, down())? {}
    account.holds(&before)?;

    for answered in 0..writes {
        ensure!(account.kill_after(answered, account.up(route, "")?)?);
        down().ok()?;
        account.holds(&before).with_context(|| format!("after write {}", answered + 1))?;
    }
    account.change_network(&json!({ "endpointPrivateAccess": false }));
    account.up(route, "")?.run()?.exited(2)?.says("has no private endpoint").map(drop)
}

/// Sessions are seen at the 100th and the 300th second.
fn the_bastion_powers_off_only_after_its_idle_time(lab: &Lab) -> Result<()> {
    let user_data = fs_err::read_to_string(format!("{ROOT}/deploy/terraform/ssm-bastion/stop-when-idle.sh"))?;
    let script = user_data.split("SCRIPT").nth(1).context("no script")?.trim_start_matches('\'');
    let stubs = r#"now=0; sleep() { now=$((now + $1)); }; pgrep() { [ $now = 100 ] || [ $now = 300 ]; }
        systemctl() { echo "$1 at $now"; }"#;
    let output = Laptop::new(lab)?.shell(&format!("{stubs}{}", script.replace("IDLE_MINUTES", "5"))).ok()?;
    ensure!(output == "poweroff at 600\n", "{output}");
    Ok(())
}
