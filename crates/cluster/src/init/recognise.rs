//! Tells an EKS or AKS context by what the vendors' tools write. When in doubt it stays a `kubeconfig` cluster, which
//! always works.

use serde_json::{Value, json};

use crate::source::ContextSummary;

/// A name for the cluster, and its source.
pub(super) fn cluster(context: &ContextSummary) -> (String, (&'static str, Value)) {
    let vendor = eks(context).map(|keys| ("eks", keys)).or_else(|| aks(context).map(|keys| ("aks", keys)));
    let is_generated = context.name.starts_with("arn:") || context.name.ends_with(".eksctl.io");
    let name =
        vendor.as_ref().and_then(|(_, keys)| keys["name"].as_str()).filter(|_| is_generated).unwrap_or(&context.name);
    let name = name.replace(|c: char| !c.is_alphanumeric() && !"-_.@".contains(c), "-");
    // `eks` and `aks` have no keys for impersonation or a namespace. Dropping either would widen the user's rights
    // or act on another namespace.
    let says_more = context.impersonates || context.namespace.as_ref().is_some_and(|name| name != "default");
    let source = vendor.filter(|_| !says_more).unwrap_or_else(|| ("kubeconfig", json!({ "context": context.name })));
    (Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("cluster").to_owned(), source)
}

fn eks(context: &ContextSummary) -> Option<Value> {
    let words = &context.plugin;
    let option = |names: &[&str]| {
        words.iter().enumerate().find_map(|(index, word)| match word.split_once('=') {
            Some((name, value)) => names.contains(&name).then_some(value),
            None => words.get(index + 1).map(String::as_str).filter(|_| names.contains(&word.as_str())),
        })
    };
    let variable = |name: &str| context.plugin_env.get(name).map(String::as_str);
    // ID.CELL.REGION.eks.amazonaws.com
    let region_of_host = context.host.split_once(".eks.amazonaws.com").and_then(|(head, _)| head.rsplit('.').next());
    // Behind a wrapper such as aws-vault, kreach would sign as someone else.
    let name = match words.first()?.rsplit('/').next()? {
        "aws" if words.iter().any(|word| word == "get-token") => option(&["--cluster-name"])?,
        "aws-iam-authenticator" if region_of_host.is_some() => option(&["-i", "--cluster-id"])?,
        _ => return None,
    };
    let is_understood = |name: &String| {
        ["AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_STS_REGIONAL_ENDPOINTS"].contains(&name.as_str())
    };
    context.plugin_env.keys().all(is_understood).then(|| {
        json!({
            "name": name,
            "region": region_of_host.or(option(&["--region"])).or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION")),
            "profile": option(&["--profile"]).or(variable("AWS_PROFILE")),
            "role-arn": option(&["--role-arn", "--role", "-r"]),
        })
    })
}

/// `az aks get-credentials` names the user `clusterUser_GROUP_NAME`, or `clusterAdmin_GROUP_NAME`.
fn aks(context: &ContextSummary) -> Option<Value> {
    let (role, rest) = context.user.split_once('_').filter(|_| context.host.contains(".azmk8s."))?;
    let group = rest.strip_suffix(&format!("_{}", context.cluster))?;
    ["clusterUser", "clusterAdmin"].contains(&role).then(|| {
        json!({ "name": context.cluster, "resource-group": group, "admin": (role == "clusterAdmin").then_some(true) })
    })
}
