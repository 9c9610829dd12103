//! Verifies an EKS token by the rules of aws-iam-authenticator's `pkg/token`.

use std::collections::HashMap;

use base64::prelude::*;

use crate::aws::sigv4::{Claim, query_pairs};
use crate::aws::{Account, Keys};

const ALLOWED: [&str; 9] = [
    "Action",
    "Version",
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-Security-Token",
    "X-Amz-Signature",
    "X-Amz-SignedHeaders",
];

pub(super) fn verify(token: &str, cluster: &str, account: &Account) -> Option<Keys> {
    let url = BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.")?).ok()?;
    let url = http::Uri::try_from(url).ok()?;
    let request = http::Request::get(&url).header("host", url.host()?).header("x-k8s-aws-id", cluster);
    let request = request.body(bytes::Bytes::new()).ok()?;
    let claim = Claim::of(&request)?;
    let pairs = query_pairs(&request);
    let query: HashMap<_, _> = pairs.iter().map(|(key, value)| (&**key, &**value)).collect();
    let well_formed = token.len() <= 4096
        && url.scheme_str() == Some("https")
        && url.host() == Some(&format!("sts.{}.amazonaws.com", claim.region))
        && url.path() == "/"
        && query.len() == pairs.len()
        && query.keys().all(|key| ALLOWED.contains(key))
        && query.get("Action") == Some(&"GetCallerIdentity")
        && query.get("X-Amz-Expires")?.parse::<u32>().ok()? <= 900
        && claim.service == "sts"
        && claim.signed_headers.split(';').any(|name| name == "x-k8s-aws-id");
    claim.verify(&request, account).ok().filter(|_| well_formed)
}
