//! Renews an Identity Center token that has a refresh token, and writes it back to the AWS CLI's cache.

use std::error::Error;

use aws_config::retry::RetryConfig;
use aws_config::sso::SsoTokenProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::provider::token::ProvideToken;
use aws_types::sdk_config::SharedTimeSource;
use kreach_net::Failure;
use secrecy::SecretString;

use super::http::{self, OIDC};
use crate::aws::Aws;

pub(crate) async fn renewed_sso_token(aws: &Aws, start_url: &str, session: &str) -> Result<SecretString, Failure> {
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .time_source(SharedTimeSource::default())
        .retry_config(RetryConfig::standard())
        .http_client(http::client(aws)?)
        .endpoint_url(aws.endpoint(OIDC))
        .build();
    let provider = SsoTokenProvider::builder()
        .configure(&config)
        .region(Region::new(aws.region().to_owned()))
        .start_url(start_url)
        .session_name(session);
    match provider.build().await.provide_token().await {
        Ok(token) => Ok(token.token().into()),
        Err(error) => {
            let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
            Err(Failure::denied(causes.last().map(ToString::to_string).unwrap_or_default()))
        }
    }
}
