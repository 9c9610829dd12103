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

/// An entry with its times, in seconds since 1970.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DatedAccessEntry {
    #[serde(flatten)]
    pub entry: AccessEntry,
    pub created_at: Option<f64>,
    pub modified_at: Option<f64>,
}

#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct AccessPolicy {
    pub name: String,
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
    access_entry: DatedAccessEntry,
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
        Ok(self.describe_dated(principal).await?.entry)
    }

    pub async fn describe_dated(self, principal: &str) -> Result<DatedAccessEntry, AwsError> {
        let reply: EntryReply = self.send("DescribeAccessEntry", Method::GET, &[principal], "", None).await?;
        Ok(reply.access_entry)
    }

    pub async fn create(self, entry: &NewAccessEntry<'_>) -> Result<AccessEntry, AwsError> {
        let input = Some(with_token(json!(entry)));
        let reply: EntryReply = self.send("CreateAccessEntry", Method::POST, &[], "", input).await?;
        Ok(reply.access_entry.entry)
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
        all_pages(|query| async move { self.send(name, Method::GET, below, &query, None).await }).await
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

/// Every access policy that EKS offers.
pub async fn list_access_policies(aws: &Aws) -> Result<Vec<AccessPolicy>, AwsError> {
    let operation = &Operation::read(EKS, "ListAccessPolicies", "*");
    let fetch =
        |query| async move { aws.rest_json(operation, Method::GET, &format!("/access-policies{query}"), None).await };
    all_pages(fetch).await
}

/// Whether EKS does not know the principal of a new entry, or not yet. Only the message tells this from other faults.
pub fn is_invalid_principal(error: &AwsError) -> bool {
    says(error, "InvalidParameterException", "invalid principal")
}

/// Whether it is the policy that was not found, and not the entry. Only the message tells the two apart.
pub fn is_unknown_policy(error: &AwsError) -> bool {
    says(error, "ResourceNotFoundException", "policyArn")
}

fn says(error: &AwsError, code: &str, words: &str) -> bool {
    error.refusal().is_some_and(|refusal| refusal.code == code && refusal.message.contains(words))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(rename = "accessEntries", alias = "associatedAccessPolicies", alias = "accessPolicies")]
    items: Option<Vec<T>>,
    next_token: Option<String>,
}

/// `fetch` is given each page's query.
async fn all_pages<T, F>(fetch: impl Fn(String) -> F) -> Result<Vec<T>, AwsError>
where
    F: Future<Output = Result<Page<T>, AwsError>>,
{
    let mut all = Vec::new();
    let mut query = "?maxResults=100".to_owned();
    loop {
        let page = fetch(query).await?;
        all.extend(page.items.into_iter().flatten());
        let Some(token) = page.next_token.filter(|token| !token.is_empty()) else { return Ok(all) };
        query = format!("?maxResults=100&nextToken={}", path_segment(&token));
    }
}

fn with_token(mut input: Value) -> Value {
    input["clientRequestToken"] = uuid::Uuid::new_v4().to_string().into();
    input
}
