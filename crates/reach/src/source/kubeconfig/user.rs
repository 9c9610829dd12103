//! A kubeconfig's user: a token, a client certificate, or a plugin that prints one.

use std::path::Path;

use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::exec::{Exec, Surroundings};
use super::unset::given;
use crate::Ui;
use crate::reference::read_file;
use crate::source::{Credential, decode_pem};

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    token: Option<SecretString>,
    #[serde(rename = "tokenFile", deserialize_with = "given")]
    token_file: Option<String>,
    #[serde(deserialize_with = "given")]
    client_certificate: Option<String>,
    client_certificate_data: Option<SecretString>,
    #[serde(deserialize_with = "given")]
    client_key: Option<String>,
    client_key_data: Option<SecretString>,
    pub exec: Option<Exec>,
    auth_provider: Option<serde::de::IgnoredAny>,
    #[serde(deserialize_with = "given")]
    username: Option<String>,
}

impl User {
    /// As in client-go, a static credential means that the plugin is not run.
    pub(super) async fn credential(
        &self,
        around: &Surroundings<'_>,
        ui: &dyn Ui,
    ) -> Result<Option<Credential>, Failure> {
        let folder = around.folder;
        let token = match &self.token_file {
            Some(path) => Some(read_file(&folder.join(path))?),
            None => self.token.clone(),
        };
        let token = token.map(|token| SecretString::from(token.expose_secret().trim()));
        let chain = pem("client-certificate-data", &self.client_certificate_data, &self.client_certificate, folder)?;
        let key = pem("client-key-data", &self.client_key_data, &self.client_key, folder)?;
        if chain.is_some() != key.is_some() {
            return Err(Failure::invalid("the kubeconfig's user has only half of a client certificate")
                .with_hint("it needs both the certificate and its key"));
        }
        let certificate = chain.map(|chain| chain.expose_secret().to_owned()).zip(key);
        match (Credential::new(token.filter(|token| !token.expose_secret().is_empty()), certificate, None), &self.exec)
        {
            (Some(credential), _) => Ok(Some(credential)),
            (None, Some(exec)) => exec.run(around, ui).await.map(Some),
            (None, None) if self.auth_provider.is_some() || self.username.is_some() => Err(Failure::invalid(
                "the kubeconfig's user has an auth-provider or a password, which kreach cannot use",
            )
            .with_hint("switch it to an exec plugin, such as kubelogin")),
            (None, None) => Ok(None),
        }
    }
}

fn pem(
    key: &str,
    data: &Option<SecretString>,
    path: &Option<String>,
    folder: &Path,
) -> Result<Option<SecretString>, Failure> {
    match data.as_ref().map(ExposeSecret::expose_secret).filter(|data| !data.is_empty()) {
        Some(data) => Ok(Some(String::from_utf8_lossy(&decode_pem(key, data)?).as_ref().into())),
        None => path.as_ref().map(|path| read_file(&folder.join(path))).transpose(),
    }
}
