//! `kreach audit`, on a fleet with each kind of exposure and each way of not being readable.

mod fleet;

use anyhow::{Result, ensure};
use fleet::{DENIED, Fleet, HIDDEN, LOSSY, SUSPENDED};
use kreach_lab::aws::{ACCOUNT, REGION};
use kreach_lab::azure::SUBSCRIPTION;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Laptop, Program, items, lock, tests};
use serde_json::{Value, json};

pub(crate) fn tests() -> Vec<Test> {
    tests![
        a_fleet_is_reported_exactly,
        what_was_not_read_is_never_clean,
        every_profile_is_read_and_each_account_once,
        accepted_findings_need_a_reason_and_show_in_sarif,
        fixes_are_valid_allowlists_and_never_replace_a_file,
        the_aws_cli_works_against_the_organization,
        a_secret_in_place_of_its_path_is_not_reported,
    ]
}

fn report(program: Program, status: i32) -> Result<Value> {
    Ok(serde_json::from_str(&program.run()?.exited(status)?.stdout)?)
}

fn words<'a>(list: impl Iterator<Item = &'a Value>, key: &str) -> String {
    list.filter_map(|item| item[key].as_str()).collect::<Vec<_>>().join(" ")
}

fn scopes(report: &Value, state: &str) -> String {
    words(items(&report["scopes"]).filter(|scope| scope["state"] == state), "name")
}

fn a_fleet_is_reported_exactly(lab: &Lab) -> Result<()> {
    let fleet = Fleet::new(lab)?;
    let report = report(fleet.audit("--organization auditor --json"), 3)?;
    let summary = |it: &Value| {
        format!(
            "{}: {} / {}",
            words([it].into_iter(), "name"),
            words(items(&it["doors"]), "door"),
            words(items(&it["findings"]), "rule")
        )
    };
    let found: Vec<_> = items(&report["clusters"]).map(summary).collect();
    let expected = [
        "throttled: public-endpoint / open-endpoint",
        "halves: public-endpoint / open-endpoint",
        "ipv6: public-endpoint / open-endpoint",
        "office: public-endpoint private-endpoint / ",
        "private: private-endpoint / ",
        "wide: public-endpoint / wide-range",
        "aks-office: public-endpoint / ",
        "aks-open: public-endpoint / open-endpoint",
        "aks-private: private-endpoint run-command / run-command",
        "gke-cloud: public-endpoint google-cloud / google-cloud",
        "gke-dns: dns-endpoint / dns-endpoint",
        "gke-fleet: private-endpoint connect-gateway / connect-gateway",
        "gke-office: public-endpoint / ",
        "gke-open: public-endpoint / open-endpoint",
        "gke-partial: public-endpoint / open-endpoint",
    ];
    ensure!(found == expected, "{found:#?}");
    ensure!(report["clusters"][0]["logins"] == json!(["access entries"]));
    let unknown = format!("{DENIED}/us-east-2 {LOSSY}/{REGION} {HIDDEN} denied off-elsewhere partial");
    ensure!(scopes(&report, "unknown") == unknown && scopes(&report, "skipped") == SUSPENDED, "{:#}", report["scopes"]);
    ensure!(scopes(&report, "read").ends_with(&format!("{SUBSCRIPTION} acme off")));

    let table = fleet.audit("--organization auditor").run()?.exited(3)?;
    table
        .says(&format!("{DENIED} (in part)"))?
        .says("update gke-dns --location europe-west1 --project acme")?
        .says("service control policy")?
        .says("15 clusters, 11 findings, 0 accepted, 6 unknown scopes.")?;
    let is_read = |call: &String| [":List", ":Describe", ":Get", ":AssumeRole"].iter().any(|verb| call.contains(verb));
    ensure!(fleet.aws.account.calls().iter().all(is_read));
    ensure!(fleet.google.gke.updates() + fleet.azure.arm.clusters(|clusters| clusters.writes) == 0);
    Ok(())
}

fn what_was_not_read_is_never_clean(lab: &Lab) -> Result<()> {
    let stranger = Laptop::new(lab)?;
    stranger.script("az", "echo \"ERROR: Please run 'az login' to setup account.\" >&2; exit 1")?;
    let nothing = report(stranger.program("kreach audit --json"), 1)?;
    ensure!(scopes(&nothing, "skipped") == "* * *", "{nothing}");
    ensure!(scopes(&report(stranger.program("kreach audit --json --cloud google"), 1)?, "unknown") == "*");
    stranger.script("az", "echo 'ERROR: AADSTS700082: The refresh token has expired.' >&2; exit 1")?;
    stranger.program("kreach audit").run()?.exited(1)?.says("unknown: azure")?.says("expired")?;

    let fleet = Fleet::new(lab)?;
    fleet.audit("--project off").run()?.exited(0)?.says("skipped: aws: it was not asked for")?;
    fleet.audit("--cloud aws --region us-east-2").run()?.exited(0)?;
    for line in ["--project off,denied", "--project typo", "--profile typo", "--cloud aws --region eu-wets-1"] {
        fleet.audit(line).run()?.exited(1)?.says("unknown: ")?;
    }
    fleet
        .audit("--cloud aws --region us-east-2")
        .env("AWS_CONFIG_FILE", "gone")
        .run()?
        .exited(1)?
        .says("AWS_CONFIG_FILE")?;
    fleet.audit("--cloud aws --region eu-wets-1").run()?.says("turned on")?;
    fleet.audit("--cloud google --region europe-west1").run()?.exited(2)?.says("AWS")?;
    fleet.audit("--project").arg("").run()?.exited(2)?;
    fleet.aws.account.deny("eks:DescribeCluster");
    fleet.audit("--cloud aws").run()?.exited(1)?.says("eks:DescribeCluster")?;
    fleet.aws.account.deny("organizations:ListAccounts");
    fleet
        .audit("--cloud aws --region us-east-2 --organization auditor")
        .run()?
        .exited(1)?
        .says("ListAccounts")
        .map(drop)
}

fn every_profile_is_read_and_each_account_once(lab: &Lab) -> Result<()> {
    let fleet = Fleet::new(lab)?;
    let role = |name, account| {
        format!("[profile {name}]\nrole_arn = arn:aws:iam::{account}:role/r\ncredential_source = Environment\n")
    };
    let stale = "[profile stale]\naws_access_key_id = AKIASTALE\naws_secret_access_key = hunter2\n";
    let config = [&role("own", ACCOUNT), &role("other", DENIED), stale, "[default]\nregion = eu-west-1\n"].concat();
    fleet.laptop.write(fleet.laptop.home().join(".aws/config"), config)?;
    let report = report(fleet.audit("--cloud aws --json"), 3)?;
    ensure!(
        scopes(&report, "read") == format!("{DENIED}/{REGION} {ACCOUNT}/{REGION} {ACCOUNT}/us-east-2"),
        "{report:#}"
    );
    ensure!(
        scopes(&report, "unknown") == format!("{DENIED}/us-east-2 profile stale")
            && items(&report["clusters"]).count() == 5
    );
    ensure!(!report.to_string().contains("hunter2"));
    Ok(())
}

fn accepted_findings_need_a_reason_and_show_in_sarif(lab: &Lab) -> Result<()> {
    let fleet = Fleet::new(lab)?;
    let audit = |entries: &str, options: &str| {
        let file = format!("\u{feff}version: 1\r\naccepted:\r\n{entries}");
        anyhow::Ok(
            fleet
                .audit(&format!("--subscription {SUBSCRIPTION} {options} --accept"))
                .arg(fleet.laptop.write("accepted.yaml", file)?),
        )
    };
    let commands = "- { cluster: '*', finding: run-command, reason: break glass }\r\n";
    let demo = |rest: &str| {
        format!("{commands}- {{ cluster: '*/MANAGEDCLUSTERS/aks-open', finding: open-endpoint, {rest} }}\r\n")
    };
    audit(commands, "")?.run()?.exited(3)?.says("break glass")?;
    audit(&demo("reason: a demo"), "--fix fixes")?
        .run()?
        .exited(0)?
        .says("0 findings, 2 accepted")?
        .says("none was written")?;
    audit(&demo("reason: a demo, until: 2020-01-31"), "")?.run()?.exited(3)?.says("accepted only until 2020-01-31")?;
    audit(&demo("reason: a demo, until: "), "")?.run()?.exited(2)?;
    audit(&demo("reason: ' '"), "")?.run()?.exited(2)?.says("accepted.yaml:4")?;
    audit(&demo("raeson: a demo"), "")?.run()?.exited(2)?.says("did you mean `reason`")?;
    audit(&demo("reason: a demo").replace("aks-open", "aks-opne"), "")?.run()?.exited(3)?.says("matches no finding")?;

    let run = &report(audit(commands, "--sarif --project denied")?, 3)?["runs"][0];
    ensure!(words(items(&run["results"]), "ruleId") == "open-endpoint run-command unknown-scope", "{run:#}");
    ensure!(
        run["results"][0]["suppressions"] == json!([])
            && run["results"][1]["suppressions"][0]["justification"] == "break glass"
    );
    ensure!(run["invocations"][0]["executionSuccessful"] == false);
    let rules = words(items(&run["tool"]["driver"]["rules"]), "id");
    ensure!(words(items(&run["results"]), "ruleId").split(' ').all(|rule| rules.contains(rule)));
    Ok(())
}

fn fixes_are_valid_allowlists_and_never_replace_a_file(lab: &Lab) -> Result<()> {
    let fleet = Fleet::new(lab)?;
    lock(&fleet.organization.members).values_mut().for_each(|member| member.loses_pages = false);
    let fix = || fleet.audit("--organization auditor --fix fixes").run()?.exited(3);
    fix()?;
    let mut files: Vec<_> = fs_err::read_dir(fleet.laptop.project().join("fixes"))?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<_>>()?;
    files.sort();
    ensure!(files.len() == 9, "{files:#?}");
    fleet.laptop.program("kreach validate fixes").ok()?;
    let named =
        |part: &str| files.iter().find(|file| file.to_string_lossy().contains(part)).cloned().unwrap_or_default();
    let spec = |part| anyhow::Ok(serde_saphyr::from_str::<Value>(&fleet.laptop.read(named(part))?)?["spec"].take());
    ensure!(
        spec("halves")?["from"]
            == json!([{ "ownNAT": {} }, { "cidr": "81.2.69.0/24", "description": "listed before" }])
    );
    ensure!(spec("throttled")?["target"]["eks"]["roleARN"] == "arn:aws:iam::000000000001:role/auditor");

    lock(&fleet.google.compute.0).routers.insert("out".into(), ("main".into(), vec!["34.0.0.1".into()]));
    let reviewed = format!("{}# reviewed\n", fleet.laptop.read(named("gke-open"))?);
    fleet.laptop.write(named("gke-open"), &reviewed)?;
    fix()?.says("as it is")?;
    ensure!(fleet.laptop.read(named("gke-open"))? == reviewed && fleet.google.gke.updates() == 0);
    let apply = |caller| {
        fleet.laptop.program("kreach allowlist apply --yes --caller").arg(caller).arg("-f").arg(named("gke-open")).run()
    };
    apply("81.2.69.142")?.exited(1)?.says("cuts off the caller")?;
    apply("34.0.0.1")?.exited(0)?;
    fleet.audit("--project acme").run()?.never_says("finding: open-endpoint").map(drop)
}

fn the_aws_cli_works_against_the_organization(lab: &Lab) -> Result<()> {
    let Fleet { laptop, .. } = &Fleet::new(lab)?;
    // With an endpoint of its own, the CLI does not choose the service's one region by itself.
    laptop
        .program("aws organizations list-accounts --region us-east-1")
        .run()?
        .exited(0)?
        .says(SUSPENDED)?
        .says(ACCOUNT)?;
    laptop.program("aws ec2 describe-regions").run()?.exited(0)?.says("us-east-2")?;
    laptop.program("aws eks list-clusters").run()?.exited(0)?.says("halves")?.says("wide")?;
    laptop.program("aws eks describe-cluster --name halves").run()?.exited(0)?.says("128.0.0.0/1").map(drop)
}

fn a_secret_in_place_of_its_path_is_not_reported(lab: &Lab) -> Result<()> {
    let fleet = Fleet::new(lab)?;
    for name in ["AZURE_TENANT_ID", "AZURE_CLIENT_ID"] {
        fleet.laptop.set_env(name, "a");
    }
    fleet.laptop.set_env("AWS_ROLE_ARN", format!("arn:aws:iam::{ACCOUNT}:role/ci"));
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        fleet.laptop.unset_env(name);
    }
    for (cloud, variable) in [
        ("google", "GOOGLE_CREDENTIALS"),
        ("google", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("azure", "AZURE_FEDERATED_TOKEN_FILE"),
        ("azure", "AZURE_CLIENT_CERTIFICATE_PATH"),
        ("aws", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    ] {
        for secret in ["eyJhunter2".to_owned(), "hunter2/".repeat(99), "-----BEGIN\nhunter2".to_owned()] {
            let audit = fleet.audit("--sarif --cloud").arg(cloud).env(variable, secret);
            audit.run()?.exited(1)?.says("where its path belongs")?.never_says("hunter2")?;
        }
    }
    Ok(())
}
