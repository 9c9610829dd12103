//! Tells an EKS, AKS or GKE context by what the vendors' tools write. When in doubt it stays a `kubeconfig` cluster, which
//! always has the context's own server and identity.

use std::collections::BTreeMap;
use std::path::Path;

use kreach_google::gke::ClusterName;
use kreach_os::paths;
use serde_json::{Value, json};

use crate::source::ContextSummary;

const UNDERSTOOD_VARIABLES: [&str; 4] =
    ["AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_STS_REGIONAL_ENDPOINTS"];
/// The modes of kubelogin that log in as a person, as `az login` does.
const PERSONAL_LOGINS: [&str; 3] = ["azurecli", "devicecode", "interactive"];

/// A name for the cluster, and its source.
pub(super) fn cluster(context: &ContextSummary) -> (String, (&'static str, Value)) {
    let vendor = eks(context).map(|keys| ("eks", keys)).or_else(|| aks(context).map(|keys| ("aks", keys)));
    let vendor = vendor.or_else(|| gke(context).map(|keys| ("gke", keys)));
    let is_generated =
        context.name.starts_with("arn:") || context.name.starts_with("gke_") || context.name.ends_with(".eksctl.io");
    let name =
        vendor.as_ref().and_then(|(_, keys)| keys["name"].as_str()).filter(|_| is_generated).unwrap_or(&context.name);
    let name = name.replace(|c: char| !c.is_alphanumeric() && !"-_.@".contains(c), "-");
    // An entry has no keys for these. Dropping one would widen the user's rights, or go around a proxy.
    let says_more = context.impersonates || context.has_connection_settings;
    let own = || ("kubeconfig", json!({ "context": context.name, "path": unusual_file(context) }));
    let source = vendor.filter(|_| !says_more).unwrap_or_else(own);
    (Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("cluster").to_owned(), source)
}

/// The context's file, if the next terminal may not have it in KUBECONFIG.
fn unusual_file(context: &ContextSummary) -> Option<String> {
    let file = std::path::absolute(context.file.as_ref()?).ok()?;
    (file.is_file() && file != paths::home().join(".kube/config")).then(|| file.to_string_lossy().into_owned())
}

fn eks(context: &ContextSummary) -> Option<Value> {
    // ID.CELL.REGION.eks.amazonaws.com
    let region = context.host.split_once(".eks.amazonaws.com")?.0.rsplit('.').next()?;
    let EksPlugin { cluster, profile, role_arn } = EksPlugin::of(context)?;
    Some(json!({ "name": cluster, "region": region, "profile": profile, "role-arn": role_arn }))
}

/// What a context's plain call for an EKS token asks for.
pub struct EksPlugin<'a> {
    pub cluster: &'a str,
    pub profile: Option<&'a str>,
    pub role_arn: Option<&'a str>,
}

impl<'a> EksPlugin<'a> {
    /// `None` if anything else has a say in who logs in.
    pub fn of(context: &'a ContextSummary) -> Option<Self> {
        let (program, arguments) = context.plugin.split_first()?;
        let mut call = Call::parse(arguments)?;
        // Behind a wrapper, which a program named by its path may be, kreach would sign as someone else.
        let cluster = match (program.as_str(), call.words.join(" ").as_str()) {
            ("aws", "eks get-token") => call.take(&["--cluster-name"])?,
            ("aws-iam-authenticator", "token") => call.take(&["-i", "--cluster-id"])?,
            _ => return None,
        };
        let profile = call.take(&["--profile"]).or(context.plugin_env.get("AWS_PROFILE").map(String::as_str));
        let role_arn = call.take(&["--role-arn", "--role", "-r"]);
        let is_understood = call.options.keys().all(|option| ["--region", "--output"].contains(option))
            && context.plugin_env.keys().all(|name| UNDERSTOOD_VARIABLES.contains(&name.as_str()))
            && !context.has_static_credential;
        is_understood.then_some(Self { cluster, profile, role_arn })
    }
}

/// `az aks get-credentials` names the user `clusterUser_GROUP_NAME`, or `clusterAdmin_GROUP_NAME`.
fn aks(context: &ContextSummary) -> Option<Value> {
    let (role, rest) = context.user.split_once('_').filter(|_| context.host.contains(".azmk8s."))?;
    let group = rest.strip_suffix(&format!("_{}", context.cluster))?;
    if let Some((program, arguments)) = context.plugin.split_first() {
        let login = Call::parse(arguments)?.take(&["--login", "-l"]);
        let is_personal = login.is_none_or(|mode| PERSONAL_LOGINS.contains(&mode));
        if program != "kubelogin" || !is_personal || !context.plugin_env.is_empty() {
            return None;
        }
    }
    ["clusterUser", "clusterAdmin"].contains(&role).then(|| {
        json!({ "name": context.cluster, "resource-group": group, "admin": (role == "clusterAdmin").then_some(true) })
    })
}

/// gcloud names the cluster `gke_PROJECT_LOCATION_NAME`. With any option, its plugin may log in as someone else.
fn gke(context: &ContextSummary) -> Option<Value> {
    let ClusterName { project, location, name } =
        context.cluster.parse().ok().filter(|_| context.cluster.starts_with("gke_"))?;
    let [program] = &context.plugin[..] else { return None };
    let is_plugin = Path::new(program).file_stem().is_some_and(|name| name == "gke-gcloud-auth-plugin");
    let is_understood = is_plugin && context.plugin_env.is_empty() && !context.has_static_credential;
    let endpoint = context.host.ends_with(".gke.goog").then_some("dns");
    is_understood.then(|| json!({ "project": project, "location": location, "name": name, "endpoint": endpoint }))
}

/// A plugin's arguments.
#[derive(Default)]
struct Call<'a> {
    words: Vec<&'a str>,
    options: BTreeMap<&'a str, &'a str>,
}

impl<'a> Call<'a> {
    /// `None` unless each option has a value and is given once.
    fn parse(arguments: &'a [String]) -> Option<Self> {
        let mut call = Self::default();
        let mut arguments = arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            if !argument.starts_with('-') {
                call.words.push(argument);
                continue;
            }
            let (option, value) = argument.split_once('=').or_else(|| Some((argument, arguments.next()?)))?;
            if value.starts_with('-') || call.options.insert(option, value).is_some() {
                return None;
            }
        }
        Some(call)
    }

    /// Removes the first of these spellings that was given.
    fn take(&mut self, spellings: &[&'a str]) -> Option<&'a str> {
        spellings.iter().find_map(|option| self.options.remove(option))
    }
}
