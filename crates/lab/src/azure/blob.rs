//! One storage account, `lab`, with one container, `state`. It is addressed as Azurite is: by path.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aws_lc_rs::hmac;
use base64::prelude::*;
use percent_encoding::percent_decode_str;

use super::{Entra, TENANT, query, random, with_headers};
use crate::serve::{self, Request, Response, Server, header};
use crate::{Lab, lock};

pub(super) const AUDIENCE: &str = "https://storage.azure.com";
/// In the order that Shared Key signs them.
const SIGNED_HEADERS: &str = "content-encoding content-language content-length content-md5 content-type date \
                              if-modified-since if-match if-none-match if-unmodified-since range";

pub struct Storage {
    account: Arc<Account>,
    server: Server,
}

struct Account {
    entra: Arc<Entra>,
    key: String,
    signature: String,
    blobs: Mutex<HashMap<String, Vec<u8>>>,
}

impl Storage {
    pub(super) fn start(lab: &Lab, entra: Arc<Entra>) -> Result<Self> {
        let account = Arc::new(Account { entra, key: random(), signature: random(), blobs: Mutex::default() });
        let served = account.clone();
        Ok(Self { account, server: Server::public(lab, move |request| std::future::ready(served.answer(&request)))? })
    }

    pub fn host(&self) -> String {
        self.server.address.to_string()
    }

    /// The container as a Pulumi back end.
    pub fn pulumi_backend(&self) -> String {
        format!("azblob://state?storage_account=lab&localemu=true&domain={}", self.host())
    }

    /// Holds the account's key.
    pub fn connection_string(&self) -> String {
        let key = BASE64_STANDARD.encode(&self.account.key);
        let host = self.host();
        format!("DefaultEndpointsProtocol=https;AccountName=lab;AccountKey={key};BlobEndpoint=https://{host}/lab;")
    }

    /// The one shared access signature that is accepted.
    pub fn sas_token(&self) -> String {
        format!("sv=2021-08-06&sr=c&sp=r&sig={}", self.account.signature)
    }

    pub fn put(&self, blob: &str, content: impl Into<Vec<u8>>) {
        lock(&self.account.blobs).insert(blob.into(), content.into());
    }
}

impl Account {
    fn answer(&self, request: &Request) -> Response {
        let takes_tokens = header(request, "x-ms-version").is_some_and(|version| version >= "2017-11-09");
        let admitted = query(request).get("sig") == Some(&self.signature)
            || header(request, "authorization") == Some(&self.shared_key(request))
            || (takes_tokens && self.entra.admits(request, AUDIENCE));
        if !admitted && header(request, "authorization").is_some_and(|value| value.starts_with("Bearer ")) {
            let challenge = format!("Bearer authorization_uri=https://login.azure.test/{TENANT}/oauth2/authorize");
            let refusal = error(401, "InvalidAuthenticationInfo", "Server failed to authenticate the request.");
            return with_headers(refusal, [("www-authenticate", &challenge)]);
        }
        if !admitted || request.method() != "GET" {
            return error(403, "AuthenticationFailed", "Server failed to authenticate the request.");
        }
        let path = percent_decode_str(request.uri().path()).decode_utf8_lossy();
        let Some(name) = path.strip_prefix("/lab/state/") else {
            return error(404, "ContainerNotFound", "The specified container does not exist.");
        };
        let Some(content) = lock(&self.blobs).get(name).cloned() else {
            return error(404, "BlobNotFound", "The specified blob does not exist.");
        };
        // The SDKs ask for a first range that is larger than any blob here.
        let status = if header(request, "x-ms-range").is_some() { 206 } else { 200 };
        let range = format!("bytes 0-{}/{}", content.len().saturating_sub(1), content.len());
        let headers = [
            ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT"),
            ("x-ms-blob-type", "BlockBlob"),
            ("content-range", &range),
        ];
        with_headers(serve::reply(status, "application/octet-stream", content), headers)
    }

    /// The `Authorization` header that a holder of the key would send.
    fn shared_key(&self, request: &Request) -> String {
        let value = |name| header(request, name).unwrap_or_default();
        let mut lines = vec![request.method().to_string()];
        lines.extend(SIGNED_HEADERS.split(' ').map(|name| value(name).to_owned()));
        let own = request.headers().keys().map(|name| name.as_str()).filter(|name| name.starts_with("x-ms-"));
        lines.extend(
            own.map(|name| (name, format!("{name}:{}", value(name)))).collect::<BTreeMap<_, _>>().into_values(),
        );
        lines.push(format!("/lab{}", request.uri().path()));
        lines.extend(BTreeMap::from_iter(query(request)).iter().map(|(name, value)| format!("{name}:{value}")));
        let signature =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.key.as_bytes()), lines.join("\n").as_bytes());
        format!("SharedKey lab:{}", BASE64_STANDARD.encode(signature))
    }
}

fn error(status: u16, code: &str, message: &str) -> Response {
    let body = format!("<Error><Code>{code}</Code><Message>{message}\nRequestId:{}</Message></Error>", random());
    with_headers(serve::reply(status, "application/xml", body), [("x-ms-error-code", code)])
}
