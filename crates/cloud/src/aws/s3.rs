//! S3: reads one object.

use bytes::Bytes;
use http::Request;

use super::{Aws, AwsError, Operation, Refusal, Service};
use crate::{Object, path_segment};

const S3: Service = Service { id: "S3", name: "s3" };

#[derive(Debug, Clone, Default)]
pub struct Bucket {
    pub name: String,
    /// For stores that speak S3's protocol. It wins over `AWS_ENDPOINT_URL`.
    pub endpoint: Option<String>,
    /// Puts the bucket in the path rather than in the host name.
    pub path_style: bool,
}

impl Bucket {
    /// `None` if there is no such object. Without `s3:ListBucket`, S3 answers `AccessDenied` instead.
    pub async fn get(&self, aws: &Aws, key: &str) -> Result<Option<Object>, AwsError> {
        let outcome = self.get_in_region(aws, key).await;
        // Like botocore, go once to the region that S3 says the bucket is in.
        let home = outcome.as_ref().err().and_then(AwsError::refusal).and_then(Refusal::bucket_region);
        match home.filter(|home| *home != aws.region()).and_then(|home| aws.in_region(home).ok()) {
            Some(there) if there.partition() == aws.partition() => self.get_in_region(&there, key).await,
            _ => outcome,
        }
    }

    async fn get_in_region(&self, aws: &Aws, key: &str) -> Result<Option<Object>, AwsError> {
        let operation = Operation::read(S3, "GetObject", format!("s3://{}/{key}", self.name));
        let url = self.url(self.endpoint.as_deref().unwrap_or(&aws.endpoint(S3)), key);
        match aws.call(&operation, Request::get(url).body(Bytes::new())).await {
            Ok(reply) => Ok(Some(reply.into())),
            Err(error) if error.code() == Some("NoSuchKey") => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn url(&self, endpoint: &str, key: &str) -> String {
        let endpoint = endpoint.trim_end_matches('/');
        let key = key.split('/').map(path_segment).collect::<Vec<_>>().join("/");
        let has_domain = url::Url::parse(endpoint).is_ok_and(|url| url.domain().is_some());
        // A dot would not match the endpoint's wildcard certificate.
        let is_label = self.name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        if has_domain && is_label && !self.path_style {
            format!("{}/{key}", endpoint.replacen("://", &format!("://{}.", self.name), 1))
        } else {
            format!("{endpoint}/{}/{key}", path_segment(&self.name))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Bucket;

    #[test]
    fn the_bucket_is_in_the_host_name_only_where_that_can_work() {
        let url = |name: &str, endpoint, path_style| {
            Bucket { name: name.into(), endpoint: None, path_style }.url(endpoint, "a b/c")
        };
        assert_eq!(url("state", "https://s3.example", false), "https://state.s3.example/a%20b/c");
        assert_eq!(url("state", "https://s3.example/", true), "https://s3.example/state/a%20b/c");
        assert_eq!(url("my.state", "https://s3.example", false), "https://s3.example/my.state/a%20b/c");
        assert_eq!(url("state", "http://192.0.2.1:9000", false), "http://192.0.2.1:9000/state/a%20b/c");
    }
}
