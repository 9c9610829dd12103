//! The role of the container or the EC2 instance that kreach runs on, by the SDK's providers.

use std::path::Path;

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::Client;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::imds::region::ImdsRegionProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use kreach_net::{Failure, causes};

use super::http;
use crate::aws::Aws;
use crate::aws::login::HOW_TO_LOG_IN;
use crate::variable;

pub(crate) async fn container_credentials(aws: &Aws) -> Result<Credentials, Failure> {
    if let Some(path) = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
        kreach_net::refuse_oversized(Path::new(&path))?;
    }
    let provider = EcsCredentialsProvider::builder().configure(&provider_config(aws)?).build();
    provider.credentials().await.map_err(|error| explain(&error))
}

pub(crate) async fn instance_credentials(aws: &Aws) -> Result<Credentials, Failure> {
    let config = provider_config(aws)?;
    let provider = ImdsCredentialsProvider::builder().configure(&config).imds_client(client(aws, &config)?).build();
    provider.provide_credentials().await.map_err(|error| explain(&error))
}

pub(crate) async fn instance_region(aws: &Aws) -> Result<Option<String>, Failure> {
    let config = provider_config(aws)?;
    let provider = ImdsRegionProvider::builder().configure(&config).imds_client(client(aws, &config)?).build();
    Ok(provider.region().await.map(|region| region.to_string()))
}

fn provider_config(aws: &Aws) -> Result<ProviderConfig, Failure> {
    Ok(ProviderConfig::without_region().with_http_client(http::client(aws)?))
}

/// Given no endpoint, the SDK would read the config files itself, and perhaps another profile.
fn client(aws: &Aws, config: &ProviderConfig) -> Result<Client, Failure> {
    let mode = aws.config.setting("ec2_metadata_service_endpoint_mode");
    let is_ipv6 = mode.is_some_and(|mode| mode.eq_ignore_ascii_case("ipv6"));
    let standard = if is_ipv6 { "http://[fd00:ec2::254]" } else { "http://169.254.169.254" };
    let endpoint = aws.config.setting("ec2_metadata_service_endpoint");
    let builder = Client::builder().configure(config).endpoint(endpoint.as_deref().unwrap_or(standard));
    Ok(builder.map_err(|_| Failure::invalid("the EC2 metadata service's endpoint is not a URL"))?.build())
}

fn explain(error: &CredentialsError) -> Failure {
    match (error, Failure::within(error)) {
        // Off EC2 nothing answers, and the instance's role is the last source that is tried.
        (CredentialsError::CredentialsNotLoaded(_), _) => {
            Failure::denied("no AWS credentials were found").with_hint(HOW_TO_LOG_IN)
        }
        (_, Some(failure)) => {
            Failure { message: format!("cannot get AWS credentials: {}", failure.message), ..failure.clone() }
        }
        (_, None) => Failure::denied(format!("cannot get AWS credentials: {}", causes(error)))
            .with_hint("check that `aws sts get-caller-identity` works with the same variables"),
    }
}
