//! What a client tells its credential plugin, in `KUBERNETES_EXEC_INFO`.

use base64::prelude::*;
use kreach_front::{LocalIdentity, PLACEHOLDER_DOMAIN};
use kreach_net::{Failure, Target};

const API_VERSIONS: [&str; 2] = ["client.authentication.k8s.io/v1beta1", "client.authentication.k8s.io/v1"];

pub struct ExecInfo {
    pub api_version: &'static str,
    pub server: Option<String>,
    /// The PEM bundle that the client will check the server against.
    authorities: Option<Vec<u8>>,
    tls_server_name: Option<String>,
}

impl ExecInfo {
    pub fn from_env() -> Self {
        let text = std::env::var("KUBERNETES_EXEC_INFO").unwrap_or_default();
        let info: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let setting = |key: &str| info["spec"]["cluster"][key].as_str().map(str::to_owned);
        let api_version = API_VERSIONS.into_iter().find(|version| info["apiVersion"] == *version);
        Self {
            api_version: api_version.unwrap_or(API_VERSIONS[0]),
            server: setting("server"),
            authorities: setting("certificate-authority-data").and_then(|data| BASE64_STANDARD.decode(data).ok()),
            tls_server_name: setting("tls-server-name"),
        }
    }

    /// Fails if the client is about to connect to kreach's own TLS server, and will refuse its certificate.
    pub fn check_trust_in_front(&self) -> Result<(), Failure> {
        let target = self.server.as_deref().and_then(|server| Target::of_url(server).ok());
        let Some(front) = target.filter(|target| target.host().ends_with(PLACEHOLDER_DOMAIN)) else { return Ok(()) };
        let refuse = |argument: &str, variable: &str| {
            Err(Failure::invalid(format!("a provider's `{argument}` does not fit {}", front.host()))
                .with_hint(format!("unset {variable}, and remove that argument from the provider block")))
        };
        if self.authorities.as_ref().is_some_and(|bundle| !LocalIdentity::is_among(bundle)) {
            return refuse("cluster_ca_certificate", "KUBE_CLUSTER_CA_CERT_DATA");
        }
        if self.tls_server_name.as_ref().is_some_and(|name| name != front.host()) {
            return refuse("tls_server_name", "KUBE_TLS_SERVER_NAME");
        }
        Ok(())
    }
}
