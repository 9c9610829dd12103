//! Chooses where tokens come from, by the variables that Azure's SDKs and Terraform's provider read.
//!
//! One source is chosen and no other is tried, so a wrong secret never means acting as someone else.

use kreach_net::Failure;

use super::certificate::{Certificate, Location};
use super::entra::{AcceptedCredentials, Application, ClientCredential};
use super::managed::ManagedIdentity;
use super::variables::incomplete;
use super::{Variables, terraform};

pub(super) enum Source {
    Application(Application),
    Managed(ManagedIdentity),
    Az { tenant: Option<String> },
}

impl Source {
    pub(super) fn choose(variables: Variables) -> Result<Self, Failure> {
        let asked = variables.get("AZURE_TOKEN_CREDENTIALS").unwrap_or_default();
        let application = match asked.to_lowercase().as_str() {
            "" => return Self::by_default(variables),
            "azureclicredential" | "dev" => return Ok(Self::az(variables)),
            "managedidentitycredential" => {
                let client = variables.first(&["AZURE_CLIENT_ID", "ARM_CLIENT_ID"]);
                return ManagedIdentity::new(client, variables).map(Self::Managed);
            }
            "environmentcredential" | "prod" => application(variables, AcceptedCredentials::Any)?,
            "workloadidentitycredential" => application(variables, AcceptedCredentials::Federated)?,
            _ => {
                return Err(Failure::invalid(format!("AZURE_TOKEN_CREDENTIALS={asked} is not supported")).with_hint(
                    "use EnvironmentCredential, WorkloadIdentityCredential, ManagedIdentityCredential or \
                     AzureCliCredential",
                ));
            }
        };
        application.map(Self::Application).ok_or_else(|| {
            Failure::invalid(format!("AZURE_TOKEN_CREDENTIALS={asked}, but no such credential is set"))
                .with_hint("set AZURE_CLIENT_SECRET, AZURE_CLIENT_CERTIFICATE_PATH or AZURE_FEDERATED_TOKEN_FILE")
        })
    }

    /// When `AZURE_TOKEN_CREDENTIALS` names no source.
    fn by_default(variables: Variables) -> Result<Self, Failure> {
        let uses_managed = variables.is_on("ARM_USE_MSI");
        // If either switch is on, the `AZURE_*` variables describe the machine's identity and not a separate
        // application login.
        let application = if uses_managed || variables.is_on(terraform::USE_AKS) {
            terraform::application(variables, AcceptedCredentials::Any)?
        } else {
            application(variables, AcceptedCredentials::Any)?
        };
        if let Some(application) = application {
            Ok(Self::Application(application))
        } else if uses_managed {
            terraform::managed_identity(variables).map(Self::Managed)
        } else if variables.flag("ARM_USE_CLI") == Some(false) {
            Err(Failure::invalid("ARM_USE_CLI is false, and no other Azure login is set")
                .with_hint("set a service principal's variables, or AZURE_TOKEN_CREDENTIALS=AzureCliCredential"))
        } else {
            Ok(Self::az(variables))
        }
    }

    fn az(variables: Variables) -> Self {
        Self::Az { tenant: variables.first(&["AZURE_TENANT_ID", "ARM_TENANT_ID"]) }
    }
}

fn application(variables: Variables, proofs: AcceptedCredentials) -> Result<Option<Application>, Failure> {
    match sdk_application(variables, proofs)? {
        Some(application) => Ok(Some(application)),
        None => terraform::application(variables, proofs),
    }
}

/// In the order of the SDKs' `DefaultAzureCredential`.
fn sdk_application(variables: Variables, proofs: AcceptedCredentials) -> Result<Option<Application>, Failure> {
    let unless_federated = |name| variables.get(name).filter(|_| proofs == AcceptedCredentials::Any);
    let (name, proof) = if let Some(secret) = unless_federated("AZURE_CLIENT_SECRET") {
        ("AZURE_CLIENT_SECRET", ClientCredential::Secret(secret.into()))
    } else if let Some(path) = unless_federated("AZURE_CLIENT_CERTIFICATE_PATH") {
        let certificate = Certificate::new(Location::File(path.into()), "AZURE_CLIENT_CERTIFICATE_PASSWORD", variables);
        ("AZURE_CLIENT_CERTIFICATE_PATH", ClientCredential::Certificate(certificate))
    } else if ["AZURE_CLIENT_ID", "AZURE_USERNAME", "AZURE_PASSWORD"].map(unless_federated).iter().all(Option::is_some)
    {
        return Err(Failure::invalid("kreach cannot log in to Azure with AZURE_USERNAME and AZURE_PASSWORD")
            .with_hint("run `az login`, and set AZURE_TOKEN_CREDENTIALS=AzureCliCredential"));
    } else if let Some(path) = variables.get("AZURE_FEDERATED_TOKEN_FILE") {
        ("AZURE_FEDERATED_TOKEN_FILE", ClientCredential::TokenFile(path.into()))
    } else {
        return Ok(None);
    };
    let needed = |other| variables.get(other).ok_or_else(|| incomplete(name, other));
    Ok(Some(Application::new(needed("AZURE_TENANT_ID")?, needed("AZURE_CLIENT_ID")?, proof, variables)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(set: &str) -> String {
        let variable =
            |name: &str| set.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()));
        match Source::choose(Variables(&variable)) {
            Ok(Source::Application(application)) => application.client,
            Ok(Source::Managed(_)) => "managed".into(),
            Ok(Source::Az { .. }) => "az".into(),
            Err(failure) => failure.message,
        }
    }

    #[test]
    fn managed_identity_is_used_only_when_asked_for() {
        assert_eq!(chosen(""), "az");
        assert_eq!(chosen("AZURE_CLIENT_ID=a IDENTITY_ENDPOINT=e IDENTITY_HEADER=h ARM_USE_MSI=false"), "az");
        assert!(chosen("AZURE_TOKEN_CREDENTIALS=prod").contains("no such credential"));
        assert_eq!(chosen("AZURE_TOKEN_CREDENTIALS=ManagedIdentityCredential"), "managed");
        assert_eq!(chosen("ARM_USE_MSI=true"), "managed");
    }

    #[test]
    fn a_host_with_another_protocol_never_falls_back_on_instance_metadata() {
        for (set, host) in [
            ("MSI_ENDPOINT=e", "Cloud Shell"),
            ("IDENTITY_ENDPOINT=e IMDS_ENDPOINT=i", "Azure Arc"),
            ("IDENTITY_ENDPOINT=e IDENTITY_HEADER=h IDENTITY_SERVER_THUMBPRINT=t", "Service Fabric"),
        ] {
            assert!(chosen(&format!("ARM_USE_MSI=true {set}")).contains(host), "{set}");
        }
        // App Service sets the older variable too.
        assert_eq!(chosen("ARM_USE_MSI=true IDENTITY_ENDPOINT=e IDENTITY_HEADER=h MSI_ENDPOINT=e"), "managed");
    }

    #[test]
    fn half_a_service_principal_is_an_error_and_never_someone_else() {
        assert_eq!(chosen("AZURE_CLIENT_SECRET=s AZURE_TENANT_ID=t AZURE_CLIENT_ID=a"), "a");
        assert_eq!(chosen("AZURE_CLIENT_ID=a ARM_CLIENT_SECRET=s ARM_TENANT_ID=t ARM_CLIENT_ID=b"), "b");
        assert_eq!(
            chosen("AZURE_CLIENT_SECRET=s AZURE_TENANT_ID=t ARM_CLIENT_ID=b"),
            "AZURE_CLIENT_SECRET is set, but AZURE_CLIENT_ID is not"
        );
    }
}
