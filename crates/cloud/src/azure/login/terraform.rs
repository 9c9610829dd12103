//! The `ARM_*` variables, with the order and the checks of Terraform's azurerm provider and back end.

use kreach_net::Failure;

use super::Variables;
use super::certificate::{Certificate, Location};
use super::entra::{self, AcceptedCredentials, Application, ClientCredential};
use super::managed::ManagedIdentity;
use super::pipeline::Pipeline;
use super::variables::incomplete;

pub(super) const USE_AKS: &str = "ARM_USE_AKS_WORKLOAD_IDENTITY";

pub(super) fn application(variables: Variables, proofs: AcceptedCredentials) -> Result<Option<Application>, Failure> {
    let lasting = if proofs == AcceptedCredentials::Any { lasting_proof(variables)? } else { None };
    let found = match lasting {
        Some(found) => Some(found),
        None => given_token(variables)?,
    };
    if let Some((name, proof)) = found {
        let tenant = tenant(variables)?.ok_or_else(|| incomplete(name, "ARM_TENANT_ID"))?;
        let client = client(variables)?.ok_or_else(|| incomplete(name, "ARM_CLIENT_ID"))?;
        return Ok(Some(Application::new(tenant, client, proof, variables)));
    }
    // CI sets its token variables in every job. Without the client and tenant IDs they are ignored, not reported as an
    // incomplete login.
    let wants_oidc = variables.is_on("ARM_USE_OIDC") || variables.is_on(USE_AKS);
    let Some(pipeline) = Pipeline::from_variables(variables).filter(|_| wants_oidc) else { return Ok(None) };
    let ids = tenant(variables)?.zip(client(variables)?);
    Ok(ids.map(|(tenant, client)| Application::new(tenant, client, ClientCredential::Pipeline(pipeline), variables)))
}

pub(super) fn managed_identity(variables: Variables) -> Result<ManagedIdentity, Failure> {
    let client = client(variables)?.or_else(|| variables.get("AZURE_CLIENT_ID"));
    match variables.get("ARM_MSI_ENDPOINT") {
        Some(url) => Ok(ManagedIdentity::at(url, client)),
        None => ManagedIdentity::new(client, variables),
    }
}

/// A proof, with the variable that gave it.
type FoundCredential = Option<(&'static str, ClientCredential)>;

/// A certificate outranks a secret, where the SDKs have it the other way round.
fn lasting_proof(variables: Variables) -> Result<FoundCredential, Failure> {
    let certificate =
        |at| ClientCredential::Certificate(Certificate::new(at, "ARM_CLIENT_CERTIFICATE_PASSWORD", variables));
    Ok(if let Some(encoded) = variables.get("ARM_CLIENT_CERTIFICATE") {
        Some(("ARM_CLIENT_CERTIFICATE", certificate(Location::Base64(encoded.into()))))
    } else if let Some(path) = variables.get("ARM_CLIENT_CERTIFICATE_PATH") {
        Some(("ARM_CLIENT_CERTIFICATE_PATH", certificate(Location::File(path.into()))))
    } else {
        let secret = agreed(value_and_file(variables, "ARM_CLIENT_SECRET", "ARM_CLIENT_SECRET_FILE_PATH")?)?;
        secret.map(|(name, secret)| (name, ClientCredential::Secret(secret.into())))
    })
}

/// These count without `ARM_USE_OIDC`, which is as often written in the provider's block.
fn given_token(variables: Variables) -> Result<FoundCredential, Failure> {
    let files = [
        ("ARM_OIDC_TOKEN_FILE_PATH", variables.get("ARM_OIDC_TOKEN_FILE_PATH")),
        ("AZURE_FEDERATED_TOKEN_FILE", from_aks(variables, "AZURE_FEDERATED_TOKEN_FILE")),
    ];
    let mut tokens = vec![("ARM_OIDC_TOKEN", variables.get("ARM_OIDC_TOKEN"))];
    for (name, path) in &files {
        tokens.push((name, content(path.as_deref())?));
    }
    let token = agreed(tokens)?.map(|(name, token)| (name, ClientCredential::Token(token.into())));
    let file = files.into_iter().find_map(|(name, path)| Some((name, ClientCredential::TokenFile(path?.into()))));
    Ok(file.or(token))
}

fn client(variables: Variables) -> Result<Option<String>, Failure> {
    let mut ids = value_and_file(variables, "ARM_CLIENT_ID", "ARM_CLIENT_ID_FILE_PATH")?;
    ids.push(("AZURE_CLIENT_ID", from_aks(variables, "AZURE_CLIENT_ID")));
    Ok(agreed(ids)?.map(|(_, id)| id))
}

fn tenant(variables: Variables) -> Result<Option<String>, Failure> {
    let ids = vec![
        ("ARM_TENANT_ID", variables.get("ARM_TENANT_ID")),
        ("AZURE_TENANT_ID", from_aks(variables, "AZURE_TENANT_ID")),
    ];
    Ok(agreed(ids)?.map(|(_, id)| id))
}

/// A variable that AKS's workload identity puts into a pod.
fn from_aks(variables: Variables, name: &str) -> Option<String> {
    variables.get(name).filter(|_| variables.is_on(USE_AKS))
}

/// The variables that can give one setting, each with the value that it gives.
type Candidates = Vec<(&'static str, Option<String>)>;

fn value_and_file(variables: Variables, value: &'static str, file: &'static str) -> Result<Candidates, Failure> {
    Ok(vec![(value, variables.get(value)), (file, content(variables.get(file).as_deref())?)])
}

fn content(path: Option<&str>) -> Result<Option<String>, Failure> {
    path.map(|path| entra::read(path.as_ref())).transpose()
}

/// The first that is set. Any others must say the same.
fn agreed(candidates: Candidates) -> Result<Option<(&'static str, String)>, Failure> {
    let mut given = candidates.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let Some((name, value)) = given.next() else { return Ok(None) };
    match given.find(|(_, other)| *other != value) {
        Some((other, _)) => Err(Failure::invalid(format!("{name} and {other} give different values"))
            .with_hint("unset one of them; Terraform refuses this too")),
        None => Ok(Some((name, value))),
    }
}
