//! Chooses where tokens come from, by the variables that Azure's SDKs and Terraform's provider read.
//!
//! One source is chosen and no other is tried, so a wrong secret never means acting as someone else.

use kreach_net::Failure;

use super::Variables;
use super::entra::{Application, Proof};
use super::managed::ManagedIdentity;

pub(super) enum Source {
    Application(Application),
    Managed(ManagedIdentity),
    Az { tenant: Option<String> },
}

impl Source {
    pub(super) fn choose(variable: Variables) -> Result<Self, Failure> {
        let either = |name: &str| variable(&format!("AZURE_{name}")).or_else(|| variable(&format!("ARM_{name}")));
        let az = || Self::Az { tenant: either("TENANT_ID") };
        let managed = || ManagedIdentity::new(either("CLIENT_ID"), variable).map(Self::Managed);
        let asked = variable("AZURE_TOKEN_CREDENTIALS").unwrap_or_default();
        let needs_application = match asked.to_lowercase().as_str() {
            "azureclicredential" | "dev" => return Ok(az()),
            "managedidentitycredential" => return managed(),
            "" if variable("ARM_USE_MSI").is_some_and(|value| is_on(&value)) => {
                return managed();
            }
            "" => false,
            "environmentcredential" | "workloadidentitycredential" | "prod" => true,
            _ => {
                return Err(Failure::invalid(format!("AZURE_TOKEN_CREDENTIALS={asked} is not supported")).with_hint(
                    "use EnvironmentCredential, WorkloadIdentityCredential, ManagedIdentityCredential or \
                     AzureCliCredential",
                ));
            }
        };
        match application(variable, asked.eq_ignore_ascii_case("WorkloadIdentityCredential"))? {
            Some(application) => Ok(Self::Application(application)),
            None if needs_application => {
                Err(Failure::invalid(format!("AZURE_TOKEN_CREDENTIALS={asked}, but no such credential is set"))
                    .with_hint("set AZURE_CLIENT_SECRET, AZURE_CLIENT_CERTIFICATE_PATH or AZURE_FEDERATED_TOKEN_FILE"))
            }
            None => Ok(az()),
        }
    }
}

fn is_on(value: &str) -> bool {
    value == "1" || value.eq_ignore_ascii_case("true")
}

fn application(variable: Variables, only_federated: bool) -> Result<Option<Application>, Failure> {
    type Make = fn(String) -> Proof;
    let proofs: [(&str, &str, Make); 7] = [
        ("AZURE", "CLIENT_SECRET", |secret| Proof::Secret(secret.into())),
        ("AZURE", "CLIENT_CERTIFICATE_PATH", |path| Proof::Certificate(path.into())),
        ("AZURE", "FEDERATED_TOKEN_FILE", |path| Proof::TokenFile(path.into())),
        ("ARM", "CLIENT_SECRET", |secret| Proof::Secret(secret.into())),
        ("ARM", "CLIENT_CERTIFICATE_PATH", |path| Proof::Certificate(path.into())),
        ("ARM", "OIDC_TOKEN_FILE_PATH", |path| Proof::TokenFile(path.into())),
        ("ARM", "OIDC_TOKEN", |token| Proof::Token(token.into())),
    ];
    for (family, name, make) in proofs {
        let Some(proof) = variable(&format!("{family}_{name}")).map(make) else { continue };
        if only_federated && !matches!(proof, Proof::TokenFile(_) | Proof::Token(_)) {
            continue;
        }
        let needed = |other: &str| {
            variable(&format!("{family}_{other}")).ok_or_else(|| {
                Failure::invalid(format!("{family}_{name} is set, but {family}_{other} is not"))
                    .with_hint(format!("set it, or unset {family}_{name} to use `az login`"))
            })
        };
        return Ok(Some(Application {
            tenant: needed("TENANT_ID")?,
            client: needed("CLIENT_ID")?,
            proof,
            sends_chain: variable("AZURE_CLIENT_SEND_CERTIFICATE_CHAIN").is_some_and(|value| is_on(&value)),
        }));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(set: &str) -> String {
        let variable =
            |name: &str| set.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()));
        match Source::choose(&variable) {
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
