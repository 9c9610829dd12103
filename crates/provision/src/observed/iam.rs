//! The role, with its inline policy, and the instance profile.

use kreach_cloud::aws::{Aws, ec2};
use kreach_net::Failure;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::call::Call;
use crate::way::{Tag, Tags, Way};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Role {
    pub arn: String,
    pub role_name: String,
    permissions_boundary: Option<Boundary>,
    #[serde(default, deserialize_with = "tags")]
    pub tags: Tags,
    #[serde(skip)]
    pub policy: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Boundary {
    permissions_boundary_arn: Option<String>,
}

impl Role {
    pub(crate) fn boundary(&self) -> Option<&String> {
        self.permissions_boundary.as_ref()?.permissions_boundary_arn.as_ref()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Profile {
    /// At most one.
    #[serde(default, deserialize_with = "ec2::items")]
    pub roles: Vec<Role>,
    #[serde(default, deserialize_with = "tags")]
    pub tags: Tags,
}

#[derive(Deserialize)]
struct Reply<T> {
    #[serde(rename = "GetRoleResult", alias = "GetRolePolicyResult", alias = "GetInstanceProfileResult")]
    result: Found<T>,
}

#[derive(Deserialize)]
struct Found<T> {
    #[serde(rename = "Role", alias = "PolicyDocument", alias = "InstanceProfile")]
    item: T,
}

pub(super) async fn role(aws: &Aws, way: &Way) -> Result<Option<Role>, Failure> {
    let arn = way.role_arn();
    let role = Call::iam("GetRole").with("RoleName", &way.name).read::<Reply<Role>>(aws, &arn).await?;
    let Some(mut role) = role.map(|reply| reply.result.item) else { return Ok(None) };
    let call = Call::iam("GetRolePolicy").with("RoleName", &way.name).with("PolicyName", way.policy());
    role.policy = call.read::<Reply<String>>(aws, &arn).await?.map(|reply| {
        serde_json::from_str(&percent_decode_str(&reply.result.item).decode_utf8_lossy()).unwrap_or_default()
    });
    Ok(Some(role))
}

pub(super) async fn profile(aws: &Aws, way: &Way) -> Result<Option<Profile>, Failure> {
    let arn = way.arn("iam", &format!("instance-profile/{}", way.name));
    let call = Call::iam("GetInstanceProfile").with("InstanceProfileName", &way.name);
    Ok(call.read::<Reply<Profile>>(aws, &arn).await?.map(|reply| reply.result.item))
}

fn tags<'de, D: Deserializer<'de>>(list: D) -> Result<Tags, D::Error> {
    Ok(ec2::items(list)?.into_iter().map(|Tag { key, value }| (key, value)).collect())
}
