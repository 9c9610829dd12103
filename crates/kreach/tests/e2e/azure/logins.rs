//! Azure logins, and AKS clusters of both kinds.

use anyhow::{Result, ensure};
use kreach_lab::azure::{AKS_AUDIENCE, ARM_AUDIENCE, Accounts, CLIENT, SUBSCRIPTION, TENANT};
use kreach_lab::harness::Test;
use kreach_lab::routes::{AzureRoute, Route};
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, Laptop, tests};
use serde_json::json;

use super::configure;

pub(super) fn tests() -> Vec<Test> {
    tests![
        every_kind_of_login_reaches_an_entra_cluster,
        az_is_asked_once_for_each_token_and_changes_nothing,
        a_cluster_with_local_accounts_needs_no_entra_token,
        tokens_are_renewed_before_they_expire_and_when_refused,
    ]
}

fn every_kind_of_login_reaches_an_entra_cluster(lab: &Lab) -> Result<()> {
    let route = AzureRoute::start(lab, &*lab.cluster()?)?;
    let laptop = Laptop::new(lab)?;
    let entra = &route.azure.entra;
    let endpoint = route.azure.login_url();
    route.azure.introduce(&laptop);
    configure(&laptop, &route.entry())?;
    laptop.write("application.pem", entra.new_certificate()?)?;
    laptop.write("token", format!("{}\n", entra.federated_token))?;
    // Set throughout, so that managed identity could only ever lead to the stand-in.
    laptop.set_env("AZURE_POD_IDENTITY_AUTHORITY_HOST", &endpoint);
    let check = |variables: &[(&str, &str)]| {
        variables.iter().fold(laptop.program("kreach check"), |check, (name, value)| check.env(name, value)).run()
    };

    laptop.script("az", "echo \"ERROR: Please run 'az login' to setup account.\" >&2; exit 1")?;
    check(&[])?.exited(1)?.says("to setup account")?.says("run `az login`")?;
    ensure!(entra.tokens().is_empty(), "managed identity was used unasked");

    let application = |proof| [("AZURE_TENANT_ID", TENANT), ("AZURE_CLIENT_ID", CLIENT), proof];
    check(&application(("AZURE_CLIENT_SECRET", "hunter2")))?.exited(1)?.says("AADSTS7000215")?.never_says("hunter2")?;
    ensure!(entra.refusals() == 1, "a wrong secret was tried {} times", entra.refusals());
    for variables in [
        application(("AZURE_CLIENT_SECRET", &entra.secret)),
        application(("AZURE_CLIENT_CERTIFICATE_PATH", "application.pem")),
        application(("AZURE_FEDERATED_TOKEN_FILE", "token")),
        [("ARM_TENANT_ID", TENANT), ("ARM_CLIENT_ID", CLIENT), ("ARM_OIDC_TOKEN", &entra.federated_token)],
    ] {
        check(&variables)?.exited(0)?.says(CLIENT)?;
    }
    let with = |proof, other| check(&[&application(proof)[..], other].concat());
    let workload = [("AZURE_TOKEN_CREDENTIALS", "WorkloadIdentityCredential"), ("AZURE_CLIENT_SECRET", "stale")];
    with(("AZURE_FEDERATED_TOKEN_FILE", "token"), &workload)?.exited(0)?;
    entra.require_chain();
    let certificate = ("AZURE_CLIENT_CERTIFICATE_PATH", "application.pem");
    with(certificate, &[])?.exited(1)?.says("AADSTS700027")?;
    with(certificate, &[("AZURE_CLIENT_SEND_CERTIFICATE_CHAIN", "true")])?.exited(0)?;

    entra.update_managed_identity(&[404, 410]);
    check(&[("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")])?.exited(0)?.says("managed-identity")?;
    laptop.set_env("IDENTITY_ENDPOINT", endpoint + "/msi/token");
    check(&[("ARM_USE_MSI", "true"), ("IDENTITY_HEADER", "wrong")])?.exited(1)?.says("as a managed identity")?;
    check(&[("ARM_USE_MSI", "true"), ("IDENTITY_HEADER", &entra.identity_header)])?
        .exited(0)?
        .says("managed-identity")?;
    Ok(())
}

fn az_is_asked_once_for_each_token_and_changes_nothing(lab: &Lab) -> Result<()> {
    let route = AzureRoute::start(lab, &*lab.cluster()?)?;
    let laptop = Laptop::new(lab)?;
    configure(&laptop, &route.entry())?;
    route.azure.introduce(&laptop);
    let without_az = laptop.program("kreach check").env("PATH", laptop.bin());
    without_az.run()?.exited(1)?.says("no Azure credentials were found")?;

    let calls = route.azure.log_in_with_az(&laptop)?;
    let twice = laptop.program("kreach run -- sh -c").arg("kubectl auth whoami && kubectl auth whoami");
    twice.run()?.exited(0)?.says("teammate@lab.test")?;
    let call = |audience| {
        format!("account get-access-token --output=json --scope={audience}/.default --subscription={SUBSCRIPTION}\n")
    };
    let made = std::fs::read_to_string(calls)?;
    ensure!(made == call(ARM_AUDIENCE) + &call(AKS_AUDIENCE), "{made}");

    // With no subscription anywhere, it is the one that `az` is set to.
    let via = json!([{ "azure-bastion": { "name": route.bastion.id } }]);
    configure(&laptop, &json!({ "aks": { "resource-group": "data", "name": "analytics" }, "via": via }))?;
    laptop.program("kreach check").ok()?;
    // Asked for a tenant's token, `az` would name none.
    laptop.program("kreach check").env("ARM_TENANT_ID", TENANT).ok()?;
    let elsewhere = laptop.program("kreach check").env("ARM_TENANT_ID", CLIENT);
    elsewhere.run()?.failed()?.says(&format!("is in the tenant {TENANT}, not in {CLIENT}")).map(drop)
}

fn a_cluster_with_local_accounts_needs_no_entra_token(lab: &Lab) -> Result<()> {
    let cluster = lab.cluster()?;
    let laptop = Laptop::new(lab)?;
    let route = AzureRoute::start(lab, &cluster)?.logged_in(&laptop);
    let id = route.azure.arm.add_cluster("local", &cluster, Accounts::Local)?;
    route.bastion.connect(&id, cluster.port, cluster.port);
    let mut entry = route.entry();
    for admin in [false, true] {
        entry["aks"] = json!({ "name": id, "admin": admin });
        configure(&laptop, &entry)?;
        let script = "kubectl auth whoami && ! grep -i 'key-data\\|\"token\"' $KUBECONFIG";
        laptop.program("kreach run -- sh -c").arg(script).run()?.exited(0)?.says("masterclient")?;
    }
    ensure!(route.azure.entra.issued_for(AKS_AUDIENCE) == 0);

    entry["aks"] = json!({ "name": id.replace("local", "analytics"), "admin": true });
    configure(&laptop, &entry)?;
    laptop.program("kreach check").run()?.failed()?.says("local accounts are disabled")?;
    entry["aks"] = json!({ "name": id.replace("local", "other") });
    configure(&laptop, &entry)?;
    laptop.program("kreach check").run()?.exited(1)?.says("the AKS cluster other: ResourceNotFound").map(drop)
}

fn tokens_are_renewed_before_they_expire_and_when_refused(lab: &Lab) -> Result<()> {
    let cluster = lab.cluster()?;
    let laptop = Laptop::new(lab)?;
    let route = AzureRoute::start(lab, &cluster)?.logged_in(&laptop);
    let entra = &route.azure.entra;
    configure(&laptop, &route.entry())?;
    route.azure.arm.throttle(5);
    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let issued_after_a_request = || proxy.api(&cluster)?.ping().map(|()| entra.issued_for(ARM_AUDIENCE));
    ensure!(issued_after_a_request()? == 1);

    entra.revoke(ARM_AUDIENCE);
    entra.set_lifetime(200);
    ensure!(issued_after_a_request()? == 2);
    entra.set_lifetime(3600);
    ensure!(issued_after_a_request()? == 3, "a token with minutes left was not renewed");
    ensure!(issued_after_a_request()? == 3);
    Ok(())
}
