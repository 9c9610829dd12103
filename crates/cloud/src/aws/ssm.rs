//! Session Manager's API. The data channel that it opens is left to the caller.

use std::collections::BTreeMap;

use secrecy::SecretString;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Aws, AwsError, Operation, Service};

pub const SSM: Service = Service { id: "SSM", name: "ssm" };
pub const TARGET_PREFIX: &str = "AmazonSSM";

/// The right to open one session's data channel, once.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Ticket {
    pub session_id: String,
    /// Absent when a session that was to be resumed has timed out.
    pub token_value: Option<SecretString>,
    pub stream_url: Option<String>,
}

pub async fn start_session(
    aws: &Aws,
    instance: &str,
    document: &str,
    parameters: &BTreeMap<&str, [String; 1]>,
) -> Result<Ticket, AwsError> {
    let document_arn =
        if document.starts_with("arn:") { document.to_owned() } else { arn(aws, "ssm", "document", document) };
    let target =
        if instance.starts_with("ecs:") { arn(aws, "ecs", "task", "*") } else { arn(aws, "ec2", "instance", instance) };
    let resources = format!("{target} and {document_arn}");
    let input = json!({ "Target": instance, "DocumentName": document, "Parameters": parameters, "Reason": "kreach" });
    aws.json(&Operation::write(SSM, "StartSession", resources), TARGET_PREFIX, &input).await
}

pub async fn resume_session(aws: &Aws, id: &str) -> Result<Ticket, AwsError> {
    let operation = Operation::read(SSM, "ResumeSession", arn(aws, "ssm", "session", id));
    aws.json(&operation, TARGET_PREFIX, &json!({ "SessionId": id })).await
}

pub async fn terminate_session(aws: &Aws, id: &str) -> Result<(), AwsError> {
    let operation = Operation::read(SSM, "TerminateSession", arn(aws, "ssm", "session", id));
    aws.json::<IgnoredAny>(&operation, TARGET_PREFIX, &json!({ "SessionId": id })).await.map(drop)
}

/// A resource as an IAM policy names it, for any account.
fn arn(aws: &Aws, service: &str, kind: &str, name: &str) -> String {
    format!("arn:{}:{service}:{}:*:{kind}/{name}", aws.partition().id, aws.region())
}
