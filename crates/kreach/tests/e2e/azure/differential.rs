//! Given the same variables, kreach logs in to Entra as Terraform's azurerm back end and Microsoft's SDK do.
//!
//! That back end shares its variables and its login library with the azurerm provider.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use kreach_input::Text;
use kreach_lab::azure::{Azure, CLIENT, Pipelines, SUBSCRIPTION, TENANT};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Laptop, Outcome, Program, tests};
use serde::Deserialize;
use serde_json::json;

use super::configure;

const PASSWORD: &str = " pässword ";
const BACKEND: &str = r#"terraform {
  backend "azurerm" {
    resource_group_name  = "data"
    storage_account_name = "state"
    container_name       = "state"
    key                  = "prod"
  }
}"#;

pub(super) fn tests() -> Vec<Test> {
    tests![arm_variables_log_in_as_in_terraform, azure_variables_log_in_as_in_microsofts_sdk]
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Case {
    /// Added to the application's two ids. A value may be one of [`World::placeholders`].
    env: BTreeMap<String, String>,
    /// What Entra was shown, or `az`, or `nothing`.
    logs_in_with: String,
    /// What kreach says.
    says: Option<String>,
    /// For one of the manual's differences: what the other program logs in with.
    theirs: Option<String>,
}

fn arm_variables_log_in_as_in_terraform(lab: &Lab) -> Result<()> {
    let world = World::start(lab, "ARM")?;
    world.laptop.write("main.tf", BACKEND)?;
    world.compare(include_str!("logins/terraform.yaml"), || world.laptop.program("terraform init -input=false"))
}

fn azure_variables_log_in_as_in_microsofts_sdk(lab: &Lab) -> Result<()> {
    let world = World::start(lab, "AZURE")?;
    let script = include_str!("logins/default_credential.py");
    let sdk = || world.laptop.program("python -c").arg(script).arg(world.azure.login_url());
    world.compare(include_str!("logins/sdk.yaml"), sdk)
}

struct World {
    azure: Azure,
    laptop: Laptop,
}

impl World {
    fn start(lab: &Lab, prefix: &str) -> Result<Self> {
        let azure = Azure::start(lab)?;
        let laptop = Laptop::new(lab)?;
        azure.introduce(&laptop);
        laptop.set_env("ARM_METADATA_HOSTNAME", azure.metadata_host());
        laptop.set_env("ARM_SUBSCRIPTION_ID", SUBSCRIPTION);
        laptop.set_env(&format!("{prefix}_TENANT_ID"), TENANT);
        laptop.set_env(&format!("{prefix}_CLIENT_ID"), CLIENT);
        // Set throughout, so that managed identity could only ever lead to the stand-in.
        laptop.set_env("AZURE_POD_IDENTITY_AUTHORITY_HOST", azure.login_url());
        laptop.set_env("ARM_MSI_ENDPOINT", azure.login_url() + "/metadata/identity/oauth2/token");
        laptop.script("az", "touch ~/az-was-run; echo \"Please run 'az login'\" >&2; exit 1")?;
        configure(&laptop, &json!({ "aks": { "resource-group": "data", "name": "analytics" } }))?;
        for (name, content) in
            [("token", &*azure.entra.federated_token), ("secret", &azure.entra.secret), ("client", CLIENT)]
        {
            laptop.write(name, format!("{content}\n"))?;
        }
        let world = Self { azure, laptop };
        world.write_certificates()?;
        Ok(world)
    }

    /// The application's certificate, in each form that OpenSSL gives it.
    fn write_certificates(&self) -> Result<()> {
        let Self { azure, laptop } = self;
        laptop.write("plain.pem", azure.entra.new_certificate()?)?;
        let openssl = |line: &str, password: &str| {
            laptop.program(&format!("openssl {line} -in plain.pem -passout")).arg(format!("pass:{password}")).ok()
        };
        openssl("pkcs12 -export -out aes.pfx", PASSWORD)?;
        openssl("pkcs12 -export -out rc2.pfx -legacy", PASSWORD)?;
        openssl("pkcs12 -export -out des.pfx -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1", "")?;
        openssl("pkcs12 -export -out open.pfx -keypbe NONE -certpbe NONE", "")?;
        let certificate = laptop.program("openssl x509 -in plain.pem").ok()?;
        laptop.write("encrypted.pem", certificate + &openssl("pkcs8 -topk8", PASSWORD)?).map(drop)
    }

    fn placeholders(&self) -> Result<BTreeMap<&str, String>> {
        let entra = &self.azure.entra;
        let url = self.azure.login_url();
        Ok(BTreeMap::from([
            ("<tenant>", TENANT.to_owned()),
            ("<client>", CLIENT.to_owned()),
            ("<secret>", entra.secret.clone()),
            ("<password>", PASSWORD.to_owned()),
            ("<aes.pfx>", BASE64_STANDARD.encode(std::fs::read(self.laptop.project().join("aes.pfx"))?)),
            ("<token>", entra.federated_token.clone()),
            ("<request token>", entra.pipelines.request_token.clone()),
            ("<github>", format!("{url}{}", Pipelines::GITHUB_PATH)),
            ("<pipelines>", format!("{url}{}", Pipelines::AZURE_PATH)),
            ("<connection>", Pipelines::SERVICE_CONNECTION.to_owned()),
        ]))
    }

    fn compare(&self, cases: &str, reference: impl Fn() -> Program) -> Result<()> {
        let cases: BTreeMap<String, Case> =
            Text::from_bytes("the cases", cases.as_bytes())?.yaml()?.context("no cases")?;
        let failure = |(name, case)| Some(format!("{name}: {:#}", self.compare_one(case, reference()).err()?));
        let failures: Vec<_> = cases.iter().filter_map(failure).collect();
        ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
        Ok(())
    }

    fn compare_one(&self, case: &Case, reference: Program) -> Result<()> {
        let (theirs, outcome) = self.login_of(reference, case)?;
        let expected = case.theirs.as_ref().unwrap_or(&case.logs_in_with);
        ensure!(theirs == *expected, "logged in with {theirs}: {outcome}");
        let (ours, outcome) = self.login_of(self.laptop.program("kreach token analytics"), case)?;
        ensure!(ours == case.logs_in_with, "logged in with {ours}: {outcome}");
        let outcome = outcome.says(case.says.as_deref().unwrap_or_default())?;
        let entra = &self.azure.entra;
        let secrets = [&entra.secret, &entra.federated_token, &entra.pipelines.request_token, PASSWORD.trim()];
        secrets.into_iter().try_fold(outcome, Outcome::never_says).map(drop)
    }

    /// What follows the login fails, since the cloud holds neither a cluster nor a state.
    fn login_of(&self, program: Program, case: &Case) -> Result<(String, Outcome)> {
        let placeholders = self.placeholders()?;
        let fill = |value| placeholders.get(String::as_str(value)).unwrap_or(value);
        let outcome = case.env.iter().fold(program, |program, (name, value)| program.env(name, fill(value))).run()?;
        let ran_az = std::fs::remove_file(self.laptop.home().join("az-was-run")).is_ok();
        let mut logins = self.azure.entra.take_logins();
        logins.dedup();
        logins.extend(ran_az.then(|| "az".to_owned()));
        let logins = if logins.is_empty() { "nothing".to_owned() } else { logins.join(", ") };
        Ok((logins.replace(CLIENT, "<client>"), outcome))
    }
}
