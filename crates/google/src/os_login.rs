//! OS Login: SSH keys in the caller's own profile.

use aws_lc_rs::digest::{SHA256, digest};
use http::Method;
use jiff::Timestamp;
use kreach_cloud::path_segment;
use kreach_net::{Failure, FailureKind};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::Google;
use crate::call::Call;
use crate::compute::InstanceName;
use crate::error::Purpose;
use crate::name::query;
use crate::properties::endpoint;

const API: &str = "oslogin";
const NEEDS: &str =
    "roles/compute.osLogin; a user from another organisation also needs roles/compute.osLoginExternalUser";

/// Connects while the first login is under way, since a key will probably be imported next.
pub fn prepare(google: &Google) {
    endpoint(API, "").iter().for_each(|url| google.open_ahead(url));
}

/// Learns whose profile it is, so that an import need not wait for that. The import reports any failure.
pub async fn find_profile(google: &Google) {
    let _ = google.login.email().await;
}

/// Gives the caller's user name on that instance.
pub async fn import_key(google: &Google, on: &InstanceName, key: &str, expires: Timestamp) -> Result<String, Failure> {
    let parameters = query(&[("projectId", &on.project), ("regions", on.region())]);
    let url = format!("{}:importSshPublicKey?{parameters}", profile_url(google).await?);
    let body = json!({ "key": key, "expirationTimeUsec": expires.as_microsecond().to_string() });
    let purpose = Purpose { action: "add a key to your OS Login profile".to_owned(), needs: NEEDS };
    let reply: Value = google.call(&purpose, Call::get(API, url).with(Method::POST, body)).await?;
    let accounts = reply["loginProfile"]["posixAccounts"].as_array().map_or(&[][..], Vec::as_slice);
    let account = accounts.iter().find(|account| account["primary"] == true).or(accounts.first());
    let name = account.and_then(|account| account["username"].as_str()).map(str::to_owned);
    name.ok_or_else(|| Failure::denied("your OS Login profile has no user name").with_hint(format!("you need {NEEDS}")))
}

/// It is no failure if the key has gone already.
pub async fn delete_key(google: &Google, key: &str) -> Result<(), Failure> {
    let url = format!("{}/sshPublicKeys/{}", profile_url(google).await?, hex::encode(digest(&SHA256, key.as_bytes())));
    let purpose = Purpose { action: "remove a key from your OS Login profile".to_owned(), needs: NEEDS };
    match google.call::<IgnoredAny>(&purpose, Call { method: Method::DELETE, ..Call::get(API, url) }).await {
        Err(error) if error.failure.kind != FailureKind::Missing => Err(error.failure),
        _ => Ok(()),
    }
}

async fn profile_url(google: &Google) -> Result<String, Failure> {
    Ok(format!("{}v1/users/{}", endpoint(API, "")?, path_segment(&google.login.email().await?)))
}
