//! Terraform's outputs, and the secret stores of AWS and Azure.

use anyhow::{Result, ensure};
use base64::prelude::*;
use kreach_lab::aws::{Cloud, Moto, REGION};
use kreach_lab::azure::Azure;
use kreach_lab::harness::Test;
use kreach_lab::pulumi::{PROJECT_LAYOUT, Stack};
use kreach_lab::{Lab, Laptop, Sshd, tests};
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

fn aws_stores_and_a_stack_in_s3_under_kms_are_read(lab: &Lab) -> Result<()> {
    let (cloud, laptop) = (Cloud::start(lab)?, Laptop::new(lab)?);
    cloud.serve(Moto::start(lab)?);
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
    cloud.account.deny("kms:Decrypt");
    fails(&laptop, references[4].clone(), &["allow kms:Decrypt on alias/stack"])?;

    laptop.unset_env("AWS_REGION");
    laptop.unset_env("AWS_DEFAULT_REGION");
    let parameter = json!({ "aws-parameter": "/prod/word", "region": REGION });
    gives(&laptop, &[json!({ "aws-secret": arn, "field": "user" }), parameter], &["ops", "secure"])
}

fn a_whole_kubeconfig_can_come_from_key_vault(lab: &Lab) -> Result<()> {
    let (azure, laptop, cluster) = (Azure::start(lab)?, Laptop::new(lab)?, lab.cluster()?);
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
    let (laptop, cluster, sshd) = (Laptop::new(lab)?, lab.cluster()?, Sshd::start(lab, lab.public_address())?);
    // Each reading ends only once all three have begun.
    let terraform =
        "echo \"$PWD\" >> ../begun; until [ \"$(wc -l < ../begun)\" -ge 3 ]; do sleep 0.1; done; cat outputs";
    std::fs::remove_file(laptop.bin().join("terraform"))?;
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
