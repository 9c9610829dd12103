//! Secret Manager.

use base64::prelude::*;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::Deserialize;

use crate::Google;
use crate::call::Call;
use crate::error::Purpose;
use crate::name::checked;
use crate::properties::endpoint;

const API: &str = "secretmanager";

/// `name` is `projects/P[/locations/L]/secrets/S[/versions/V]`. With no version, it is the latest.
pub async fn access(google: &Google, name: &str) -> Result<SecretSlice<u8>, Failure> {
    #[derive(Deserialize)]
    struct Reply {
        payload: Payload,
    }
    #[derive(Deserialize)]
    struct Payload {
        /// Left out if it is empty.
        #[serde(default)]
        data: SecretString,
    }
    let purpose =
        Purpose { action: format!("read the secret {name}"), needs: "roles/secretmanager.secretAccessor on it" };
    let reply: Reply = google.call(&purpose, Call::get(API, url_of(name)?)).await?;
    let decoded = BASE64_STANDARD.decode(reply.payload.data.expose_secret());
    decoded.map(Into::into).map_err(|_| Failure::invalid(format!("cannot {}: it is not in base64", purpose.action)))
}

fn url_of(name: &str) -> Result<String, Failure> {
    let segments: Vec<_> = name.split('/').collect();
    segments.iter().try_for_each(|segment| checked("secret", segment).map(drop))?;
    let (root, rest) = match &segments[..] {
        ["projects", _, "locations", location, rest @ ..] if kreach_cloud::is_region_name(location) => {
            (format!("https://{API}.{location}.rep.googleapis.com/"), rest)
        }
        ["projects", _, rest @ ..] => (endpoint(API, "")?, rest),
        _ => (String::new(), &[][..]),
    };
    match rest {
        ["secrets", _] => Ok(format!("{root}v1/{name}/versions/latest:access")),
        ["secrets", _, "versions", _] => Ok(format!("{root}v1/{name}:access")),
        _ => Err(Failure::invalid("`gcp-secret` is not the name of a secret")
            .with_hint("write NAME, or projects/PROJECT/secrets/NAME, either with /versions/N if need be")),
    }
}

#[cfg(test)]
mod tests {
    use super::url_of;

    #[test]
    fn a_name_cannot_change_the_url() {
        let regional = "https://secretmanager.us-east1.rep.googleapis.com/v1/projects/p/locations/us-east1/secrets/s";
        assert_eq!(
            url_of("projects/p/locations/us-east1/secrets/s").unwrap(),
            format!("{regional}/versions/latest:access")
        );
        for name in ["projects/p/secrets/..", "projects/p/secrets/s?a", "projects/p/locations/evil.example:1/secrets/s"]
        {
            assert!(url_of(name).is_err(), "{name}");
        }
    }
}
