//! Terraform's outputs, and the secret stores of AWS and Azure.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use base64::prelude::*;
use futures_util::future::BoxFuture;
use kreach_lab::aws::{Call, Cloud, Moto, REGION, Service};
use kreach_lab::azure::Azure;
use kreach_lab::harness::Test;
use kreach_lab::pulumi::{PROJECT_LAYOUT, Stack};
use kreach_lab::routes::token_source;
use kreach_lab::serve::Response;
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, Laptop, SshKey, Sshd, tests, wait_for};
use serde_json::json;

use super::pulumi::output;
use super::{fails, gives};
use crate::azure::configure;

pub(super) fn tests() -> Vec<Test> {
    tests![
        terraform_and_opentofu_outputs_are_read_from_a_file_or_a_folder,
        aws_stores_and_a_stack_in_s3_under_kms_are_read,
        a_whole_kubeconfig_can_come_from_key_vault,
        sources_are_read_once_and_side_by_side,
        a_reconnect_takes_a_rotated_key_and_outlasts_a_lost_output,
    ]
}

fn terraform_and_opentofu_outputs_are_read_from_a_file_or_a_folder(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let outputs = json!({ "output": {
        "word": { "value": "treasure", "sensitive": true },
        "bastion": { "value": { "port": 22 } },
    } });
    let from = |path, name| json!({ "terraform": path, "output": name });
    laptop.write("my infra/main.tf.json", outputs.to_string())?;
    laptop.program("terraform apply -auto-approve").current_dir(laptop.project().join("my infra")).ok()?;
    for path in ["my infra", "my infra/terraform.tfstate"] {
        let port = json!({ "terraform": path, "output": "bastion", "field": "port" });
        gives(&laptop, &[from(path, "word"), port], &["treasure", "22"])?;
        fails(&laptop, from(path, "key"), &["it has bastion, word", "run `terraform apply`"])?;
    }
    // As PowerShell saves `terraform state pull`.
    let state = format!("\u{feff}{}", laptop.read("my infra/terraform.tfstate")?.replace('\n', "\r\n"));
    laptop.write("pulled.json", state.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?;
    gives(&laptop, &[from("pulled.json", "word")], &["treasure"])?;

    let encryption = r#"terraform {
          encryption {
            key_provider "pbkdf2" "team" { passphrase = "open sesame, open sesame" }
            method "aes_gcm" "team" { keys = key_provider.pbkdf2.team }
            state { method = method.aes_gcm.team }
          }
        }"#;
    laptop.write("sealed/main.tf.json", outputs.to_string())?;
    laptop.write("sealed/encryption.tofu", encryption)?;
    laptop.program("tofu apply -auto-approve").current_dir(laptop.project().join("sealed")).ok()?;
    ensure!(!laptop.read("sealed/terraform.tfstate")?.contains("treasure"));
    gives(&laptop, &[from("sealed", "word"), from("sealed/terraform.tfstate", "word")], &["treasure", "treasure"])?;

    laptop
        .write("new/main.tf.json", json!({ "terraform": { "backend": { "local": { "path": "a" } } } }).to_string())?;
    fails(&laptop, from("new", "word"), &["it may need `terraform init`"])
}

/// When on, S3 as a caller without `s3:ListBucket` sees it: a missing object is forbidden.
struct Unlistable {
    moto: Arc<Moto>,
    on: AtomicBool,
}

impl Service for Unlistable {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            let response = self.moto.clone().answer(call).await?;
            let hidden = self.on.load(Ordering::Relaxed) && call.service == "s3" && response.status() == 404;
            Some(if hidden { call.error(403, "AccessDenied", "Access Denied") } else { response })
        })
    }
}

fn aws_stores_and_a_stack_in_s3_under_kms_are_read(lab: &Lab) -> Result<()> {
    let cloud = Cloud::start(lab)?;
    let laptop = Laptop::new(lab)?;
    let moto = Arc::new(Unlistable { moto: Moto::start(lab)?, on: AtomicBool::new(false) });
    cloud.serve(moto.clone());
    cloud.log_in(&laptop, &cloud.admin);
    let script = laptop.write("fill.py", include_str!("fill_aws.py"))?;
    let fill = |step: &str, input: String| {
        anyhow::Ok(laptop.program("python").arg(&script).arg(step).input(input).ok()?.trim().to_owned())
    };
    let wrap = |key: &[u8]| Ok(BASE64_STANDARD.decode(fill("wrap", BASE64_STANDARD.encode(key))?)?);
    let stack = Stack::with_cloud_key(&format!("awskms://alias/stack?region={REGION}&context_team=data"), wrap)?;
    let objects = json!({
        "our team/.pulumi/meta.yaml": PROJECT_LAYOUT,
        "our team/.pulumi/stacks/infra/prod.json": stack.secret("word", "treasure")?.checkpoint(),
    });
    let arn = fill("store", objects.to_string())?;

    let references = [
        json!({ "aws-secret": "prod/login", "field": "user" }),
        json!({ "aws-secret": "prod/login", "field": "port" }),
        json!({ "aws-secret": "prod/binary" }),
        json!({ "aws-parameter": "/prod/word" }),
        output("s3://state/our team", "word"),
    ];
    gives(&laptop, &references, &["ops", "22", "bytes", "secure", "treasure"])?;
    ensure!(cloud.account.count("secretsmanager:GetSecretValue") == 2, "{:?}", cloud.account.calls());
    fails(&laptop, json!({ "aws-secret": "prod/login", "field": "usr" }), &["it has: user, port"])?;
    fails(&laptop, json!({ "aws-parameter": "/other" }), &["ParameterNotFound", REGION])?;
    fails(&laptop, output("s3://state/other", "word"), &["does not exist"])?;
    moto.on.store(true, Ordering::Relaxed);
    gives(&laptop, &references[4..], &["treasure"])?;
    fails(&laptop, output("s3://state/other", "word"), &["allow s3:GetObject on s3://state/other/.pulumi/stacks"])?;
    cloud.account.deny("kms:Decrypt");
    fails(&laptop, references[4].clone(), &["allow kms:Decrypt on alias/stack"])?;

    laptop.unset_env("AWS_REGION");
    laptop.unset_env("AWS_DEFAULT_REGION");
    let parameter = json!({ "aws-parameter": "/prod/word", "region": REGION });
    gives(&laptop, &[json!({ "aws-secret": arn, "field": "user" }), parameter], &["ops", "secure"])
}

fn a_whole_kubeconfig_can_come_from_key_vault(lab: &Lab) -> Result<()> {
    let azure = Azure::start(lab)?;
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let sshd = Sshd::start(lab, lab.public_address())?;
    azure.log_in(&laptop);
    let kubeconfig =
        azure.vault.set_secret("kubeconfig", &cluster.kubeconfig(&json!({ "token": cluster.admin_token })));
    let mut hop = sshd.hop();
    // The portal's form turns line breaks into spaces.
    hop["ssh"]["key"] =
        json!({ "azure-secret": azure.vault.set_secret("key", &sshd.key.private()?.replace('\n', " ")) });
    configure(&laptop, &json!({ "kubeconfig": { "from": { "azure-secret": kubeconfig } }, "via": [hop] }))?;
    laptop.program("kreach run -- kubectl auth whoami").run()?.exited(0)?.says("admin")?;
    ensure!((azure.vault.reads(), azure.entra.tokens().len()) == (2, 1));
    fails(&laptop, json!({ "azure-secret": azure.vault.url() + "/secrets/other" }), &["SecretNotFound"])
}

fn sources_are_read_once_and_side_by_side(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let sshd = Sshd::start(lab, lab.public_address())?;
    // Each reading ends only once all three have begun.
    let terraform =
        "echo \"$PWD\" >> ../begun; until [ \"$(wc -l < ../begun)\" -ge 3 ]; do sleep 0.1; done; cat outputs";
    laptop.script("terraform", terraform)?;
    let from = |folder: &str, value: String| {
        laptop
            .write(format!("{folder}/outputs"), json!({ "it": { "value": value, "sensitive": true } }).to_string())?;
        anyhow::Ok(json!({ "terraform": folder, "output": "it" }))
    };
    let mut hop = sshd.hop();
    hop["ssh"]["key"] = from("keys", sshd.key.private()?)?;
    let entry = json!({
        "kubeconfig": { "from": from("cluster", cluster.kubeconfig(&json!({ "token": cluster.admin_token })))? },
        "via": [hop],
        "env": { "TEAM": from("team", "data".into())? },
    });
    laptop.write("kreach.yaml", json!({ "clusters": { "one": entry, "two": entry } }).to_string())?;
    ensure!(laptop.program("kreach run one,two -- printenv TEAM").ok()? == "data\n");
    ensure!(laptop.read("begun")?.lines().count() == 3, "{}", laptop.read("begun")?);
    Ok(())
}

fn a_reconnect_takes_a_rotated_key_and_outlasts_a_lost_output(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let sshd = Sshd::start(lab, lab.public_address())?;
    token_source(&laptop, &cluster)?;
    let store = |key: Option<&SshKey>| {
        let mut state = json!({ "version": 4, "outputs": {} });
        if let Some(key) = key {
            state["outputs"]["key"] = json!({ "value": key.private()?, "sensitive": true });
        }
        laptop.write("terraform.tfstate", state.to_string())
    };
    let mut hop = sshd.hop();
    hop["ssh"]["key"] = json!({ "terraform": "terraform.tfstate", "output": "key" });
    configure(&laptop, &json!({ "via": [hop] }))?;
    store(Some(&sshd.key))?;
    let mut proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let reconnect = |proxy: &RunningProxy| {
        let mut open = proxy.api(&cluster)?;
        open.ping()?;
        sshd.restart(lab)?;
        open.ending();
        std::thread::sleep(std::time::Duration::from_secs(1));
        proxy.api(&cluster)?.ping()
    };

    let rotated = SshKey::generate(lab, "ecdsa", "")?;
    sshd.authorize(&[&sshd.key.public, &rotated.public])?;
    store(Some(&rotated))?;
    wait_for("the new key to be used", || {
        reconnect(&proxy).map(|()| sshd.log().contains("ssh2: ECDSA").then_some(()))
    })?;
    store(None)?;
    wait_for("the output to be missed", || {
        reconnect(&proxy)?;
        Ok(proxy
            .process
            .outcome()?
            .contains("has no output `key`; it has none; going on with its earlier")
            .then_some(()))
    })
}
