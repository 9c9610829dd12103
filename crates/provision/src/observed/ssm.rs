//! The session document.

use kreach_cloud::aws::Aws;
use kreach_net::Failure;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::way::{Tag, Tags};

pub(crate) struct Document {
    pub content: Value,
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Described {
    document: Description,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Description {
    #[serde(default)]
    tags: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fetched {
    content: String,
}

pub(crate) async fn describe_document(aws: &Aws, name: &str) -> Result<Option<Document>, Failure> {
    let resource = format!("the document {name}");
    let call = |action| Call::ssm(action, json!({ "Name": name }));
    let Some(Described { document }) = call("DescribeDocument").read(aws, &resource).await? else { return Ok(None) };
    Ok(call("GetDocument").read(aws, &resource).await?.map(|Fetched { content }| Document {
        content: serde_json::from_str(&content).unwrap_or_default(),
        tags: document.tags.into_iter().map(|tag| (tag.key, tag.value)).collect(),
    }))
}
