//! Blob Storage: reads one blob, with an Entra token, an account key or a shared access signature.

use aws_lc_rs::hmac;
use base64::prelude::*;
use bytes::Bytes;
use http::Request;
use jiff::fmt::rfc2822::DateTimePrinter;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretString};

use super::error::Refusal;
use super::request::{built, secret_header, send_with_retries};
use super::{Account, Azure};
use crate::{Object, path_segment};

const API_VERSION: &str = "2021-08-06";
/// The same in every cloud.
const AUDIENCE: &str = "https://storage.azure.com";

#[derive(Debug, Clone)]
pub struct Container {
    /// The account's blob endpoint, without a final slash.
    pub endpoint: String,
    pub name: String,
    pub access: Access,
}

#[derive(Debug, Clone)]
pub enum Access {
    Entra,
    Key { account: String, key: SecretString },
    Signature(SecretString),
}

/// What follows an account's name in its blob endpoint, in this cloud.
pub fn domain(azure: &Azure) -> String {
    format!("blob.{}", azure.cloud.storage_suffix)
}

impl Container {
    /// `None` if there is no such blob.
    pub async fn get(&self, azure: &Azure, blob: &str) -> Result<Option<Object>, Failure> {
        let path = std::iter::once(&*self.name).chain(blob.split('/')).map(path_segment).collect::<Vec<_>>().join("/");
        let url = format!("{}/{path}", self.endpoint);
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&jiff::Timestamp::now()).unwrap_or_default();
        let get = |url: &str| {
            built(Request::get(url).header("x-ms-date", &date).header("x-ms-version", API_VERSION).body(Bytes::new()))
        };
        let (reply, needs) = match &self.access {
            Access::Entra if !url.starts_with("https://") => {
                return Err(Failure::invalid(format!("{} is not an https:// URL, so it gets no token", self.endpoint)));
            }
            Access::Entra => {
                (azure.authorized(AUDIENCE, Account::Default, get(&url)?).await?, "the Storage Blob Data Reader role")
            }
            Access::Signature(signature) => {
                let request = get(&format!("{url}?{}", signature.expose_secret().trim_start_matches('?')))?;
                (send_with_retries(&azure.http, request).await?, "a signature that allows reading and has not expired")
            }
            Access::Key { account, key } => {
                let mut request = get(&url)?;
                let signature = shared_key_signature(account, key, request.uri().path(), &date)?;
                let header = secret_header(&format!("SharedKey {account}:{signature}"))?;
                request.headers_mut().insert(http::header::AUTHORIZATION, header);
                (send_with_retries(&azure.http, request).await?, "the storage account's current key")
            }
        };
        if reply.status().is_success() {
            return Ok(Some(reply.into()));
        }
        match Refusal::read(&reply, &[]) {
            refusal if refusal.code.as_deref() == Some("BlobNotFound") => Ok(None),
            refusal => Err(refusal.explain(&format!("read {url}"), needs)),
        }
    }
}

/// Shared Key authorization: the verb, eleven standard headers that we do not send, ours, and the resource.
fn shared_key_signature(account: &str, key: &SecretString, path: &str, date: &str) -> Result<String, Failure> {
    let key = BASE64_STANDARD.decode(key.expose_secret());
    let key = key.map_err(|_| Failure::invalid(format!("the key of the storage account {account} is not base64")))?;
    let text = format!("GET{}x-ms-date:{date}\nx-ms-version:{API_VERSION}\n/{account}{path}", "\n".repeat(12));
    Ok(BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes())))
}
