//! Microsoft's own clients against the Azure stand-ins, so that a stand-in and kreach cannot share a misreading.

use anyhow::{Result, ensure};
use base64::prelude::*;
use kreach_lab::azure::{Accounts, Azure, Bastion, SUBSCRIPTION, resource_id};
use kreach_lab::harness::Test;
use kreach_lab::serve::Server;
use kreach_lab::{Lab, Laptop, tests};
use serde_json::json;

pub(super) fn tests() -> Vec<Test> {
    tests![microsofts_python_clients_work_against_every_stand_in]
}

fn microsofts_python_clients_work_against_every_stand_in(lab: &Lab) -> Result<()> {
    let azure = Azure::start(lab)?;
    let laptop = Laptop::new(lab)?;
    let bastion = Bastion::start(lab, &azure)?;
    let echo = Server::tcp(lab, [127, 0, 0, 1].into(), |mut stream| async move {
        let (mut from, mut to) = stream.split();
        Ok(tokio::io::copy(&mut from, &mut to).await.map(drop)?)
    })?;
    let machine = resource_id("network", "Microsoft.Compute/virtualMachines", "echo");
    bastion.connect(&machine, 7, echo.address.port());
    azure.arm.add_cluster("analytics", &*lab.cluster()?, Accounts::Entra)?;
    for name in ["web", "worker"] {
        azure.arm.update_cluster(&resource_id("data", "Microsoft.ContainerService/managedClusters", name), |_| {});
    }
    azure.vault.set_secret("greeting", "hello");
    azure.storage.put("a b/greeting", "hello");
    azure.log_in(&laptop);

    let places = json!({
        "subscription": SUBSCRIPTION,
        "certificate": laptop.write("application.pem", azure.entra.new_certificate()?)?,
        "token_file": laptop.write("token", &azure.entra.federated_token)?,
        "bastion": bastion.id,
        "machine": machine,
        "vault": azure.vault.url(),
        "ciphertext": BASE64_STANDARD.encode(azure.vault.encrypt(b"hello")?),
        "storage": azure.storage.host(),
        "connection_string": azure.storage.connection_string(),
        "sas_token": azure.storage.sas_token(),
        "cli": lab.tools().wheels(),
    });
    laptop
        .program("python")
        .arg(laptop.write("clients.py", include_str!("microsoft_clients.py"))?)
        .arg(places.to_string())
        .env("IDENTITY_ENDPOINT", azure.login_url() + "/msi/token")
        .env("IDENTITY_HEADER", &azure.entra.identity_header)
        .env("WEBSOCKET_CLIENT_CA_BUNDLE", lab.authority_file())
        .ok()?;
    ensure!((bastion.sessions_created(), bastion.live_sessions()) == (1, 0));
    Ok(())
}
