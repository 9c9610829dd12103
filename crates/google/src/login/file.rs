//! A credentials file, of any of the types that Google's libraries take as application defaults.

use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::*;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Request;
use http::header::AUTHORIZATION;
use kreach_net::http::HttpClient;
use kreach_net::{Dial, Failure};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use super::external::ExternalAccount;
use super::token::{SCOPES, Token, USUAL_TOKEN_URL, form};

const ASSERTION_SECONDS: i64 = 3600;
const NEW_LOGIN: &str = "a new login: run `gcloud auth application-default login`";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Credentials {
    AuthorizedUser(Refreshed),
    ExternalAccountAuthorizedUser(Refreshed),
    ServiceAccount(ServiceAccount),
    ExternalAccount(ExternalAccount),
    ImpersonatedServiceAccount {
        source_credentials: Box<Self>,
        service_account_impersonation_url: String,
        delegates: Option<Vec<String>>,
    },
}

#[derive(Deserialize)]
pub(super) struct Refreshed {
    client_id: String,
    client_secret: SecretString,
    refresh_token: SecretString,
    #[serde(alias = "token_uri")]
    token_url: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct ServiceAccount {
    client_email: String,
    private_key: SecretString,
    private_key_id: Option<String>,
    token_uri: Option<String>,
}

impl Credentials {
    /// `origin` names the file or the variable.
    pub(super) fn parse(origin: &str, text: &str) -> Result<Self, Failure> {
        // serde's own message could quote a secret value.
        serde_json::from_str(text).map_err(|_| {
            Failure::invalid(format!("{origin} does not hold Google credentials of a type that kreach knows"))
                .with_hint("it should be the JSON of a user, a service account's key, a federation or an impersonation, with no quotes around it")
        })
    }

    pub(super) fn token<'a>(
        &'a self,
        http: &'a HttpClient,
        dial: &'a Arc<dyn Dial>,
    ) -> BoxFuture<'a, Result<Token, Failure>> {
        let token = async move {
            match self {
                Self::AuthorizedUser(user) => user.refresh(http, false).await,
                Self::ExternalAccountAuthorizedUser(user) => user.refresh(http, true).await,
                Self::ServiceAccount(account) => account.token(http).await,
                Self::ExternalAccount(account) => account.token(http, dial).await,
                Self::ImpersonatedServiceAccount {
                    source_credentials,
                    service_account_impersonation_url,
                    delegates,
                } => {
                    let source = source_credentials.token(http, dial).await?;
                    source
                        .impersonate(http, service_account_impersonation_url, delegates.as_deref().unwrap_or_default())
                        .await
                }
            }
        };
        token.boxed()
    }
}

impl Refreshed {
    /// The service for federated users takes its client in a header, and the other in the form.
    async fn refresh(&self, http: &HttpClient, is_federated: bool) -> Result<Token, Failure> {
        let mut request = Request::post(self.token_url.as_deref().unwrap_or(USUAL_TOKEN_URL));
        let mut fields = vec![("grant_type", "refresh_token"), ("refresh_token", self.refresh_token.expose_secret())];
        let secret = self.client_secret.expose_secret();
        if is_federated {
            let client = BASE64_STANDARD.encode(format!("{}:{secret}", self.client_id));
            request = request.header(AUTHORIZATION, format!("Basic {client}"));
        } else {
            fields.extend([("client_id", self.client_id.as_str()), ("client_secret", secret)]);
        }
        Token::granted(http, form(request, &fields)?, NEW_LOGIN).await
    }
}

impl ServiceAccount {
    async fn token(&self, http: &HttpClient) -> Result<Token, Failure> {
        let assertion = self.assertion().ok_or_else(|| {
            Failure::invalid(format!("the key of {} is not an RSA key in PEM", self.client_email))
                .with_hint("use the file as Google gave it")
        })?;
        let fields = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
        let request = form(Request::post(self.token_uri.as_deref().unwrap_or(USUAL_TOKEN_URL)), &fields)?;
        let token = Token::granted(http, request, "a key that has not been deleted, and a clock that is right").await?;
        Ok(Token { email: Some(self.client_email.clone()), ..token })
    }

    fn assertion(&self) -> Option<String> {
        let key = match PrivateKeyDer::from_pem_slice(self.private_key.expose_secret().as_bytes()).ok()? {
            PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            other => RsaKeyPair::from_pkcs8(other.secret_der()),
        };
        let key = key.ok()?;
        let now = jiff::Timestamp::now().as_second();
        let header = json!({ "alg": "RS256", "typ": "JWT", "kid": self.private_key_id });
        let claims = json!({
            "iss": self.client_email,
            "scope": SCOPES.join(" "),
            "aud": USUAL_TOKEN_URL,
            "iat": now,
            "exp": now + ASSERTION_SECONDS,
        });
        let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
        Some(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}
