//! Access entries and their policies.

use std::collections::BTreeMap;

use http::Method;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{EKS, cluster_resource};
use crate::aws::{Aws, AwsError, Operation};
use crate::path_segment;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AccessEntry {
    pub principal_arn: String,
    pub access_entry_arn: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub username: Option<String>,
    pub kubernetes_groups: Option<Vec<String>>,
    pub tags: Option<BTreeMap<String, String>>,
}

/// Only a `STANDARD` entry takes a username and groups.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewAccessEntry<'a> {
    pub principal_arn: &'a str,
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_groups: Option<&'a [String]>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<&'a str, &'a str>,
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyAssociation {
    pub policy_arn: String,
    pub access_scope: AccessScope,
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum AccessScope {
    Cluster {},
    Namespace {
        #[serde(default)]
        namespaces: Vec<String>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EntryReply {
    access_entry: AccessEntry,
}

/// One cluster's access entries. Every call is safe to repeat: it is idempotent, or carries a request token. A removal
/// that was repeated gives `ResourceNotFoundException`.
#[derive(Clone, Copy)]
pub struct AccessEntries<'a> {
    pub aws: &'a Aws,
    pub cluster: &'a str,
}

impl AccessEntries<'_> {
    /// The principals' ARNs.
    pub async fn list(self) -> Result<Vec<String>, AwsError> {
        self.pages("ListAccessEntries", &[]).await
    }

    pub async fn describe(self, principal: &str) -> Result<AccessEntry, AwsError> {
        let reply: EntryReply = self.send("DescribeAccessEntry", Method::GET, &[principal], "", None).await?;
        Ok(reply.access_entry)
    }

    pub async fn create(self, entry: &NewAccessEntry<'_>) -> Result<AccessEntry, AwsError> {
        let input = Some(with_token(json!(entry)));
        let reply: EntryReply = self.send("CreateAccessEntry", Method::POST, &[], "", input).await?;
        Ok(reply.access_entry)
    }

    /// Takes both fields, as the API does not say what becomes of one that is left out.
    pub async fn update(self, principal: &str, username: &str, groups: &[String]) -> Result<(), AwsError> {
        let input = with_token(json!({ "username": username, "kubernetesGroups": groups }));
        self.change("UpdateAccessEntry", Method::POST, &[principal], Some(input)).await
    }

    pub async fn delete(self, principal: &str) -> Result<(), AwsError> {
        self.change("DeleteAccessEntry", Method::DELETE, &[principal], None).await
    }

    pub async fn policies(self, principal: &str) -> Result<Vec<PolicyAssociation>, AwsError> {
        self.pages("ListAssociatedAccessPolicies", &[principal, "access-policies"]).await
    }

    /// Replaces the scope of a policy that is already there.
    pub async fn associate(self, principal: &str, policy: &PolicyAssociation) -> Result<(), AwsError> {
        self.change("AssociateAccessPolicy", Method::POST, &[principal, "access-policies"], Some(json!(policy))).await
    }

    pub async fn disassociate(self, principal: &str, policy_arn: &str) -> Result<(), AwsError> {
        self.change("DisassociateAccessPolicy", Method::DELETE, &[principal, "access-policies", policy_arn], None).await
    }

    async fn change(
        self,
        name: &'static str,
        method: Method,
        below: &[&str],
        input: Option<Value>,
    ) -> Result<(), AwsError> {
        self.send::<IgnoredAny>(name, method, below, "", input).await.map(drop)
    }

    async fn pages<T: DeserializeOwned>(self, name: &'static str, below: &[&str]) -> Result<Vec<T>, AwsError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page<T> {
            #[serde(alias = "associatedAccessPolicies")]
            access_entries: Option<Vec<T>>,
            next_token: Option<String>,
        }
        let (mut all, mut query) = (Vec::new(), "?maxResults=100".to_owned());
        loop {
            let page: Page<T> = self.send(name, Method::GET, below, &query, None).await?;
            all.extend(page.access_entries.into_iter().flatten());
            let Some(token) = page.next_token.filter(|token| !token.is_empty()) else { return Ok(all) };
            query = format!("?maxResults=100&nextToken={}", path_segment(&token));
        }
    }

    async fn send<T: DeserializeOwned>(
        self,
        name: &'static str,
        method: Method,
        below: &[&str],
        query: &str,
        input: Option<Value>,
    ) -> Result<T, AwsError> {
        let cluster = cluster_resource(self.aws, self.cluster);
        let resource =
            if below.is_empty() { cluster } else { cluster.replacen(":cluster/", ":access-entry/", 1) + "/*" };
        let below: String = below.iter().map(|segment| format!("/{}", path_segment(segment))).collect();
        let path = format!("/clusters/{}/access-entries{below}{query}", path_segment(self.cluster));
        self.aws.rest_json(&Operation::read(EKS, name, resource), method, &path, input.as_ref()).await
    }
}

fn with_token(mut input: Value) -> Value {
    input["clientRequestToken"] = uuid::Uuid::new_v4().to_string().into();
    input
}
