//! Keys, region and endpoint, from where Outscale's own tools keep them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use kreach_input::Text;
use kreach_net::Failure;
use kreach_net::tls::Trust;
use rustls::ClientConfig;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::variable;

const DEFAULT_REGION: &str = "eu-west-2";

/// One entry of `~/.osc/config.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub access_key: Option<String>,
    pub secret_key: Option<SecretString>,
    pub region: Option<String>,
    protocol: Option<String>,
    endpoints: Endpoints,
    x509_client_cert: Option<String>,
    x509_client_cert_b64: Option<SecretString>,
    x509_client_key: Option<String>,
    x509_client_key_b64: Option<SecretString>,
}

#[derive(Default, Deserialize)]
struct Endpoints {
    api: Option<String>,
}

impl Profile {
    /// Without a name, the environment wins over the file field by field. A named profile is another account, so the
    /// environment's login does not leak into it.
    pub fn load(name: Option<&str>) -> Result<Self, Failure> {
        let chosen = name.map(str::to_owned).or_else(|| variable("OSC_PROFILE"));
        let stored = Self::from_file(chosen.as_deref())?;
        Ok(if name.is_some() { stored.or(Self::endpoint_from_env()) } else { Self::from_env().or(stored) })
    }

    /// A profile with no login yet.
    pub fn endpoint_from_env() -> Self {
        let endpoints = Endpoints { api: variable("OSC_ENDPOINT_API") };
        Self { protocol: variable("OSC_PROTOCOL"), endpoints, ..Self::default() }
    }

    fn from_env() -> Self {
        Self {
            access_key: variable("OSC_ACCESS_KEY"),
            secret_key: variable("OSC_SECRET_KEY").map(Into::into),
            region: variable("OSC_REGION"),
            x509_client_cert: variable("OSC_X509_CLIENT_CERT"),
            x509_client_cert_b64: variable("OSC_X509_CLIENT_CERT_B64").map(Into::into),
            x509_client_key: variable("OSC_X509_CLIENT_KEY"),
            x509_client_key_b64: variable("OSC_X509_CLIENT_KEY_B64").map(Into::into),
            ..Self::endpoint_from_env()
        }
    }

    fn from_file(name: Option<&str>) -> Result<Self, Failure> {
        let usual = || Some(std::env::home_dir()?.join(".osc/config.json")).filter(|path| path.exists());
        let mut profiles = match variable("OSC_CONFIG_FILE").map(PathBuf::from).or_else(usual) {
            Some(path) => read_profiles(&path)?,
            None => BTreeMap::new(),
        };
        match (profiles.remove(name.unwrap_or("default")), name) {
            (Some(profile), _) => Ok(profile),
            (None, None | Some("default")) => Ok(Self::default()),
            (None, Some(name)) => Err(Failure::invalid(format!("the Outscale profile `{name}` does not exist"))
                .with_hint("add it to ~/.osc/config.json, or to the file that OSC_CONFIG_FILE names")),
        }
    }

    fn from_settings(mut settings: Map<String, Value>) -> Option<Self> {
        drop_unset(&mut settings);
        // osc-cli keeps its profiles in the same file. Keys sent to the wrong region count as a failed login.
        for (older, name) in [("region_name", "region"), ("client_certificate", "x509_client_cert")] {
            if let Some(value) = settings.remove(older) {
                settings.entry(name).or_insert(value);
            }
        }
        serde_json::from_value(settings.into()).ok()
    }

    fn or(self, other: Self) -> Self {
        Self {
            access_key: self.access_key.or(other.access_key),
            secret_key: self.secret_key.or(other.secret_key),
            region: self.region.or(other.region),
            protocol: self.protocol.or(other.protocol),
            endpoints: Endpoints { api: self.endpoints.api.or(other.endpoints.api) },
            x509_client_cert: self.x509_client_cert.or(other.x509_client_cert),
            x509_client_cert_b64: self.x509_client_cert_b64.or(other.x509_client_cert_b64),
            x509_client_key: self.x509_client_key.or(other.x509_client_key),
            x509_client_key_b64: self.x509_client_key_b64.or(other.x509_client_key_b64),
        }
    }

    /// The region, and the URL that an action's name is appended to.
    pub(super) fn place(&self) -> Result<(String, String), Failure> {
        let region = self.region.as_deref().unwrap_or(DEFAULT_REGION);
        if !crate::is_region_name(region) {
            return Err(Failure::invalid("the value of `region` is not an Outscale region")
                .with_hint(format!("one looks like {DEFAULT_REGION}")));
        }
        let protocol = self.protocol.as_deref().unwrap_or("https");
        let endpoint = match self.endpoints.api.as_deref().map(|url| url.trim_end_matches('/')) {
            Some(url) if url.contains("://") => url.to_owned(),
            Some(url) => format!("{protocol}://{url}"),
            None => format!("{protocol}://api.{region}.outscale.com/api/v1"),
        };
        Ok((region.to_owned(), endpoint))
    }

    /// Presents the client certificate that an account's access rules may ask for.
    pub(super) fn tls(&self) -> Result<ClientConfig, Failure> {
        let Some(chain) = pem(self.x509_client_cert.as_deref(), self.x509_client_cert_b64.as_ref())? else {
            return Trust::System.client_config();
        };
        // The Python SDK takes certificate and key from one file.
        let key = pem(self.x509_client_key.as_deref(), self.x509_client_key_b64.as_ref())?;
        Trust::System.client_config_as(chain.expose_secret(), key.as_ref().unwrap_or(&chain).expose_secret())
    }
}

fn read_profiles(path: &Path) -> Result<BTreeMap<String, Profile>, Failure> {
    let text = Text::read(path).map_err(|error| Failure::invalid(error.to_string()))?;
    // serde's own message could quote a key.
    let invalid = |place: String| Failure::invalid(format!("{place}: not a JSON object of Outscale profiles"));
    let profiles: BTreeMap<String, Map<String, Value>> =
        serde_json::from_str(text.as_str()).map_err(|error| invalid(format!("{}:{}", path.display(), error.line())))?;
    let read = |(name, settings)| Some((name, Profile::from_settings(settings)?));
    profiles.into_iter().map(read).collect::<Option<_>>().ok_or_else(|| invalid(path.display().to_string()))
}

/// Tools write null or an empty string for what is not set.
fn drop_unset(settings: &mut Map<String, Value>) {
    settings.retain(|_, value| !value.is_null() && *value != "");
    settings.values_mut().filter_map(Value::as_object_mut).for_each(drop_unset);
}

fn pem(path: Option<&str>, encoded: Option<&SecretString>) -> Result<Option<SecretSlice<u8>>, Failure> {
    let bytes = match (path, encoded) {
        (Some(path), _) => {
            Text::read(Path::new(path)).map(|text| text.as_str().as_bytes().to_vec()).map_err(|error| error.to_string())
        }
        (None, Some(text)) => {
            BASE64_STANDARD.decode(text.expose_secret()).map_err(|_| "an x509 `_b64` setting is not base64".to_owned())
        }
        (None, None) => return Ok(None),
    };
    Ok(Some(bytes.map_err(Failure::invalid)?.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(json: &str) -> Result<(String, String), Failure> {
        Profile::from_settings(serde_json::from_str(json).unwrap()).unwrap().place()
    }

    #[test]
    fn the_endpoint_follows_the_region_unless_it_is_given() {
        assert_eq!(place("{}").unwrap().1, "https://api.eu-west-2.outscale.com/api/v1");
        assert_eq!(place(r#"{"region":"us-east-2"}"#).unwrap().1, "https://api.us-east-2.outscale.com/api/v1");
        assert_eq!(place(r#"{"endpoints":{"api":"a.test/api/v1/"}}"#).unwrap().1, "https://a.test/api/v1");
        assert!(!place(r#"{"region":"a.test/"}"#).unwrap_err().one_line().contains("a.test"));
    }

    #[test]
    fn an_endless_certificate_file_is_refused() {
        assert!(pem(Some("/dev/zero"), None).unwrap_err().message.contains("larger than 4 MiB"));
    }

    #[test]
    fn a_profile_is_read_as_each_of_outscales_tools_writes_it() {
        for json in [
            r#"{"region_name":"us-east-2","host":"outscale.com","https":true,"method":"POST"}"#,
            r#"{"region":"us-east-2","region_name":"us-east-2","endpoints":null}"#,
            r#"{"region":"us-east-2","protocol":"","endpoints":{"api":""}}"#,
        ] {
            assert_eq!(place(json).unwrap().1, "https://api.us-east-2.outscale.com/api/v1", "{json}");
        }
    }
}
