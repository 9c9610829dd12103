//! STS: who the caller is.

use serde::Deserialize;

use super::{Aws, AwsError, Operation, Service};

pub const STS: Service = Service { id: "STS", name: "sts" };
pub(super) const VERSION: &str = "2011-06-15";

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CallerIdentity {
    pub account: String,
    pub arn: String,
}

/// Needs no permission.
pub async fn caller_identity(aws: &Aws) -> Result<CallerIdentity, AwsError> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(rename = "GetCallerIdentityResult")]
        result: CallerIdentity,
    }
    let reply: Reply = aws.query(&Operation::read(STS, "GetCallerIdentity", "*"), VERSION, &[]).await?;
    Ok(reply.result)
}

/// The account and region, for a message about something that was not found there.
pub async fn whereabouts(aws: &Aws) -> String {
    match caller_identity(aws).await {
        Ok(caller) => format!("account {}, region {}", caller.account, aws.region()),
        Err(_) => format!("region {}", aws.region()),
    }
}
