//! Stand-ins for Azure: one tenant with Entra and Resource Manager, and the services that trust its tokens.
//!
//! Clients find them as they would a custom cloud, through `AZURE_ENVIRONMENT_FILEPATH`.

mod aks;
mod arm;
mod bastion;
mod blob;
mod entra;
mod pipelines;
mod vault;

use std::path::PathBuf;
use std::sync::Arc;

pub use aks::ManagedClusters;
use anyhow::Result;
pub use arm::{Accounts, Arm};
pub use bastion::{Bastion, Upgrade};
pub use blob::Storage;
pub use entra::Entra;
pub use pipelines::Pipelines;
use serde_json::json;
pub use vault::Vault;

use crate::serve::{self, Request, Response, Server, pairs, query, with_headers};
use crate::{Lab, Laptop};

pub const TENANT: &str = "7e4a4700-0000-4000-8000-000000000001";
pub const SUBSCRIPTION: &str = "5b5c4100-0000-4000-8000-000000000002";
/// The application that everyone logs in as.
pub const CLIENT: &str = "c11e4700-0000-4000-8000-000000000003";
pub const ARM_AUDIENCE: &str = "https://management.azure.test";
/// What AKS clusters take tokens for.
pub const AKS_AUDIENCE: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";

pub struct Azure {
    pub entra: Arc<Entra>,
    pub arm: Arc<Arm>,
    pub vault: Vault,
    pub storage: Storage,
    folder: PathBuf,
    login: Server,
    management: Server,
}

impl Azure {
    pub fn start(lab: &Lab) -> Result<Self> {
        let entra = Arc::new(Entra::default());
        let arm = Arc::new(Arm::new(entra.clone()));
        let for_login = entra.clone();
        let for_management = arm.clone();
        let login = Server::public(lab, move |request| std::future::ready(for_login.answer(&request)))?;
        let login_url = login.https_url();
        let manage =
            move |request: Request| metadata(&request, &login_url).unwrap_or_else(|| for_management.answer(&request));
        let azure = Self {
            login,
            management: Server::public(lab, move |request| std::future::ready(manage(request)))?,
            vault: Vault::start(lab, entra.clone())?,
            storage: Storage::start(lab, entra.clone())?,
            folder: lab.new_folder("azure")?,
            entra,
            arm,
        };
        let cloud = json!({
            "name": "Lab",
            "activeDirectoryEndpoint": azure.login_url() + "/",
            "resourceManagerEndpoint": azure.management.https_url() + "/",
            "tokenAudience": ARM_AUDIENCE,
            "keyVaultDNSSuffix": azure.vault.host(),
            "storageEndpointSuffix": "storage.azure.test",
        });
        fs_err::write(azure.folder.join("cloud.json"), cloud.to_string())?;
        Ok(azure)
    }

    /// Entra, and managed identity's endpoints too.
    pub fn login_url(&self) -> String {
        self.login.https_url()
    }

    /// What Terraform takes as `ARM_METADATA_HOSTNAME`.
    pub fn metadata_host(&self) -> String {
        self.management.address.to_string()
    }

    /// Points a laptop at this cloud, with no credentials.
    pub fn introduce(&self, laptop: &Laptop) {
        laptop.set_env("AZURE_ENVIRONMENT_FILEPATH", self.folder.join("cloud.json"));
    }

    /// Logs a laptop in as a service principal.
    pub fn log_in(&self, laptop: &Laptop) {
        self.introduce(laptop);
        laptop.set_env("AZURE_TENANT_ID", TENANT);
        laptop.set_env("AZURE_CLIENT_ID", CLIENT);
        laptop.set_env("AZURE_CLIENT_SECRET", &self.entra.secret);
    }

    /// Logs a laptop in as a person, with a script for `az` that does nothing but print tokens.
    /// Returns the file that lists its calls. Both are kept off the laptop, whose disk tests search for tokens.
    pub fn log_in_with_az(&self, laptop: &Laptop) -> Result<PathBuf> {
        self.introduce(laptop);
        let calls = self.folder.join(format!("az-calls-{}", random()));
        let mut cases = String::new();
        for audience in [ARM_AUDIENCE, AKS_AUDIENCE, &self.vault.url(), blob::AUDIENCE] {
            let (token, expires) = self.entra.issue("teammate@lab.test", audience);
            let file = self.folder.join(format!("az-token-{}", random()));
            let printed = json!({ "accessToken": token, "expires_on": expires, "tenant": TENANT });
            fs_err::write(&file, printed.to_string())?;
            let call = format!("'account get-access-token '*'--scope={audience}/.default'*");
            // Asked for a tenant, the real one names no subscription.
            cases += &format!("{call}--tenant*) cat {file:?};;\n");
            cases += &format!("{call}) sed 's/^{{/{{\"subscription\":\"{SUBSCRIPTION}\",/' {file:?};;\n");
        }
        laptop.script("az", &format!("echo \"$*\" >> {calls:?}\ncase \"$*\" in\n{cases}*) exit 2;;\nesac"))?;
        Ok(calls)
    }
}

/// Resource Manager's description of its own cloud, which needs no login.
fn metadata(request: &Request, login_url: &str) -> Option<Response> {
    let host = serve::header(request, "host").filter(|_| request.uri().path() == "/metadata/endpoints")?;
    let cloud = json!({
        "name": "Lab",
        "resourceManager": format!("https://{host}/"),
        "microsoftGraphResourceId": "https://graph.azure.test/",
        "authentication": {
            "loginEndpoint": login_url, "audiences": [ARM_AUDIENCE], "tenant": "common", "identityProvider": "AAD",
        },
        "suffixes": { "storage": "storage.azure.test", "keyVaultDns": "vault.azure.test" },
    });
    Some(serve::json(200, &cloud))
}

/// A resource's id in [`SUBSCRIPTION`].
pub fn resource_id(group: &str, kind: &str, name: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{group}/providers/{kind}/{name}")
}

fn random() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

fn segments(request: &Request) -> Vec<&str> {
    request.uri().path().split('/').filter(|segment| !segment.is_empty()).collect()
}

/// An error as Resource Manager and Key Vault write it.
fn error(status: u16, code: &str, message: &str) -> Response {
    serve::json(status, &json!({ "error": { "code": code, "message": message } }))
}
