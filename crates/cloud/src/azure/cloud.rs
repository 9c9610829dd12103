//! Which Azure this is: the public cloud, a national one or a custom one, chosen as Microsoft's tools choose it.

use std::path::{Path, PathBuf};

use kreach_input::Text;
use kreach_net::Failure;
use serde::Deserialize;

use crate::variable;

/// A cloud's endpoints, under the names that `AZURE_ENVIRONMENT_FILEPATH` gives them.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(super) struct Cloud {
    #[serde(rename = "activeDirectoryEndpoint")]
    pub authority: String,
    #[serde(rename = "resourceManagerEndpoint")]
    pub resource_manager: String,
    /// What Resource Manager tokens are issued for, where that is not its URL.
    #[serde(rename = "tokenAudience")]
    audience: Option<String>,
    #[serde(default, rename = "keyVaultDNSSuffix")]
    pub vault_suffix: String,
    #[serde(default, rename = "storageEndpointSuffix")]
    pub storage_suffix: String,
}

impl Cloud {
    pub(super) fn from_env() -> Result<Self, Failure> {
        let metadata_host = ["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"].into_iter().find_map(variable);
        let mut cloud = match variable("AZURE_ENVIRONMENT_FILEPATH") {
            Some(path) => Self::from_file(Path::new(&path))?,
            None => {
                let named = ["AZURE_ENVIRONMENT", "ARM_ENVIRONMENT", "AZURE_CLOUD_NAME"].into_iter().find_map(variable);
                let of_host = || metadata_host.as_deref().and_then(Self::name_at).map(str::to_owned);
                let name = of_host().or(named).or_else(|| ini_value(&az_file("config"), "cloud", "name"));
                Self::named(name.as_deref().unwrap_or("AzureCloud"), &az_file("clouds.config"))?
            }
        };
        if let Some(host) = variable("AZURE_AUTHORITY_HOST") {
            cloud.authority = if host.contains("://") { host } else { format!("https://{host}") };
        }
        for url in [&mut cloud.authority, &mut cloud.resource_manager] {
            if !url.starts_with("https://") {
                return Err(Failure::invalid(format!("the Azure endpoint {url:?} is not an https:// URL")));
            }
            url.truncate(url.trim_end_matches('/').len());
        }
        match metadata_host {
            // Terraform would log in to that cloud, and its credentials must not go to this one.
            Some(host) if !cloud.is_managed_at(&host) => Err(Failure::invalid(format!(
                "ARM_METADATA_HOSTNAME names the Azure cloud at {host}, which kreach does not know"
            ))
            .with_hint("describe it in AZURE_ENVIRONMENT_FILEPATH, or with `az cloud register` and `az cloud set`")),
            _ => Ok(cloud),
        }
    }

    fn is_managed_at(&self, host: &str) -> bool {
        self.resource_manager.eq_ignore_ascii_case(&format!("https://{}", host.trim_end_matches('/')))
    }

    /// The built-in cloud whose Resource Manager is at `host`.
    fn name_at(host: &str) -> Option<&'static str> {
        let names = ["public", "usgovernment", "china"];
        names.into_iter().find(|name| Self::named(name, "").is_ok_and(|cloud| cloud.is_managed_at(host)))
    }

    fn from_file(path: &Path) -> Result<Self, Failure> {
        let invalid = |cause: &dyn std::fmt::Display| Failure::invalid(format!("AZURE_ENVIRONMENT_FILEPATH: {cause}"));
        let text = Text::read(path).map_err(|error| invalid(&error))?;
        serde_json::from_str(text.as_str()).map_err(|error| invalid(&error))
    }

    /// `registered` is the file that `az cloud register` writes.
    fn named(name: &str, registered: &str) -> Result<Self, Failure> {
        let lower = name.to_lowercase();
        let (authority, resource_manager, vault, storage) = match lower
            .replace("azure", "")
            .replace("cloud", "")
            .as_str()
        {
            "" | "public" => ("login.microsoftonline.com", "management.azure.com", "azure.net", "windows.net"),
            "usgovernment" => {
                ("login.microsoftonline.us", "management.usgovcloudapi.net", "usgovcloudapi.net", "usgovcloudapi.net")
            }
            "china" => ("login.chinacloudapi.cn", "management.chinacloudapi.cn", "azure.cn", "chinacloudapi.cn"),
            _ => {
                return Self::registered(name, registered).ok_or_else(|| {
                    Failure::invalid(format!("`{name}` is not a known Azure cloud"))
                        .with_hint("use AzureCloud, AzureUSGovernment, AzureChinaCloud or one from `az cloud register`")
                });
            }
        };
        Ok(Self {
            authority: format!("https://{authority}"),
            resource_manager: format!("https://{resource_manager}"),
            // Microsoft's SDK and CLI both ask for this one in the US government's cloud.
            audience: (storage == "usgovcloudapi.net").then(|| format!("https://management.core.{storage}")),
            vault_suffix: format!("vault.{vault}"),
            storage_suffix: format!("core.{storage}"),
        })
    }

    fn registered(name: &str, file: &str) -> Option<Self> {
        let value = |key| ini_value(file, name, key);
        Some(Self {
            authority: value("endpoint_active_directory")?,
            resource_manager: value("endpoint_resource_manager")?,
            audience: value("endpoint_active_directory_resource_id"),
            vault_suffix: value("suffix_keyvault_dns").unwrap_or_default().trim_start_matches('.').to_owned(),
            storage_suffix: value("suffix_storage_endpoint").unwrap_or_default(),
        })
    }

    pub(super) fn resource_manager_audience(&self) -> &str {
        self.audience.as_deref().unwrap_or(&self.resource_manager)
    }
}

/// One of the Azure CLI's settings files, or nothing if it was never run. kreach only ever reads them.
fn az_file(name: &str) -> String {
    let folder = variable("AZURE_CONFIG_DIR").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".azure")));
    let text = folder.and_then(|folder| Text::read(&folder.join(name)).ok());
    text.map(|text| text.as_str().to_owned()).unwrap_or_default()
}

fn ini_value(file: &str, section: &str, key: &str) -> Option<String> {
    let heading = format!("[{section}]");
    let lines = file.lines().map(str::trim).skip_while(|line| *line != heading).skip(1);
    let mut settings = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    settings.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_name_for_a_cloud_gives_its_endpoints() {
        for (names, host) in [
            (["AzureCloud", "public", "AzurePublicCloud"], "https://management.azure.com"),
            (["AzureUSGovernment", "usgovernment", "AzureUSGovernmentCloud"], "https://management.usgovcloudapi.net"),
            (["AzureChinaCloud", "china", "AZURECHINACLOUD"], "https://management.chinacloudapi.cn"),
        ] {
            for name in names {
                assert_eq!(Cloud::named(name, "").unwrap().resource_manager, host);
            }
        }
        let audience = |name| Cloud::named(name, "").unwrap().resource_manager_audience().to_owned();
        assert_eq!(audience("public"), "https://management.azure.com");
        assert_eq!(audience("usgovernment"), "https://management.core.usgovcloudapi.net");
    }

    #[test]
    fn a_registered_cloud_is_read_from_its_own_section_and_an_unknown_one_is_refused() {
        let file = "[Other]\nsuffix_storage_endpoint = other.example\n\n[Hub]\nendpoint_active_directory = \
                    https://login.example\nendpoint_resource_manager = https://arm.example\n\
                    suffix_keyvault_dns = .vault.example\n[Last]\nsuffix_storage_endpoint = last.example\n";
        let cloud = Cloud::named("Hub", file).unwrap();
        assert_eq!((&*cloud.vault_suffix, &*cloud.storage_suffix), ("vault.example", ""));
        assert_eq!(Cloud::named("Other", file).unwrap_err().message, "`Other` is not a known Azure cloud");
    }
}
