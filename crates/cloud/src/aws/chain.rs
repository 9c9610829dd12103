//! The standard credential chain, with the AWS CLI's order and its habit of reading the files each time.

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::provider::{self, ProvideCredentials, future};
use aws_smithy_runtime_api::client::http::SharedHttpClient;

#[derive(Debug)]
pub(super) struct Chain {
    pub profile: Option<String>,
    pub region: Region,
    pub http: SharedHttpClient,
}

impl Chain {
    /// The SDK's providers read the files once, which would miss keys that a login tool has since rewritten.
    async fn fetch(&self) -> provider::Result {
        let config =
            ProviderConfig::without_region().with_region(Some(self.region.clone())).with_http_client(self.http.clone());
        match &self.profile {
            // The SDK's chain would prefer keys in the environment, and so act as someone else.
            Some(name) => {
                ProfileFileCredentialsProvider::builder()
                    .configure(&config)
                    .profile_name(name)
                    .build()
                    .provide_credentials()
                    .await
            }
            None => {
                DefaultCredentialsChain::builder()
                    .configure(config)
                    .region(self.region.clone())
                    .build()
                    .await
                    .provide_credentials()
                    .await
            }
        }
    }
}

impl ProvideCredentials for Chain {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.fetch())
    }
}
