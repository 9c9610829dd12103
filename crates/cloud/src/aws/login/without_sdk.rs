//! The `sdk` module in a build without the `aws-sdk` feature.

use aws_credential_types::Credentials;
use kreach_net::Failure;
use secrecy::SecretString;

use crate::aws::Aws;

pub(super) async fn container_credentials(_: &Aws) -> Result<Credentials, Failure> {
    Err(left_out("use a container's role"))
}

pub(super) async fn instance_credentials(_: &Aws) -> Result<Credentials, Failure> {
    Err(Failure::denied("no AWS credentials were found, and this build of kreach cannot use an instance's role")
        .with_hint(super::HOW_TO_LOG_IN))
}

pub(super) async fn instance_region(_: &Aws) -> Result<Option<String>, Failure> {
    Ok(None)
}

pub(super) async fn renewed_sso_token(_: &Aws, _start_url: &str, _session: &str) -> Result<SecretString, Failure> {
    Err(left_out("renew it"))
}

fn left_out(what: &str) -> Failure {
    Failure::denied(format!("this kreach was built without the AWS SDK, so it cannot {what}"))
        .with_hint("run `cargo build` in the checkout, which builds it with its default features")
}
