//! A kubeconfig's user: a token, a client certificate, or a plugin that prints one.

use std::path::Path;

use kreach_input::Ui;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::auth_provider::AuthProvider;
use super::exec::{Exec, Surroundings};
use super::files;
use super::unset::given;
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
    auth_provider: Option<AuthProvider>,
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
        if let Some(fixed) = Credential::new(self.token(around.folder)?, self.certificate(around.folder)?, None) {
            return Ok(Some(fixed));
        }
        match (&self.exec, &self.auth_provider) {
            (Some(exec), _) => exec.run(around, ui).await.map(Some),
            (None, Some(provider)) if provider.is_oidc() => provider.id_token().map(Some),
            _ => self.check_usable().map(|()| None),
        }
    }

    pub(super) fn check_usable(&self) -> Result<(), Failure> {
        let has_other_login = self.auth_provider.as_ref().map_or(self.username.is_some(), |it| !it.is_oidc());
        if has_other_login && self.exec.is_none() && !self.has_static_credential() {
            return Err(Failure::invalid(
                "the kubeconfig's user has an auth-provider or a password, which kreach cannot use",
            )
            .with_hint("switch it to an exec plugin, such as kubelogin"));
        }
        Ok(())
    }

    /// Reads no file.
    pub(super) fn has_static_credential(&self) -> bool {
        let written = [&self.token, &self.client_certificate_data];
        written.into_iter().flatten().any(|secret| !secret.expose_secret().is_empty())
            || self.token_file.is_some()
            || self.client_certificate.is_some()
    }

    /// The file wins, but `token` stands in while that is missing or empty.
    fn token(&self, folder: &Path) -> Result<Option<SecretString>, Failure> {
        let trimmed = |token: &SecretString| {
            Some(token.expose_secret().trim()).filter(|token| !token.is_empty()).map(SecretString::from)
        };
        let written = self.token.as_ref().and_then(trimmed);
        match self.token_file.as_ref().map(|path| files::read(&files::resolve(folder, path))) {
            Some(Ok(read)) => Ok(trimmed(&read).or(written)),
            Some(Err(failure)) if written.is_none() => Err(failure),
            _ => Ok(written),
        }
    }

    /// A key that has no certificate is ignored.
    fn certificate(&self, folder: &Path) -> Result<Option<(String, SecretString)>, Failure> {
        let chain = pem("client-certificate-data", &self.client_certificate_data, &self.client_certificate, folder)?;
        let Some(chain) = chain else { return Ok(None) };
        let key = pem("client-key-data", &self.client_key_data, &self.client_key, folder)?.ok_or_else(|| {
            Failure::invalid("the kubeconfig's user has only half of a client certificate")
                .with_hint("it needs both the certificate and its key")
        })?;
        Ok(Some((chain.expose_secret().to_owned(), key)))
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
        None => path.as_ref().map(|path| files::read(&files::resolve(folder, path))).transpose(),
    }
}
