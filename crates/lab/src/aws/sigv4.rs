//! Verifies SigV4, in headers or in the query, written from AWS's description of the algorithm.

use aws_lc_rs::{digest, hmac};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Account, Keys};
use crate::serve::{Request, header};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);

const AWS4: Dialect = Dialect { name: "AWS4", date_header: "X-Amz-Date" };

/// Outscale has the same algorithm under other names.
pub(crate) struct Dialect {
    pub name: &'static str,
    pub date_header: &'static str,
}

/// What a request says about its own signature.
pub(crate) struct Claim {
    dialect: &'static str,
    pub service: String,
    pub region: String,
    pub signed_headers: String,
    key_id: String,
    scope: String,
    date: String,
    token: Option<String>,
    signature: String,
}

impl Claim {
    pub(crate) fn of(request: &Request) -> Option<Self> {
        Self::in_dialect(request, AWS4)
    }

    pub(crate) fn in_dialect(request: &Request, dialect: Dialect) -> Option<Self> {
        let query = query_pairs(request);
        let in_query = |name: &str| query.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone());
        let field = |name: &str| match header(request, "authorization") {
            Some(value) => {
                let mut fields = value.strip_prefix(dialect.name)?.strip_prefix("-HMAC-SHA256 ")?.split(',');
                fields.find_map(|field| Some(field.trim().strip_prefix(name)?.strip_prefix('=')?.to_owned()))
            }
            None => in_query(&format!("X-Amz-{name}")),
        };
        let either = |name: &str| header(request, name).map(str::to_owned).or_else(|| in_query(name));
        let credential = field("Credential")?;
        let (key_id, scope) = credential.split_once('/')?;
        let parts = scope.strip_suffix(&format!("/{}_request", dialect.name.to_lowercase()))?.split('/');
        let [_, region, service] = parts.collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            dialect: dialect.name,
            service: service.to_owned(),
            region: region.to_owned(),
            signed_headers: field("SignedHeaders")?,
            key_id: key_id.to_owned(),
            scope: scope.to_owned(),
            date: either(dialect.date_header)?,
            token: either("X-Amz-Security-Token"),
            signature: field("Signature")?,
        })
    }

    /// The signer's keys, or the code of the error that AWS gives.
    pub(crate) fn verify(&self, request: &Request, account: &Account) -> Result<Keys, &'static str> {
        let keys = account.keys(&self.key_id).filter(|keys| keys.token == self.token).ok_or("InvalidClientTokenId")?;
        if keys.expires.is_some_and(|expiry| expiry < account.now()) {
            return Err("ExpiredToken");
        }
        let signed_at = Timestamp::strptime("%Y%m%dT%H%M%SZ%z", format!("{}+0000", self.date));
        if !signed_at.is_ok_and(|time| account.now().duration_since(time).abs() <= CLOCK_SKEW) {
            return Err("RequestExpired");
        }
        let canonical = self.canonical_request(request).ok_or("SignatureDoesNotMatch")?;
        let text =
            format!("{}-HMAC-SHA256\n{}\n{}\n{}", self.dialect, self.date, self.scope, sha256(canonical.as_bytes()));
        let mac = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let key = self.scope.split('/').fold(format!("{}{}", self.dialect, keys.secret).into_bytes(), mac);
        if hex::encode(mac(key, &text)) == self.signature { Ok(keys) } else { Err("SignatureDoesNotMatch") }
    }

    fn canonical_request(&self, request: &Request) -> Option<String> {
        let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let path = request.uri().path();
        let is_s3 = self.service == "s3";
        let path = if is_s3 { path.to_owned() } else { path.split('/').map(encode).collect::<Vec<_>>().join("/") };
        let signed = query_pairs(request).into_iter().filter(|(key, _)| key != "X-Amz-Signature");
        let mut query: Vec<_> = signed.map(|(key, value)| (encode(&key), encode(&value))).collect();
        query.sort();
        let query = query.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("&");
        self.signed_headers.split(';').find(|name| *name == "host")?;
        let mut headers = String::new();
        for name in self.signed_headers.split(';') {
            headers += &format!("{name}:{}\n", header(request, name)?.split_whitespace().collect::<Vec<_>>().join(" "));
        }
        let payload = if is_s3 { header(request, "x-amz-content-sha256")?.to_owned() } else { sha256(request.body()) };
        Some(format!("{}\n{path}\n{query}\n{headers}\n{}\n{payload}", request.method(), self.signed_headers))
    }
}

pub(super) fn query_pairs(request: &Request) -> Vec<(String, String)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = request.uri().query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    pairs
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(key, value)| (decode(key), decode(value)))
        .collect()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}
