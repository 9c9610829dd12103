//! Pulumi's secrets providers: gets a stack's key from a passphrase, Key Vault or KMS, and decrypts its values.

use std::num::NonZeroU32;
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::pbkdf2;
use base64::prelude::*;
use kreach_cloud::aws::{AwsSettings, secrets};
use kreach_cloud::azure::vault;
use kreach_cloud::variable;
use kreach_input::{Text, Ui};
use kreach_net::{Failure, FailureKind};
use secrecy::{ExposeSecret, ExposeSecretMut, SecretSlice, SecretString};
use serde_json::Value;

use super::options::ResourceUrl;
use super::service::Service;
use super::{Clouds, Error, blocking};

const ROUNDS: NonZeroU32 = NonZeroU32::new(1_000_000).expect("it is not zero");
/// What the value stored with the salt decrypts to.
const CHECK_VALUE: &[u8] = b"pulumi";

#[derive(Clone)]
pub(super) enum Decrypter {
    Key { key: SecretSlice<u8>, stack: String },
    Service(Box<Service>),
    Base64,
}

impl Decrypter {
    /// `provider` is the state's `secrets_providers`.
    pub(super) async fn open(
        provider: &Value,
        service: Option<&Service>,
        stack: &str,
        clouds: &Clouds,
        ui: &dyn Ui,
    ) -> Result<Self, Error> {
        let setting = |name| provider["state"][name].as_str().ok_or_else(|| damaged(stack));
        let key = match (provider["type"].as_str().unwrap_or_default(), service) {
            ("passphrase", _) => {
                let salt = setting("salt")?.to_owned();
                let passphrase = passphrase(stack, ui).await?;
                let stack = stack.to_owned();
                blocking(move || Ok(derive(&passphrase, &salt, &stack)?)).await?
            }
            ("cloud", _) => {
                let wrapped = BASE64_STANDARD.decode(setting("encryptedkey")?).map_err(|_| damaged(stack))?;
                unwrap(&ResourceUrl::parse(setting("url")?), &wrapped, clouds).await?
            }
            ("service", Some(service)) => return Ok(Self::Service(service.clone().into())),
            ("b64", _) => return Ok(Self::Base64),
            (other, _) => return Err(Error::NeedsCli(format!("its secrets provider {other:?}"))),
        };
        Ok(Self::Key { key, stack: stack.to_owned() })
    }

    pub(super) async fn decrypt(&self, ciphertext: &str) -> Result<SecretSlice<u8>, Error> {
        match self {
            Self::Key { key, stack } => Ok(open_sealed(key.expose_secret(), ciphertext).ok_or_else(|| damaged(stack))?),
            Self::Service(service) => service.decrypt(ciphertext).await,
            Self::Base64 => Ok(BASE64_STANDARD.decode(ciphertext).unwrap_or_default().into()),
        }
    }
}

fn damaged(stack: &str) -> Failure {
    Failure::invalid(format!("the secrets of the stack {stack} are damaged, or were encrypted under another key"))
        .with_hint("check that `pulumi stack output --show-secrets` works")
}

/// The variable wins even when it is empty, as it does in Pulumi.
async fn passphrase(stack: &str, ui: &dyn Ui) -> Result<SecretString, Failure> {
    if let Ok(passphrase) = std::env::var("PULUMI_CONFIG_PASSPHRASE") {
        return Ok(passphrase.into());
    }
    if let Some(path) = variable("PULUMI_CONFIG_PASSPHRASE_FILE") {
        let unreadable = |error| Failure::invalid(format!("PULUMI_CONFIG_PASSPHRASE_FILE: {error}"));
        return Ok(Text::read(Path::new(&path)).map_err(unreadable)?.as_str().trim().into());
    }
    ui.passphrase(&format!("Passphrase for the stack {stack}: ")).await.ok_or_else(|| {
        Failure::denied(format!("the secrets of the stack {stack} need its passphrase"))
            .with_hint("set PULUMI_CONFIG_PASSPHRASE or PULUMI_CONFIG_PASSPHRASE_FILE, or run kreach on a terminal")
    })
}

/// `salt` is `v1:SALT:` and then the check value, sealed.
fn derive(passphrase: &SecretString, salt: &str, stack: &str) -> Result<SecretSlice<u8>, Failure> {
    let (salt, check) = salt.strip_prefix("v1:").and_then(|rest| rest.split_once(':')).ok_or_else(|| damaged(stack))?;
    let salt = BASE64_STANDARD.decode(salt).map_err(|_| damaged(stack))?;
    let mut key = SecretSlice::from(vec![0; AES_256_GCM.key_len()]);
    let secret = passphrase.expose_secret().as_bytes();
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, &salt, secret, key.expose_secret_mut());
    match open_sealed(key.expose_secret(), check) {
        Some(value) if value.expose_secret() == CHECK_VALUE => Ok(key),
        _ => Err(Failure::denied(format!("the passphrase for the stack {stack} is wrong")).with_hint(
            "check PULUMI_CONFIG_PASSPHRASE, which wins over PULUMI_CONFIG_PASSPHRASE_FILE even when empty",
        )),
    }
}

/// `sealed` is `v1:NONCE:DATA`, with the tag at the end of the data.
fn open_sealed(key: &[u8], sealed: &str) -> Option<SecretSlice<u8>> {
    let (nonce, data) = sealed.strip_prefix("v1:")?.split_once(':')?;
    let nonce = Nonce::try_assume_unique_for_key(&BASE64_STANDARD.decode(nonce).ok()?).ok()?;
    let mut data = BASE64_STANDARD.decode(data).ok()?;
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).ok()?);
    let length = key.open_in_place(nonce, Aad::empty(), &mut data).ok()?.len();
    data.truncate(length);
    Some(data.into())
}

async fn unwrap(url: &ResourceUrl<'_>, wrapped: &[u8], clouds: &Clouds) -> Result<SecretSlice<u8>, Error> {
    match url.scheme {
        "azurekeyvault" => {
            // Most releases stored the text that Key Vault takes; a few stored its bytes.
            let as_text = str::from_utf8(wrapped).ok().filter(|text| BASE64_URL_SAFE_NO_PAD.decode(text).is_ok());
            let ciphertext = as_text.map_or_else(|| BASE64_URL_SAFE_NO_PAD.encode(wrapped), str::to_owned);
            let algorithm = url.option("algorithm").unwrap_or_else(|| "RSA-OAEP-256".into());
            let key = vault::decrypt(&clouds.azure()?, &format!("https://{}", url.path), &algorithm, &ciphertext).await;
            Ok(key.map_err(|failure| match (failure.kind, &failure.hint) {
                (FailureKind::Invalid, None) => {
                    failure.with_hint("if the key was rotated, the stack must name its old version")
                }
                _ => failure,
            })?)
        }
        // Following it would send a signed request wherever the state says.
        "awskms" if url.option("endpoint").is_some() => Err(Error::NeedsCli("a KMS key with its own endpoint".into())),
        "awskms" => {
            let key = url.path.trim_start_matches('/');
            let settings = url.aws_settings();
            let region = secrets::region_of(key).map(str::to_owned).or(settings.region);
            let aws = clouds.aws(AwsSettings { region, ..settings }).await?;
            let context = url.options.iter();
            let context =
                context.filter_map(|(name, value)| Some((name.strip_prefix("context_")?.to_owned(), value.clone())));
            Ok(secrets::decrypt(&aws, key, wrapped, &context.collect()).await?)
        }
        other => Err(Error::NeedsCli(format!("its {other}:// key"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sealed by Python's `hashlib` and `cryptography`, under the passphrase `open sesame`.
    const SALT: &str = "v1:0QHO/J5QucQ=:v1:Oqr3uZJOcorOjsTl:DSbyXbyWelYPIH8Cp+E7NgmC/JGfXg==";
    const SEALED: &str = "v1:qMAGXrewGZEucuoI:pW+bPzk7AQkZdeJy5d2BsDEdQb8jLnZ3o5U=";

    #[test]
    fn only_the_right_passphrase_opens_a_value() {
        let key = derive(&"open sesame".into(), SALT, "s").unwrap();
        assert_eq!(open_sealed(key.expose_secret(), SEALED).unwrap().expose_secret(), br#""treasure""#);
        assert!(open_sealed(key.expose_secret(), &SEALED[..SEALED.len() - 4]).is_none());
        let wrong = derive(&"open barley".into(), SALT, "s").unwrap_err();
        assert_eq!(wrong.message, "the passphrase for the stack s is wrong");
    }
}
