//! The AWS CLI and kreach, given the same files and variables, log in as the same principal or both refuse.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use kreach_input::Text;
use kreach_lab::aws::{ACCOUNT, Cloud, Keys, eks};
use kreach_lab::harness::Test;
use kreach_lab::serve::{self, Server};
use kreach_lab::{Lab, Laptop, Outcome, configure};
use serde::Deserialize;
use serde_json::{Value, json};

const SUITES: [(&str, &str); 4] = [
    ("files", include_str!("logins/files.yaml")),
    ("order", include_str!("logins/order.yaml")),
    ("roles", include_str!("logins/roles.yaml")),
    ("sso", include_str!("logins/sso.yaml")),
];
const USERS: [&str; 3] = ["one", "two", "three"];

pub(super) fn tests() -> Vec<Test> {
    let test =
        |(name, cases)| Test::new(format!("{}::{name}_as_in_the_aws_cli", module_path!()), move |lab| run(lab, cases));
    SUITES.map(test).into()
}

/// Any text in it may hold the placeholders of [`World::placeholders`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Case {
    config: Option<String>,
    credentials: Option<String>,
    /// Relative to the home folder, where both programs run.
    #[serde(default)]
    files: BTreeMap<String, String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// By the name of its session, or by its start URL: what differs from a current login.
    #[serde(default)]
    sso_logins: BTreeMap<String, BTreeMap<String, String>>,
    /// `--profile` for the AWS CLI, and `profile` in kreach.yaml.
    profile: Option<String>,
    /// The end of the caller's ARN, without the time that a default session name ends in.
    logs_in_as: Option<String>,
    /// What kreach says when both refuse.
    refused: Option<String>,
    /// One of the manual's differences: kreach logs in where the AWS CLI does not.
    #[serde(default)]
    cli_refuses: bool,
}

fn run(lab: &Lab, cases: &str) -> Result<()> {
    let cases: BTreeMap<String, Case> = Text::from_bytes("the cases", cases.as_bytes())?.yaml()?.context("no cases")?;
    let world = World::start(lab)?;
    let failure = |(name, case)| Some(format!("{name}: {:#}", world.compare(case).err()?));
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

struct World<'a> {
    lab: &'a Lab,
    cloud: Cloud,
    users: [Keys; 3],
    temporary: Keys,
}

impl<'a> World<'a> {
    fn start(lab: &'a Lab) -> Result<Self> {
        let cloud = Cloud::start(lab)?;
        let issue = |name, lifetime| cloud.account.issue_keys(&format!("arn:aws:iam::{ACCOUNT}:user/{name}"), lifetime);
        let users = USERS.map(|name| issue(name, None));
        let temporary = issue("temporary", Some(Duration::from_secs(3600)));
        cloud.account.require_for_role("partner", &[("ExternalId", "a=b"), ("DurationSeconds", "1800")]);
        cloud.account.require_for_role("closed", &[("ExternalId", "unknown")]);
        Ok(Self { lab, cloud, users, temporary })
    }

    /// `<one>` is that user's two lines in a profile, and `<one.json>` what a `credential_process` prints.
    fn placeholders(&self, container: &Server) -> Vec<(String, String)> {
        let mut all = vec![
            ("<role>".to_owned(), format!("arn:aws:iam::{ACCOUNT}:role")),
            ("<account>".to_owned(), ACCOUNT.to_owned()),
            ("<endpoint>".to_owned(), self.cloud.url()),
            ("<address>".to_owned(), self.lab.public_address().to_string()),
            ("<container>".to_owned(), format!("http://{}/credentials", container.address)),
            ("<temporary.token>".to_owned(), self.temporary.token.clone().unwrap_or_default()),
        ];
        for (name, Keys { id, secret, .. }) in
            USERS.into_iter().zip(&self.users).chain([("temporary", &self.temporary)])
        {
            let printed = json!({ "Version": 1, "AccessKeyId": id, "SecretAccessKey": secret });
            all.extend([
                (format!("<{name}>"), format!("aws_access_key_id = {id}\naws_secret_access_key = {secret}")),
                (format!("<{name}.id>"), id.clone()),
                (format!("<{name}.secret>"), secret.clone()),
                (format!("<{name}.json>"), printed.to_string()),
            ]);
        }
        all
    }

    /// A container's agent on the laptop's own loopback, which hands out the temporary keys.
    fn container(&self, laptop: &Laptop) -> Result<Server> {
        let Keys { id, secret, token, expires, .. } = &self.temporary;
        let keys = json!({ "AccessKeyId": id, "SecretAccessKey": secret, "Token": token, "Expiration": expires });
        let answer = move |_| std::future::ready(serve::json(200, &keys));
        laptop.enter(|| Server::http(self.lab, Ipv4Addr::LOCALHOST, None, answer))
    }

    fn set_up(&self, case: &Case, laptop: &Laptop, container: &Server) -> Result<()> {
        let placeholders = self.placeholders(container);
        let fill =
            |text: &str| placeholders.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value));
        let shared = [(".aws/config", &case.config), (".aws/credentials", &case.credentials)];
        let shared = shared.into_iter().filter_map(|(path, text)| Some((path, text.as_ref()?)));
        for (path, text) in shared.chain(case.files.iter().map(|(path, text)| (path.as_str(), text))) {
            laptop.write(laptop.home().join(path), fill(text))?;
        }
        for (name, changes) in &case.sso_logins {
            let mut login = json!({ "accessToken": "valid-login", "expiresAt": "2100-01-01T00:00:00Z" });
            changes.iter().for_each(|(key, value)| login[key] = value.as_str().into());
            let file = hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, name.as_bytes()));
            laptop.write(laptop.home().join(format!(".aws/sso/cache/{file}.json")), login.to_string())?;
        }
        self.cloud.log_in(laptop, &self.cloud.admin);
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].iter().for_each(|name| laptop.unset_env(name));
        case.env.iter().for_each(|(name, value)| laptop.set_env(name, fill(value)));
        let mut eks = json!({ "name": "prod" });
        case.profile.iter().for_each(|profile| eks["profile"] = profile.as_str().into());
        configure(laptop, json!({ "eks": eks }), &json!({}))
    }

    fn compare(&self, case: &Case) -> Result<()> {
        let laptop = Laptop::new(self.lab)?;
        let container = self.container(&laptop)?;

        self.set_up(case, &laptop, &container)?;
        let cli = laptop.program("aws sts get-caller-identity --query Arn --output text").current_dir(laptop.home());
        let cli = cli.args(case.profile.iter().map(|profile| format!("--profile={profile}"))).run()?;
        let theirs = (cli.status == Some(0)).then(|| principal(&cli.stdout));
        ensure!(theirs == case.logs_in_as.as_deref().filter(|_| !case.cli_refuses), "{cli}");

        // Again, since the AWS CLI may have renewed a login.
        self.set_up(case, &laptop, &container)?;
        let kreach = laptop.program("kreach token prod --config").arg(laptop.project().join("kreach.yaml"));
        let kreach = kreach.current_dir(laptop.home()).run()?;
        let ours = signer(&self.cloud, "prod", &kreach);
        ensure!(ours.as_deref().map(principal) == case.logs_in_as.as_deref(), "as {ours:?}: {kreach}");
        match (&case.logs_in_as, &case.refused) {
            (Some(_), None) => Ok(()),
            (None, Some(message)) => kreach.failed()?.says(message)?.never_says("secret/").map(drop),
            _ => anyhow::bail!("a case has either `logs-in-as` or `refused`"),
        }
    }
}

/// The ARN of whoever signed the token in an ExecCredential, if it is good for `cluster`.
pub(super) fn signer(cloud: &Cloud, cluster: &str, printed: &Outcome) -> Option<String> {
    let credential: Value = serde_json::from_str(&printed.stdout).ok()?;
    Some(eks::signer(cloud, cluster, credential["status"]["token"].as_str()?)?.arn)
}

fn principal(arn: &str) -> &str {
    arn.trim().rsplit(':').next().unwrap_or_default().trim_end_matches(|letter: char| letter.is_ascii_digit())
}
