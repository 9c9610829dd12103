//! Pulumi stacks, in each back end and under each secrets provider.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use base64::prelude::*;
use kreach_lab::azure::Azure;
use kreach_lab::harness::Test;
use kreach_lab::pulumi::{PROJECT_LAYOUT, PulumiCloud, Stack};
use kreach_lab::{Lab, Laptop, Terminal, tests};
use serde_json::{Value, json};

use super::{fails, gives, printing};

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_folder_is_read_in_both_layouts_and_every_compression,
        the_back_end_and_project_default_as_pulumis_do,
        a_passphrase_is_needed_only_for_secrets_and_a_wrong_one_says_so,
        blob_storage_and_key_vault_are_read_with_each_kind_of_access,
        pulumi_cloud_exports_once_and_decrypts_only_what_is_wanted,
        the_cli_reads_what_kreach_cannot,
    ]
}

pub(super) fn output(backend: &str, name: &str) -> Value {
    json!({ "pulumi": "organization/infra/prod", "backend": backend, "output": name })
}

/// Keeps a stack in `folder`, below the project.
pub(super) fn keep(laptop: &Laptop, folder: &str, stack: &Stack) -> Result<()> {
    laptop.write(format!("{folder}/.pulumi/meta.yaml"), PROJECT_LAYOUT)?;
    laptop.write(format!("{folder}/.pulumi/stacks/infra/prod.json"), stack.checkpoint()).map(drop)
}

/// A stack with one plain output, and a key that kreach cannot unwrap.
fn saying(name: &str) -> Result<Stack> {
    Ok(Stack::with_cloud_key("hashivault://stack", |key| Ok(key.into()))?.output("name", name))
}

fn a_folder_is_read_in_both_layouts_and_every_compression(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let name = [output("file://my state", "name")];
    laptop.write("my state/.pulumi/stacks/prod.json", saying("legacy")?.checkpoint())?;
    gives(&laptop, &name, &["legacy"])?;
    keep(&laptop, "my state", &saying("plain")?)?;
    gives(&laptop, &name, &["plain"])?;
    for (later, program, suffix) in [(1, "gzip", "gz"), (2, "zstd", "zst")] {
        let path = laptop.write(format!("my state/.pulumi/stacks/infra/prod.json.{suffix}"), "")?;
        let source = laptop.write(program, saying(program)?.checkpoint())?;
        laptop.program(program).arg(source).ok()?;
        std::fs::rename(laptop.project().join(format!("{program}.{suffix}")), &path)?;
        std::fs::File::open(path)?.set_modified(SystemTime::now() + Duration::from_secs(later))?;
        gives(&laptop, &name, &[program])?;
    }

    let listing = || laptop.shell("find 'my state' -printf '%p %s %T@\\n'").ok();
    let before = listing()?;
    fails(&laptop, output("file://my state", "nam"), &["it has name", "did you mean `name`", "run `pulumi up`"])?;
    let stack = |stack| json!({ "pulumi": stack, "backend": "file://my state", "output": "name" });
    fails(&laptop, stack("organization/infra/new"), &["the stack organization/infra/new does not exist"])?;
    fails(&laptop, stack("infra/prod"), &["the name is organization/infra/prod"])?;
    fails(&laptop, stack("prod"), &["names no project"])?;
    ensure!(listing()? == before, "reading changed the back end");
    Ok(())
}

fn the_back_end_and_project_default_as_pulumis_do(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let short = [json!({ "pulumi": "prod", "output": "name" })];
    for (folder, name) in [("../home", "login"), ("of-project", "project"), ("of-variable", "variable")] {
        keep(&laptop, folder, &saying(name)?)?;
    }
    laptop.write("Pulumi.yaml", "name: infra\nruntime: go\n")?;
    laptop.write(laptop.home().join(".pulumi/credentials.json"), r#"{"current": "file://~"}"#)?;
    gives(&laptop, &short, &["login"])?;
    laptop.write("Pulumi.yaml", "\u{feff}name: infra\r\nbackend:\r\n  url: file://./of-project\r\n")?;
    gives(&laptop, &short, &["project"])?;
    laptop.set_env("PULUMI_BACKEND_URL", format!("file://{}/of-variable", laptop.project().display()));
    gives(&laptop, &[short[0].clone(), output("file://~", "name")], &["variable", "login"])
}

fn a_passphrase_is_needed_only_for_secrets_and_a_wrong_one_says_so(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let stack = Stack::with_passphrase("open sesame")?.output("port", 22).secret("word", "treasure")?;
    keep(&laptop, "state", &stack.secret("login", json!({ "user": "ops" }))?)?;
    let mut secrets = ["word", "login"].map(|name| output("file://state", name));
    secrets[1]["field"] = "user".into();
    gives(&laptop, &[output("file://state", "port")], &["22"])?;
    fails(&laptop, secrets[0].clone(), &["need its passphrase", "PULUMI_CONFIG_PASSPHRASE"])?;

    let mut terminal = Terminal::start(printing(&laptop, &secrets)?)?;
    terminal.expect("Passphrase for the stack")?.expect_silence()?.send("open sesame\n")?;
    terminal.expect("treasure")?.expect("ops")?.exits(0)?;

    laptop.set_env("PULUMI_CONFIG_PASSPHRASE_FILE", laptop.write("passphrase", "open sesame\r\n")?);
    gives(&laptop, &secrets, &["treasure", "ops"])?;
    laptop.set_env("PULUMI_CONFIG_PASSPHRASE", "");
    fails(&laptop, secrets[0].clone(), &["the passphrase for the stack organization/infra/prod is wrong"])
}

fn blob_storage_and_key_vault_are_read_with_each_kind_of_access(lab: &Lab) -> Result<()> {
    let azure = Azure::start(lab)?;
    let laptop = Laptop::new(lab)?;
    let Azure { vault, storage, .. } = &azure;
    let keep = |host: &str, encode: fn(Vec<u8>) -> Vec<u8>| {
        let stack =
            Stack::with_cloud_key(&format!("azurekeyvault://{host}/keys/stack"), |key| vault.encrypt(key).map(encode))?;
        storage.put(
            "our team/.pulumi/stacks/prod.json",
            stack.output("name", "hub").secret("word", "treasure")?.checkpoint(),
        );
        anyhow::Ok(())
    };
    let backend = storage.pulumi_backend().replace("://state", "://state/our team");
    azure.log_in(&laptop);
    for encode in [|bytes| bytes, |bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes).into()] {
        keep(&vault.host(), encode)?;
        gives(&laptop, &[output(&backend, "word")], &["treasure"])?;
    }
    keep(&storage.host(), |bytes| bytes)?;
    fails(&laptop, output(&backend, "word"), &["is not a key vault of this Azure cloud"])?;

    laptop.set_env("AZURE_CLIENT_SECRET", "unused");
    laptop.set_env("AZURE_STORAGE_SAS_TOKEN", "sig=hunter2");
    printing(&laptop, &[output(&backend, "name")])?.run()?.says("has not expired")?.never_says("hunter2")?;
    laptop.set_env("AZURE_STORAGE_SAS_TOKEN", storage.sas_token());
    gives(&laptop, &[output(&backend, "name")], &["hub"])?;
    laptop.unset_env("AZURE_STORAGE_SAS_TOKEN");
    laptop.set_env("AZURE_STORAGE_CONNECTION_STRING", storage.connection_string());
    gives(&laptop, &[output("azblob://state/our team/", "name")], &["hub"])?;
    fails(&laptop, output("azblob://other", "name"), &["ContainerNotFound"])
}

fn pulumi_cloud_exports_once_and_decrypts_only_what_is_wanted(lab: &Lab) -> Result<()> {
    let cloud = PulumiCloud::start(lab)?;
    let laptop = Laptop::new(lab)?;
    cloud.host(&cloud.new_stack().output("name", "hub").secret("word", "treasure")?.secret("other", "unread")?);
    let from = |stack, name| json!({ "pulumi": stack, "backend": cloud.url(), "output": name });
    let wanted = ["name", "word", "word"].map(|name| from("acme/infra/prod", name));
    fails(&laptop, wanted[0].clone(), &["needs a login", "pulumi login"])?;
    let login = json!({ "current": cloud.url(), "accounts": { cloud.url(): { "accessToken": cloud.token } } });
    laptop.write(laptop.home().join(".pulumi/credentials.json"), login.to_string())?;
    gives(&laptop, &wanted, &["hub", "treasure", "treasure"])?;
    ensure!(cloud.calls() == ["export", "decrypt"], "{:?}", cloud.calls());
    fails(&laptop, from("acme/infra/new", "name"), &["404", "pulumi stack ls"])?;
    laptop.set_env("PULUMI_ACCESS_TOKEN", "expired");
    fails(&laptop, wanted[0].clone(), &["401", "a current token"])
}

fn the_cli_reads_what_kreach_cannot(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    keep(&laptop, "state", &saying("hub")?.secret("word", "treasure")?)?;
    let without_cli = printing(&laptop, &[output("file://state", "word")])?.env("PATH", laptop.bin());
    without_cli.run()?.exited(125)?.says("needs the pulumi CLI, because of its hashivault:// key")?;
    let cli = r#"case "$*" in
        'stack output --json --non-interactive --stack=organization/infra/prod') word='[secret]';;
        'stack output --json --non-interactive --stack=organization/infra/prod --show-secrets') word=treasure;;
        *) echo 'error: no stack named so' >&2; exit 255;;
        esac
        echo "{\"word\": \"$word\", \"backend\": \"$PULUMI_BACKEND_URL\"}""#;
    laptop.script("pulumi", cli)?;
    gives(&laptop, &[output("file://state", "word"), output("gs://state", "backend")], &["treasure", "gs://state"])?;
    fails(&laptop, output("gs://state", "other"), &["it has backend, word"])?;
    fails(&laptop, json!({ "pulumi": "a/b/c", "backend": "gs://state", "output": "word" }), &["no stack named so"])
}
