//! IAM: the full ARN, path included, and the age of a role or user in the caller's own account.

use serde::Deserialize;

use super::{Aws, Operation, Service};
use kreach_net::Failure;

pub const IAM: Service = Service { id: "IAM", name: "iam" };
pub const VERSION: &str = "2010-05-08";

/// A role or a user.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    #[serde(rename = "Arn")]
    pub arn: String,
    #[serde(rename = "CreateDate")]
    pub created: Option<jiff::Timestamp>,
}

/// `None` if there is no such role.
pub async fn role(aws: &Aws, name: &str) -> Result<Option<Identity>, Failure> {
    find(aws, Operation::read(IAM, "GetRole", format!("role {name}")), "RoleName", name).await
}

/// `None` if there is no such user.
pub async fn user(aws: &Aws, name: &str) -> Result<Option<Identity>, Failure> {
    find(aws, Operation::read(IAM, "GetUser", format!("user {name}")), "UserName", name).await
}

/// `None` if there is no such role.
pub async fn role_arn(aws: &Aws, name: &str) -> Result<Option<String>, Failure> {
    Ok(role(aws, name).await?.map(|role| role.arn))
}

/// `None` if there is no such user.
pub async fn user_arn(aws: &Aws, name: &str) -> Result<Option<String>, Failure> {
    Ok(user(aws, name).await?.map(|user| user.arn))
}

async fn find(aws: &Aws, operation: Operation, parameter: &str, name: &str) -> Result<Option<Identity>, Failure> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(rename = "GetRoleResult", alias = "GetUserResult")]
        result: GetResult,
    }
    #[derive(Deserialize)]
    struct GetResult {
        #[serde(rename = "Role", alias = "User")]
        principal: Identity,
    }
    let aws = aws.in_region(aws.partition().home_region)?;
    match aws.query::<Reply>(&operation, VERSION, &[(parameter.to_owned(), name.to_owned())]).await {
        Ok(reply) => Ok(Some(reply.result.principal)),
        Err(error) if error.code() == Some("NoSuchEntity") => Ok(None),
        Err(error) => Err(error.into()),
    }
}
