//! Acts as the identity that an AWSCluster names, under the provider's own rules for who may use it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kreach_cloud::aws::{Aws, AwsSettings};
use kreach_net::Failure;
use kube::core::{Selector, SelectorExt};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{Objects, items, text};
use crate::clouds::Clouds;

/// Where the provider runs, and so where it keeps a static identity's Secret.
const PROVIDER_NAMESPACE: &str = "capa-system";
const MAX_CHAIN: usize = 8;

/// The controller identity stands for the provider's own credentials; kreach uses its own in their place.
pub(super) async fn caller_for(cluster: &Value, objects: &Objects, clouds: &Clouds) -> Result<Aws, Failure> {
    let region = text(cluster, "/spec/region").map(str::to_owned);
    let mut aws = clouds.aws(&AwsSettings { region, ..AwsSettings::default() }).await?;
    for identity in chain(cluster, objects).await?.iter().rev() {
        if let Some(role) = text(identity, "/spec/roleARN") {
            aws = aws.assuming(role, text(identity, "/spec/externalID")).await;
        } else if let Some(secret) = text(identity, "/spec/secretRef") {
            let keys = objects.secret(PROVIDER_NAMESPACE, secret).await?;
            let token = keys.get("SessionToken").ok().filter(|token| !token.expose_secret().is_empty());
            aws = aws.with_keys(keys.get("AccessKeyID")?.expose_secret(), keys.get("SecretAccessKey")?, token);
        }
    }
    Ok(aws)
}

/// The cluster's identity, then the source of that, and so on.
async fn chain(cluster: &Value, objects: &Objects) -> Result<Vec<Value>, Failure> {
    let namespace = text(cluster, "/metadata/namespace").unwrap_or_default();
    let mut chain = Vec::new();
    let mut reference = cluster["spec"]["identityRef"].clone();
    while let (Some(kind), Some(name)) = (text(&reference, "/kind"), text(&reference, "/name")) {
        if chain.len() == MAX_CHAIN {
            return Err(Failure::invalid(format!("the sourceIdentityRef of {kind} {name} leads in a circle")));
        }
        let identity = objects.infrastructure(kind, None, name).await?.get().await?;
        if !allows(&identity["spec"]["allowedNamespaces"], namespace, objects).await? {
            return Err(Failure::denied(format!("{kind} {name} may not be used from the namespace {namespace}"))
                .with_hint("see its spec.allowedNamespaces"));
        }
        reference = identity["spec"]["sourceIdentityRef"].clone();
        chain.push(identity);
    }
    Ok(chain)
}

/// Absent allows no namespace, and empty allows all.
async fn allows(allowed: &Value, namespace: &str, objects: &Objects) -> Result<bool, Failure> {
    let list = items(allowed, "/list");
    let selector = serde_json::from_value::<Option<LabelSelector>>(allowed["selector"].clone()).ok();
    let selector = selector.and_then(|selector| Selector::try_from(selector.unwrap_or_default()).ok());
    Ok(match selector {
        _ if allowed.is_null() => false,
        _ if list.iter().any(|name| name == namespace) => true,
        Some(selector) if selector.selects_all() => list.is_empty(),
        Some(selector) => selector.matches(&objects.namespace_labels(namespace).await?),
        None => false,
    })
}
