//! The EKS bearer token: a presigned GetCallerIdentity URL, as aws-iam-authenticator's `pkg/token` verifies it.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use base64::prelude::*;
use bytes::Bytes;
use kreach_net::Failure;
use secrecy::SecretString;

use crate::aws::sign::Signer;
use crate::aws::{Aws, Partition, sts};

/// A token is accepted for 15 minutes; like the official clients, leave one for clock skew.
const LIFETIME: Duration = Duration::from_secs(14 * 60);

#[derive(Debug, Clone)]
pub struct Token {
    pub value: SecretString,
    pub expires: SystemTime,
}

/// Signs a token in process. The only calls made are those that fetch credentials.
pub async fn token(aws: &Aws, cluster: &str) -> Result<Token, Failure> {
    sign_token(aws.credentials().await?, aws.region(), cluster, SystemTime::now())
}

fn sign_token(credentials: Credentials, region: &str, cluster: &str, time: SystemTime) -> Result<Token, Failure> {
    // Never a custom endpoint: the cluster accepts only the partition's own STS hosts.
    let endpoint = Partition::of_region(region).endpoint(sts::STS.name, region, false, false);
    let mut request = http::Request::get(format!("{endpoint}/?Action=GetCallerIdentity&Version={}", sts::VERSION))
        .header("x-k8s-aws-id", cluster)
        .body(Bytes::new())
        .map_err(|_| Failure::invalid("the value of `name` is not an EKS cluster name"))?;
    let expires = credentials.expiry().map_or(time + LIFETIME, |expiry| expiry.min(time + LIFETIME));
    Signer { credentials, region, service: sts::STS.name, time }.sign(&mut request, Some(Duration::from_secs(60)))?;
    let value = format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(request.uri().to_string()));
    Ok(Token { value: value.into(), expires })
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn sign_with_expiry(expiry: Option<Duration>) -> (SystemTime, Token) {
        let time = "2026-01-01T00:00:00Z".parse::<jiff::Timestamp>().unwrap().into();
        let credentials = Credentials::new("AKIDEXAMPLE", "fake", None, expiry.map(|left| time + left), "test");
        (time, sign_token(credentials, "us-east-1", "demo", time).unwrap())
    }

    #[test]
    fn matches_the_aws_clis_token() {
        let (time, token) = sign_with_expiry(None);
        let url = "https://sts.us-east-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15\
            &X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKIDEXAMPLE%2F20260101%2Fus-east-1%2Fsts%2Faws4_request\
            &X-Amz-Date=20260101T000000Z&X-Amz-Expires=60&X-Amz-SignedHeaders=host%3Bx-k8s-aws-id\
            &X-Amz-Signature=bc635fc5a0bb5f2e12a74ecde7d9be2ef731cc3315038e47a076f57241867e8a";
        assert_eq!(token.value.expose_secret(), format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url)));
        assert_eq!(token.expires, time + LIFETIME);
    }

    #[test]
    fn a_refused_name_is_not_quoted() {
        let credentials = Credentials::new("AKIDEXAMPLE", "fake", None, None, "test");
        let failure = sign_token(credentials, "us-east-1", "hunter2\n", SystemTime::now()).unwrap_err();
        assert!(!failure.one_line().contains("hunter2"));
    }

    #[test]
    fn ends_with_the_credentials_when_they_end_first() {
        let (time, token) = sign_with_expiry(Some(Duration::from_secs(300)));
        assert_eq!(token.expires, time + Duration::from_secs(300));
    }
}
