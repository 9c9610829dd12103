//! Terraform and OpenTofu install the provider from a registry, which is static files behind HTTPS.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kreach_lab::routes::SSH;
use kreach_lab::serve::{self, Server};
use kreach_lab::{Lab, Scene};
use serde_json::{Value, json};

use super::files::Files;
use crate::dist::archive::sha256;
use crate::dist::platform::VERSION;
use crate::dist::registry::{CHECKSUMS, package, signing_arguments};

const KEY: &str = "release@example.com";
const TUNNEL: &str = r#"
ephemeral "kreach_tunnel" "prod" {
  lifecycle {
    postcondition {
      condition     = self.token != null
      error_message = "There is no login."
    }
  }
}
"#;

pub(super) fn terraform_installs_the_provider(files: &Files, lab: &Lab) -> Result<()> {
    let pages = Arc::new(pages(files, lab)?);
    let registry = Server::public(lab, move |request| {
        std::future::ready(match pages.get(request.uri().path()) {
            Some(page) => serve::reply(200, "application/json", page.clone()),
            None => serve::reply(404, "text/plain", "no such page"),
        })
    })?;
    for tool in ["terraform", "tofu"] {
        let Scene { laptop, route, .. } = Scene::new(lab, SSH)?;
        laptop.unset_env("TF_CLI_CONFIG_FILE");
        let required =
            format!("required_providers {{ kreach = {{ source = \"{}/kreach/kreach\" }} }}", registry.address);
        laptop.write("main.tf", format!("terraform {{\n{required}\n}}\n{TUNNEL}"))?;
        laptop.program(tool).arg("init").run()?.exited(0)?.says("key ID")?;
        let lock = laptop.read(".terraform.lock.hcl")?;
        for platform in files.platforms() {
            let checksum = sha256(&fs_err::read(files.folder.join(package(*platform)))?);
            ensure!(lock.contains(&checksum), "a teammate on {} could not use {lock}", platform.target);
        }
        laptop.program(tool).arg("plan").ok()?;
        ensure!(route.logins() > 0, "the tunnel was not opened");
    }
    Ok(())
}

/// By their paths.
fn pages(files: &Files, lab: &Lab) -> Result<HashMap<String, Bytes>> {
    let signed = lab.new_folder("signed")?;
    fs_err::copy(files.folder.join(CHECKSUMS), signed.join(CHECKSUMS))?;
    let public_key = sign(lab, &signed)?;

    let mut pages = HashMap::new();
    let mut documents = vec![("/.well-known/terraform.json".to_owned(), json!({ "providers.v1": "/v1/" }))];
    let mut listed = Vec::<Value>::new();
    for name in [CHECKSUMS.to_owned(), format!("{CHECKSUMS}.sig")] {
        pages.insert(format!("/{name}"), fs_err::read(signed.join(name))?.into());
    }
    for platform in files.platforms() {
        let name = package(*platform);
        let zip = fs_err::read(files.folder.join(&name))?;
        let download = json!({
            "protocols": ["6.0"],
            "os": platform.os,
            "arch": platform.architecture,
            "filename": name,
            "download_url": format!("/{name}"),
            "shasums_url": format!("/{CHECKSUMS}"),
            "shasums_signature_url": format!("/{CHECKSUMS}.sig"),
            "shasum": sha256(&zip),
            "signing_keys": { "gpg_public_keys": [{ "ascii_armor": public_key }] },
        });
        documents.push((
            format!("/v1/kreach/kreach/{VERSION}/download/{}/{}", platform.os, platform.architecture),
            download,
        ));
        listed.push(json!({ "os": platform.os, "arch": platform.architecture }));
        pages.insert(format!("/{name}"), zip.into());
    }
    let versions = json!({ "versions": [{ "version": VERSION, "protocols": ["6.0"], "platforms": listed }] });
    documents.push(("/v1/kreach/kreach/versions".to_owned(), versions));
    pages.extend(documents.into_iter().map(|(path, document)| (path, document.to_string().into())));
    Ok(pages)
}

/// Signs the checksums in this folder with a new key, and gives its public half.
fn sign(lab: &Lab, folder: &Path) -> Result<String> {
    let gpg = || anyhow::Ok(lab.program("gpg")?.env("GNUPGHOME", folder));
    gpg()?.args(["--batch", "--passphrase", "", "--quick-generate-key", KEY, "rsa2048"]).ok()?;
    gpg()?.args(signing_arguments(folder, KEY)).ok()?;
    gpg()?.args(["--armor", "--export"]).ok()
}
