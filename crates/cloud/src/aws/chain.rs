//! The standard credential chain, with the AWS CLI's order and its habit of reading the files each time.

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, future};
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use kreach_net::{Failure, causes};

use super::console;
use super::profiles::SignIn;
use crate::helper::{self, Job, RunError};

#[derive(Debug)]
pub(super) struct Chain {
    pub profile: Option<String>,
    pub sign_in: Option<SignIn>,
    pub region: Region,
    /// The providers of web identity and SSO credentials do not read these two settings for themselves.
    pub fips: Option<bool>,
    pub dual_stack: Option<bool>,
    pub http: SharedHttpClient,
}

impl Chain {
    /// The SDK runs `credential_process`, and only its wording tells that program's failure from others.
    async fn fetch(&self) -> provider::Result {
        let once = || async {
            match self.fetch_once().await {
                Err(error) if causes(&error).contains("external process exited") => {
                    let said = causes(&error);
                    let failure = Failure::denied(&said).with_hint("run the profile's credential_process by hand");
                    Err(RunError::Exited { failure, said })
                }
                outcome => Ok(outcome),
            }
        };
        let id = format!("credential_process of {:?}", self.profile);
        helper::run(&id, Job::LoginThatMayAsk, once).await.map_err(CredentialsError::provider_error)?
    }

    /// The SDK's providers read the files once, which would miss keys that a login tool has since rewritten.
    async fn fetch_once(&self) -> provider::Result {
        if let Some(SignIn::Console(profile)) = &self.sign_in {
            return console::credentials(profile).await.map_err(CredentialsError::provider_error);
        }
        let config = ProviderConfig::without_region()
            .with_region(Some(self.region.clone()))
            .with_use_fips(self.fips)
            .with_use_dual_stack(self.dual_stack)
            .with_http_client(self.http.clone());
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
