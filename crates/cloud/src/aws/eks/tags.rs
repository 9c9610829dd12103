//! A cluster's tags.

use std::collections::BTreeMap;

use http::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use super::EKS;
use crate::aws::{Aws, AwsError, Operation};
use crate::path_segment;

/// Sets all of `tags` in one step, and leaves the others.
pub async fn tag_resource(aws: &Aws, arn: &str, tags: &BTreeMap<String, String>) -> Result<(), AwsError> {
    let operation = Operation::read(EKS, "TagResource", arn);
    let path = format!("/tags/{}", path_segment(arn));
    aws.rest_json::<IgnoredAny>(&operation, Method::POST, &path, Some(&json!({ "tags": tags }))).await.map(drop)
}

pub async fn untag_resource(aws: &Aws, arn: &str, keys: &[&str]) -> Result<(), AwsError> {
    let query: Vec<_> = keys.iter().map(|key| format!("tagKeys={}", path_segment(key))).collect();
    let path = format!("/tags/{}?{}", path_segment(arn), query.join("&"));
    aws.rest_json::<IgnoredAny>(&Operation::read(EKS, "UntagResource", arn), Method::DELETE, &path, None)
        .await
        .map(drop)
}
