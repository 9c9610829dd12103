//! One caller in one region: settings, credentials and endpoints, found as the AWS CLI finds them.

use std::path::PathBuf;
use std::sync::Arc;

use aws_config::sts::AssumeRoleProvider;
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_types::service_config::ServiceConfigKey;
use kreach_net::http::{Connector, HttpClient};
use kreach_net::tls::Trust;
use kreach_net::{Dial, Direct, Failure};
use secrecy::{ExposeSecret, SecretString};

use super::chain::Chain;
use super::credentials::CredentialCache;
use super::profiles::{self, SignIn};
use super::{Partition, Service, sdk_http};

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
    config: Arc<SdkConfig>,
    trust: Trust,
    pub(super) cache: Arc<CredentialCache>,
    http: HttpClient,
}

impl Aws {
    /// Reads settings only: credentials are fetched at the first call.
    pub async fn load(settings: &AwsSettings, dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        let profiles = profiles::read(settings.profile.clone()).await?;
        let bundle = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let bundle = bundle.or_else(|| profiles.get("ca_bundle").map(PathBuf::from));
        let trust = bundle.map_or(Ok(Trust::System), |path| Trust::from_file(&path))?;
        let tls = trust.client_config()?;
        let http = HttpClient::new(Connector::new(dial, tls.clone()));
        let local = HttpClient::new(Connector::new(Arc::new(Direct), tls));

        let sdk_http = sdk_http::client(http.clone(), local);
        let mut loader = aws_config::from_env().http_client(sdk_http.clone()).no_credentials();
        if let Some(profile) = &settings.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(region) = &settings.region {
            loader = loader.region(Region::new(checked_region(region)?));
        }
        let config = loader.load().await;
        let region = config
            .region()
            .ok_or_else(|| Failure::invalid("no AWS region is set").with_hint("give `region`, or set AWS_REGION"))?;

        let from_environment = settings.profile.is_none() && std::env::var_os("AWS_ACCESS_KEY_ID").is_some();
        let sign_in = SignIn::of(&profiles).filter(|_| !from_environment);
        let chain = Chain {
            profile: settings.profile.clone(),
            sign_in: sign_in.clone(),
            region: region.clone(),
            fips: config.use_fips(),
            dual_stack: config.use_dual_stack(),
            http: sdk_http,
        };
        let provider = match &settings.role_arn {
            Some(role) => {
                let assume = AssumeRoleProvider::builder(role).session_name("kreach").configure(&config);
                SharedCredentialsProvider::new(assume.build_from_provider(chain).await)
            }
            None => SharedCredentialsProvider::new(chain),
        };
        let cache = Arc::new(CredentialCache::new(provider, sign_in));
        Ok(Self { region: checked_region(region.as_ref())?, config: Arc::new(config), trust, cache, http })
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
        self.acting_as(SharedCredentialsProvider::new(Credentials::new(
            id,
            secret.expose_secret(),
            token,
            None,
            "given",
        )))
    }

    /// The caller that this one becomes by assuming `role`.
    pub async fn assuming(&self, role: &str, external_id: Option<&str>) -> Self {
        let mut assume = AssumeRoleProvider::builder(role).session_name("kreach").configure(&self.config);
        if let Some(external_id) = external_id {
            assume = assume.external_id(external_id);
        }
        self.acting_as(SharedCredentialsProvider::new(assume.build_from_provider(self.cache.provider.clone()).await))
    }

    fn acting_as(&self, provider: SharedCredentialsProvider) -> Self {
        Self { cache: Arc::new(CredentialCache::new(provider, None)), ..self.clone() }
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

    pub async fn credentials(&self) -> Result<Credentials, Failure> {
        self.cache.get().await
    }

    /// The service's URL, without a final slash.
    pub fn endpoint(&self, service: Service) -> String {
        self.custom_endpoint(service).unwrap_or_else(|| {
            let (fips, dual_stack) = (self.config.use_fips(), self.config.use_dual_stack());
            self.partition().endpoint(service.name, &self.region, fips == Some(true), dual_stack == Some(true))
        })
    }

    /// The URL from `AWS_ENDPOINT_URL_<SERVICE>`, `AWS_ENDPOINT_URL` or the profile, if one is set.
    pub fn custom_endpoint(&self, service: Service) -> Option<String> {
        let key = ServiceConfigKey::builder().service_id(service.id).env("AWS_ENDPOINT_URL").profile("endpoint_url");
        let own = self.config.service_config().and_then(|config| config.load_config(key.build().ok()?));
        let url = own.or_else(|| self.config.endpoint_url().map(str::to_owned))?;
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
