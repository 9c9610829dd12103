//! A user's `auth-provider`. kubectl has only `oidc` left, whose ID token is stored in the kubeconfig.

use std::time::SystemTime;

use base64::prelude::*;
use jiff::Timestamp;
use kreach_net::Failure;
use kreach_values::spec::nullable;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::source::Credential;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    name: Option<String>,
    #[serde(deserialize_with = "nullable")]
    config: Config,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Config {
    id_token: Option<SecretString>,
}

impl AuthProvider {
    pub(super) fn is_oidc(&self) -> bool {
        self.name.as_deref() == Some("oidc")
    }

    /// It is never refreshed here. That may use up the refresh token, and kreach does not write the new one back.
    pub(super) fn id_token(&self) -> Result<Credential, Failure> {
        let token = self.config.id_token.clone();
        let expires = token.as_ref().and_then(expiry).filter(|expires| *expires > SystemTime::now());
        expires.and_then(|expires| Credential::new(token, None, Some(expires))).ok_or_else(|| {
            Failure::denied("the `id-token` of the kubeconfig's user is missing or has expired").with_hint(
                "run `kubectl version` outside kreach, which refreshes it even if the cluster does not answer, \
                 or switch the user to an exec plugin, such as kubelogin",
            )
        })
    }
}

fn expiry(token: &SecretString) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.expose_secret().split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<serde_json::Value>(&claims).ok()?.get("exp")?.as_f64()?;
    Timestamp::from_second(seconds as i64).ok().map(Into::into)
}
