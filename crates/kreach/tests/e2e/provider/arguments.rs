//! The arguments of `kreach_tunnel` and of `provider install`, in a root that has no other provider.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Laptop, Program, tests};
use nix::sys::signal::{Signal, killpg};
use serde_json::{Value, json};

use crate::ssh::Bastion;

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_cluster_comes_from_a_named_file_or_an_inline_kubeconfig,
        a_lock_file_fits_every_build_and_platform,
        a_build_is_installed_only_for_its_own_platform
    ]
}

/// A plan that fails unless the tunnel's results meet `condition`.
fn plan(laptop: &Laptop, mut arguments: Value, condition: &str) -> Result<Program> {
    let check = json!({ "condition": format!("${{{condition}}}"), "error_message": "other results" });
    arguments["lifecycle"] = json!({ "postcondition": [check] });
    let root = json!({
        "terraform": { "required_providers": { "kreach": { "source": "kreach/kreach" } } },
        "variable": { "kubeconfig": { "type": "string", "default": "", "ephemeral": true } },
        "ephemeral": { "kreach_tunnel": { "it": arguments } },
    });
    laptop.write("main.tf.json", root.to_string())?;
    Ok(laptop.program("terraform plan"))
}

fn a_cluster_comes_from_a_named_file_or_an_inline_kubeconfig(lab: &Lab) -> Result<()> {
    let Bastion { laptop, cluster, sshd } = &Bastion::new(lab)?;
    let opens = "self.host != \"\"";
    laptop.unset_env("TF_CLI_CONFIG_FILE");
    laptop.program("kreach provider install --yes").ok()?;
    let doomed = plan(laptop, json!({}), "self.token == null")?;
    laptop.program("terraform init").ok()?;
    doomed.run()?.exited(1)?.says("other results")?;
    plan(laptop, json!({}), opens)?.env("TF_DISABLE_PLUGIN_TLS", "1").run()?.exited(1)?;

    // Its paths are relative to the file, and not to Terraform's folder.
    let entry = json!({ "kubeconfig": { "path": "user" }, "via": [sshd.hop()] });
    laptop.write("elsewhere/routes.yaml", json!({ "clusters": { "edge": entry } }).to_string())?;
    let issued = cluster.authority.client("holder", "system:masters")?;
    let chain = laptop.write("client.crt", issued.chain)?;
    let key = laptop.write("client.key", issued.key)?;
    laptop.write("elsewhere/user", cluster.kubeconfig(&json!({ "client-certificate": chain, "client-key": key })))?;
    let has_key = format!("self.host == {:?} && self.token == null && self.client_key == file({key:?})", cluster.url());
    plan(laptop, json!({ "config": "elsewhere/routes.yaml" }), &has_key)?.ok()?;
    plan(laptop, json!({ "cluster": "edge" }), &has_key)?.env("KREACH_CONFIG", "elsewhere/routes.yaml").ok()?;
    plan(laptop, json!({ "config": "absent.yaml" }), opens)?.run()?.exited(1)?.says("Invalid kreach_tunnel")?;

    let inline = json!({ "kubeconfig": { "from": "${var.kubeconfig}" }, "via": [sshd.hop()] });
    let with = |kubeconfig: String| {
        let plan = plan(laptop, inline.clone(), "self.token != null && self.client_key == null")?;
        plan.env("TF_VAR_kubeconfig", kubeconfig).env("TF_LOG_PROVIDER", "trace").run()
    };
    let token = &cluster.admin_token;
    with(cluster.kubeconfig(&json!({ "token": token })))?.exited(0)?.never_says(token)?;
    with(cluster.kubeconfig(&json!({ "token": token, "as": "viewer" })))?.exited(1)?.says("without `as`")?;
    with(format!("users: [{token}"))?.exited(1)?.says("unexpected YAML")?.never_says(token)?;

    laptop.script("down", ": >tried; exit 1")?;
    let mut waiting =
        plan(laptop, json!({ "via": [{ "command": ["down"] }], "wait_seconds": 3600 }), opens)?.start()?;
    waiting.wait_until("the route has been tried", |_| laptop.project().join("tried").exists().then_some(()))?;
    killpg(waiting.pid(), Signal::SIGINT)?;
    waiting.wait()?.exited(1)?.never_says("Plugin did not respond")?;
    laptop.program("ls").arg(laptop.tmp()).run()?.never_says("kreach").map(drop)
}

fn a_build_is_installed_only_for_its_own_platform(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let install = |options: &str| laptop.program(&format!("kreach provider install --yes --root . {options}")).run();
    laptop.write("linux", [fs_err::read("/bin/sh")?, b"TF_PLUGIN_MAGIC_COOKIE".into()].concat())?;
    install("--binary /bin/sh --platform linux_amd64")?.exited(2)?.says("is not kreach")?;
    laptop.write("mac", b"\xcf\xfa\xed\xfe\x0c\0\0\x01 TF_PLUGIN_MAGIC_COOKIE")?;
    laptop.write("archive", b"\x1f\x8b")?;
    for (file, platform) in [("linux", "linux_arm64"), ("mac", "darwin_amd64"), ("archive", "linux_amd64")] {
        install(&format!("--binary {file} --platform {platform}"))?.exited(2)?.says("is not a program for")?;
    }
    install("--binary linux")?.exited(2)?.says("--platform")?;
    ensure!(!laptop.project().join("terraform.d").exists());

    for (file, platform) in [("linux", "linux_amd64"), ("mac", "darwin_arm64")] {
        let installed =
            install(&format!("--binary {file} --platform {platform}"))?.exited(0)?.says("filesystem_mirror")?.stdout;
        ensure!(installed.lines().count() == 2);
        let ending =
            format!("{VERSION}/{platform}/terraform-provider-kreach_v{VERSION}", VERSION = env!("CARGO_PKG_VERSION"));
        let read = |name: &str| fs_err::read(laptop.project().join(name));
        ensure!(installed.lines().all(|path| path.ends_with(&ending)));
        ensure!(read(&format!("terraform.d/kreach/{ending}"))? == read(file)?);
    }
    Ok(())
}

fn a_lock_file_fits_every_build_and_platform(lab: &Lab) -> Result<()> {
    let root = r#"terraform {
          required_providers { kreach = { source = "kreach/kreach" } }
        }
        ephemeral "kreach_tunnel" "prod" {}"#;
    let [first, teammate] = [Laptop::new(lab)?, Laptop::new(lab)?];
    for laptop in [&first, &teammate] {
        laptop.unset_env("TF_CLI_CONFIG_FILE");
        laptop.write("main.tf", root)?;
    }
    first.program("kreach provider install --yes").ok()?;
    first.program("terraform init").ok()?;
    let committed = first.read(".terraform.lock.hcl")?;

    teammate.write(".terraform.lock.hcl", &committed)?;
    teammate.write("other", [fs_err::read(lab.kreach())?, b"another build".to_vec()].concat())?;
    teammate.program("kreach provider install --yes --binary other --platform linux_amd64").ok()?;
    teammate.program("terraform init -lockfile=readonly").ok()?;
    teammate.program("terraform validate").ok()?;

    teammate.write("mac", b"\xcf\xfa\xed\xfe\x0c\0\0\x01 TF_PLUGIN_MAGIC_COOKIE")?;
    teammate.program("kreach provider install --yes --binary mac --platform darwin_arm64").ok()?;
    let plugins = teammate.home().join(".terraform.d/plugins");
    teammate.program("terraform providers lock -platform=darwin_arm64 -fs-mirror").arg(plugins).ok()?;
    ensure!(teammate.read(".terraform.lock.hcl")? == committed, "a Mac needs a checksum of its own");

    fs_err::remove_dir_all(teammate.home().join(".terraform.d/kreach"))?;
    teammate.program("terraform validate").run()?.failed()?.says("is not installed; run:").map(drop)
}
