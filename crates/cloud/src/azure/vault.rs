//! Key Vault: reads a secret, and decrypts under a key.

use base64::prelude::*;
use bytes::Bytes;
use http::Request;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::Deserialize;
use serde_json::json;
use url::{Position, Url};

use super::request::{CallContext, built};
use super::{Account, Azure};

const API_VERSION: &str = "7.4";

#[derive(Deserialize)]
struct Reply {
    value: SecretString,
}

/// `url` is `https://VAULT/secrets/NAME`, perhaps with a version.
pub async fn secret(azure: &Azure, url: &str) -> Result<SecretString, Failure> {
    let item = Item::parse(url, "secrets", &azure.cloud.vault_suffix)?;
    let purpose = CallContext { action: format!("read {}", item.url), role: "the Key Vault Secrets User role" };
    let request = Request::get(format!("{}?api-version={API_VERSION}", item.url)).body(Bytes::new());
    item.call(azure, &purpose, request).await
}

/// `url` is `https://VAULT/keys/NAME`, perhaps with a version, and `ciphertext` is in unpadded base64url.
pub async fn decrypt(azure: &Azure, url: &str, algorithm: &str, ciphertext: &str) -> Result<SecretSlice<u8>, Failure> {
    let item = Item::parse(url, "keys", &azure.cloud.vault_suffix)?;
    let purpose = CallContext { action: format!("decrypt with {}", item.url), role: "the Key Vault Crypto User role" };
    let request = Request::post(format!("{}/decrypt?api-version={API_VERSION}", item.url))
        .header(http::header::CONTENT_TYPE, "application/json")
        .body(json!({ "alg": algorithm, "value": ciphertext }).to_string().into());
    let encoded = item.call(azure, &purpose, request).await?;
    let plaintext = BASE64_URL_SAFE_NO_PAD.decode(encoded.expose_secret().trim_end_matches('='));
    plaintext
        .map(Into::into)
        .map_err(|_| Failure::invalid(format!("cannot {}: the reply is not base64", purpose.action)))
}

/// A secret or a key in one of this cloud's vaults.
#[derive(Debug)]
struct Item {
    url: String,
    audience: String,
}

impl Item {
    /// A URL may come from a state file that others can write, so its host must be a vault's before it gets a token.
    fn parse(text: &str, collection: &str, suffix: &str) -> Result<Self, Failure> {
        let invalid = |cause: String| {
            Failure::invalid(cause).with_hint(format!("one looks like https://VAULT.{suffix}/{collection}/NAME"))
        };
        let url = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "https");
        let url = url.ok_or_else(|| invalid("the Key Vault URL is not an https:// URL".into()))?;
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let domains = [suffix.to_owned(), suffix.replacen("vault.", "managedhsm.", 1)];
        let domain = domains.iter().find(|domain| host == *domain || host.ends_with(&format!(".{domain}")));
        let domain = domain
            .filter(|domain| !domain.is_empty())
            .ok_or_else(|| invalid(format!("{host} is not a key vault of this Azure cloud, so it gets no token")))?;
        let path = url.path().trim_matches('/');
        match path.split('/').collect::<Vec<_>>()[..] {
            [first, _] | [first, _, _] if first == collection => {
                Ok(Self { url: format!("https://{host}/{path}"), audience: format!("https://{domain}") })
            }
            _ => Err(invalid(format!("https://{host}/{path} names none of the vault's {collection}"))),
        }
    }

    async fn call(
        &self,
        azure: &Azure,
        purpose: &CallContext<'_>,
        request: http::Result<Request<Bytes>>,
    ) -> Result<SecretString, Failure> {
        let reply = azure.authorized(&self.audience, Account::Default, built(request)?).await?;
        Ok(purpose.json::<Reply>(&reply)?.value)
    }
}

#[cfg(test)]
mod tests {
    use super::Item;

    #[test]
    fn only_this_clouds_vaults_get_a_token() {
        let audience = |url| Item::parse(url, "keys", "vault.example").map(|item| item.audience).ok();
        assert_eq!(audience("https://Team.vault.example:443/keys/k/1/").unwrap(), "https://vault.example");
        assert_eq!(audience("https://team.managedhsm.example/keys/k").unwrap(), "https://managedhsm.example");
        for url in [
            "https://notvault.example/keys/k",
            "https://team.vault.example.test/keys/k",
            "https://team.vault.example@other.test/keys/k",
            "http://team.vault.example/keys/k",
            "https://team.vault.example/secrets/k",
        ] {
            assert_eq!(audience(url), None, "{url}");
        }
    }
}
