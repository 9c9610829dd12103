//! The function and its log group.

use http::Method;
use kreach_cloud::aws::Aws;
use kreach_net::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::call::Call;
use crate::way::{Tags, Way};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Function {
    pub configuration: Configuration,
    #[serde(default)]
    pub tags: Tags,
    tags_error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Configuration {
    pub state: String,
    state_reason: String,
    pub last_update_status: String,
    last_update_status_reason: String,
    pub code_sha256: String,
    pub role: String,
    pub architectures: Vec<String>,
    pub environment: Value,
    pub vpc_config: VpcConfig,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct VpcConfig {
    pub subnet_ids: Vec<String>,
    pub security_group_ids: Vec<String>,
}

impl Configuration {
    /// Why Lambda could not create it, or make the last change to it.
    pub(crate) fn fault(&self) -> Option<&str> {
        match (&*self.state, &*self.last_update_status) {
            ("Failed", _) => Some(&self.state_reason),
            (_, "Failed") => Some(&self.last_update_status_reason),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LogGroup {
    log_group_name: String,
    pub retention_in_days: Option<u32>,
    #[serde(skip)]
    pub tags: Tags,
}

pub(super) async fn function(aws: &Aws, way: &Way) -> Result<Option<Function>, Failure> {
    let arn = way.arn("lambda", &format!("function:{}", way.name));
    match Call::lambda("GetFunction", Method::GET, &format!("/{}", way.name), None).read(aws, &arn).await? {
        Some(Function { tags_error: Some(_), .. }) => {
            Err(Failure::denied(format!("cannot tell who made {arn}, since its tags are hidden"))
                .with_hint("allow lambda:ListTags on it in the caller's IAM policy"))
        }
        function => Ok(function),
    }
}

pub(super) async fn log_group(aws: &Aws, way: &Way) -> Result<Option<LogGroup>, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Reply {
        log_groups: Vec<LogGroup>,
        tags: Tags,
    }
    let name = way.log_group();
    let arn = way.arn("logs", &format!("log-group:{name}"));
    // They come in the order of their names, so the one with no more than the prefix is on the first page.
    let listed = Call::logs("DescribeLogGroups", json!({ "logGroupNamePrefix": name })).read::<Reply>(aws, "*").await?;
    let Some(group) = listed.unwrap_or_default().log_groups.into_iter().find(|it| it.log_group_name == name) else {
        return Ok(None);
    };
    let tagged = Call::logs("ListTagsForResource", json!({ "resourceArn": arn })).read::<Reply>(aws, &arn).await?;
    Ok(tagged.map(|reply| LogGroup { tags: reply.tags, ..group }))
}
