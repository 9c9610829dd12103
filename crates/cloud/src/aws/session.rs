//! One caller in one region, with its settings, credentials and endpoints. The `login` module makes one.

use std::sync::Arc;

use aws_credential_types::Credentials;
use futures_util::future::BoxFuture;
use kreach_net::http::{Connector, HttpClient};
use kreach_net::tls::Trust;
use kreach_net::{Dial, Failure};
use secrecy::{ExposeSecret, SecretString};

use super::config::Config;
use super::credentials::{CredentialCache, Login};
use super::{Partition, Service};

/// What the user chose. Anything left out comes from the environment and the shared config files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct AwsSettings {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub role_arn: Option<String>,
}

/// Cheap to clone; clones share credentials and connections.
#[derive(Clone)]
pub struct Aws {
    region: String,
    pub(super) config: Arc<Config>,
    trust: Trust,
    /// `None` for the calls of a login that are sent unsigned.
    pub(super) cache: Option<Arc<CredentialCache>>,
    http: HttpClient,
}

impl Aws {
    /// A caller with no credentials, and as yet no region.
    pub(super) fn anonymous(config: Config, dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        config.check_services()?;
        let trust = config.setting("ca_bundle").map_or(Ok(Trust::System), |path| Trust::from_file(path.as_ref()))?;
        let http = HttpClient::new(Connector::new(dial, trust.client_config()?));
        Ok(Self { region: String::new(), config: Arc::new(config), trust, cache: None, http })
    }

    /// The same caller, whose service calls go through `dial`.
    pub fn through(&self, dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        Ok(Self { http: HttpClient::new(Connector::new(dial, self.trust.client_config()?)), ..self.clone() })
    }

    /// The same caller, in another region.
    pub fn in_region(&self, region: &str) -> Result<Self, Failure> {
        Ok(Self { region: checked_region(region)?, ..self.clone() })
    }

    /// Another caller, who holds these keys, with the same region and endpoints.
    pub fn with_keys(&self, id: &str, secret: &SecretString, token: Option<&SecretString>) -> Self {
        let token = token.map(|token| token.expose_secret().to_owned());
        self.acting_as(Credentials::new(id, secret.expose_secret(), token, None, "given"))
    }

    pub(super) fn acting_as(&self, login: impl Login) -> Self {
        Self { cache: Some(Arc::new(CredentialCache::new(login))), ..self.clone() }
    }

    /// Whether getting credentials might mean asking for an MFA code.
    pub fn may_ask_for_code(&self) -> bool {
        self.config.mentions_mfa()
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    pub fn partition(&self) -> Partition {
        Partition::of_region(&self.region)
    }

    pub fn http(&self) -> &HttpClient {
        &self.http
    }

    pub fn credentials(&self) -> BoxFuture<'_, Result<Credentials, Failure>> {
        Box::pin(async move {
            self.cache.as_ref().ok_or_else(|| Failure::denied("this AWS caller has no credentials"))?.get().await
        })
    }

    /// The service's URL, without a final slash.
    pub fn endpoint(&self, service: Service) -> String {
        self.custom_endpoint(service).unwrap_or_else(|| {
            let fips = self.config.is_on("use_fips_endpoint");
            let dual_stack = self.config.is_on("use_dualstack_endpoint");
            self.partition().endpoint(service.name, &self.region, fips, dual_stack)
        })
    }

    /// The URL from `AWS_ENDPOINT_URL_<SERVICE>`, `AWS_ENDPOINT_URL` or the profile, if one is set.
    pub fn custom_endpoint(&self, service: Service) -> Option<String> {
        let url = self.config.endpoint_url(service)?;
        Some(url.trim_end_matches('/').to_owned())
    }
}

fn checked_region(region: &str) -> Result<String, Failure> {
    if !crate::is_region_name(region) {
        // Not quoted: a reference may have put a secret here.
        return Err(
            Failure::invalid("the value of `region` is not an AWS region").with_hint("one looks like eu-west-1")
        );
    }
    Ok(region.to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_refused_region_is_not_quoted() {
        assert!(!super::checked_region("hunter2/!").unwrap_err().one_line().contains("hunter2"));
    }
}
