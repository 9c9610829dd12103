//! One cluster's access entries, with the rules of "Create access entries" in the EKS user guide, and the two calls of
//! IAM that tell a principal's path. Pages are short and a new entry is not found at once, to catch hasty clients.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::updates::{Refusal, invalid, retag, untaggable};
use super::{Eks, cluster_arn};
use crate::aws::{ACCOUNT, Call, Cloud, REGION, Service};
use crate::lock;
use crate::serve::{self, Response};

const PAGE: usize = 3;
const EPOCH: i64 = 1_790_000_000;
const RESERVED_PREFIXES: [&str; 5] = ["system:", "eks:", "aws:", "amazon:", "iam:"];
const POLICIES: [&str; 5] = ["ClusterAdmin", "Admin", "AdminView", "Edit", "View"];
pub(super) const ADMIN_POLICY: &str = "arn:aws:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy";

pub struct AccessEntries {
    eks: Arc<Eks>,
    cluster: String,
    /// Whoever created the cluster.
    pub(super) creator: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Every role and user that exists, in any account, by its full ARN.
    principals: BTreeMap<String, Principal>,
    /// Seconds since `EPOCH`. Each write takes one, so that no test waits for two times to differ.
    clock: i64,
    entries: BTreeMap<String, Entry>,
    creator_was_added: bool,
}

struct Principal {
    /// Also stands for its hidden id.
    created: i64,
    /// How many more times EKS will say that it does not know it.
    unknown_to_eks: u32,
}

#[derive(Clone)]
pub(super) struct Entry {
    principal_created: i64,
    pub description: Value,
    pub policies: BTreeMap<String, Value>,
    request_token: Value,
    is_new: bool,
}

fn not_found(what: &str) -> Refusal {
    (404, "ResourceNotFoundException", format!("The specified {what} could not be found."))
}

impl AccessEntries {
    /// For a cluster that `eks` already knows, created by the cloud's admin.
    pub fn start(cloud: &Cloud, eks: &Arc<Eks>, cluster: &str) -> Arc<Self> {
        let cluster = cluster.to_owned();
        let creator = cloud.admin.arn.clone();
        let entries = Arc::new(Self { eks: eks.clone(), cluster, creator, state: Mutex::default() });
        entries.add_principal(&entries.creator);
        cloud.serve(entries.clone());
        entries
    }

    /// Makes a role or user exist. Give its ARN with its path.
    pub fn add_principal(&self, arn: &str) {
        self.add_new_principal(arn, 0);
    }

    /// Makes one that IAM shows at once, but that EKS refuses `times` times as it has not heard of it yet.
    pub fn add_new_principal(&self, arn: &str, times: u32) {
        let mut state = lock(&self.state);
        let principal = Principal { created: state.tick(), unknown_to_eks: times };
        state.principals.insert(arn.to_owned(), principal);
    }

    /// Its access entry stays, and never works again.
    pub fn delete_principal(&self, arn: &str) {
        lock(&self.state).principals.remove(arn);
    }

    pub fn mode(&self) -> String {
        let clusters = lock(&self.eks.clusters);
        clusters[&self.cluster]["accessConfig"]["authenticationMode"].as_str().unwrap_or_default().to_owned()
    }

    /// Those whose principal is still the one that they were made for.
    pub(super) fn live_entries(&self) -> Vec<Entry> {
        let live = |state: &mut State| {
            let is_live = |(arn, entry): &(&String, &Entry)| {
                state.principals.get(*arn).is_some_and(|principal| principal.created == entry.principal_created)
            };
            Ok(state.entries.iter().filter(is_live).map(|(_, entry)| entry.clone()).collect())
        };
        self.with_state(live).unwrap_or_default()
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Result<T, Refusal>) -> Result<T, Refusal> {
        if self.mode() == "CONFIG_MAP" {
            let message = "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP].";
            return Err((400, "InvalidRequestException", message.to_owned()));
        }
        let mut state = lock(&self.state);
        // The creator's hidden grant becomes an ordinary entry when entries are turned on.
        if !std::mem::replace(&mut state.creator_was_added, true) {
            state.create(&self.cluster, &json!({ "principalArn": self.creator }))?;
            state.entry(&self.creator)?.policies.insert(ADMIN_POLICY.to_owned(), json!({ "type": "cluster" }));
        }
        work(&mut state)
    }

    fn eks(&self, call: &Call) -> Option<Response> {
        let segments = call.segments();
        let segments: Vec<_> = segments.iter().map(String::as_str).collect();
        let (action, subject, policy) = match (call.request.method().as_str(), &segments[..]) {
            ("GET", ["access-policies"]) => {
                let policy = |name| json!({ "name": format!("AmazonEKS{name}Policy"), "arn": policy_arn(name) });
                let listed = serve::json(200, &page(call, "accessPolicies", POLICIES.into_iter().map(policy)));
                return call.authorize("ListAccessPolicies", "*").or(Some(listed));
            }
            ("POST", ["tags", arn]) if arn.contains(":access-entry/") => ("TagResource", *arn, ""),
            ("DELETE", ["tags", arn]) if arn.contains(":access-entry/") => ("UntagResource", *arn, ""),
            (method, ["clusters", name, "access-entries", rest @ ..]) if *name == self.cluster => {
                match (method, rest) {
                    ("GET", []) => ("ListAccessEntries", "", ""),
                    ("POST", []) => ("CreateAccessEntry", "", ""),
                    ("GET", [arn]) => ("DescribeAccessEntry", *arn, ""),
                    ("POST", [arn]) => ("UpdateAccessEntry", *arn, ""),
                    ("DELETE", [arn]) => ("DeleteAccessEntry", *arn, ""),
                    ("GET", [arn, "access-policies"]) => ("ListAssociatedAccessPolicies", *arn, ""),
                    ("POST", [arn, "access-policies"]) => ("AssociateAccessPolicy", *arn, ""),
                    ("DELETE", [arn, "access-policies", policy]) => ("DisassociateAccessPolicy", *arn, *policy),
                    _ => return None,
                }
            }
            _ => return None,
        };
        if let Some(refusal) = call.authorize(action, &cluster_arn(&self.cluster)) {
            return Some(refusal);
        }
        let outcome = self.with_state(|state| match action {
            "ListAccessEntries" => Ok(page(call, "accessEntries", state.entries.keys().map(|arn| json!(arn)))),
            "CreateAccessEntry" => state.create(&self.cluster, &call.json()),
            "DescribeAccessEntry" => Ok(json!({ "accessEntry": state.entry(subject)?.description })),
            "UpdateAccessEntry" => {
                let now = state.tick();
                state.entry(subject)?.update(&call.json(), now)
            }
            "DeleteAccessEntry" => {
                state.entries.remove(subject).map(|_| json!({})).ok_or_else(|| not_found("principalArn"))
            }
            "AssociateAccessPolicy" => state.entry(subject)?.associate(&call.json()),
            "DisassociateAccessPolicy" => {
                state.entry(subject)?.policies.remove(policy).map(|_| json!({})).ok_or_else(|| not_found("policyArn"))
            }
            "ListAssociatedAccessPolicies" => {
                let policies = state.entry(subject)?.policies.iter();
                Ok(page(
                    call,
                    "associatedAccessPolicies",
                    policies.map(|(arn, scope)| json!({ "policyArn": arn, "accessScope": scope })),
                ))
            }
            _ => {
                let entry = state.entries.values_mut().find(|entry| entry.description["accessEntryArn"] == subject);
                retag(&mut entry.ok_or_else(untaggable)?.description, call)
            }
        });
        Some(
            outcome.map_or_else(
                |(status, code, message)| call.error(status, code, &message),
                |body| serve::json(200, &body),
            ),
        )
    }

    fn iam(&self, call: &Call) -> Option<Response> {
        let action = call.action().filter(|action| action == "GetRole" || action == "GetUser")?;
        let kind = action.strip_prefix("Get")?;
        if call.region != "us-east-1" {
            return Some(call.error(403, "SignatureDoesNotMatch", "Credential should be scoped to a valid region."));
        }
        let name = call.parameter(&format!("{kind}Name"))?.to_lowercase();
        let prefix = format!("arn:aws:iam::{ACCOUNT}:{}/", kind.to_lowercase());
        let is_it = |arn: &str| arn.starts_with(&prefix) && arn.to_lowercase().ends_with(&format!("/{name}"));
        Some(match lock(&self.state).principals.iter().find(|(arn, _)| is_it(arn)) {
            Some((arn, principal)) => {
                let created = jiff::Timestamp::from_second(principal.created).ok()?;
                let fields = format!("<Arn>{arn}</Arn><CreateDate>{created}</CreateDate>");
                let result = format!("<{action}Result><{kind}>{fields}</{kind}></{action}Result>");
                serve::reply(200, "text/xml", format!("<{action}Response>{result}</{action}Response>"))
            }
            None => call.error(404, "NoSuchEntity", &format!("The {kind} with name {name} cannot be found.")),
        })
    }
}

impl State {
    fn tick(&mut self) -> i64 {
        self.clock += 1;
        EPOCH + self.clock
    }

    /// When the principal was made, if EKS takes it for an entry.
    fn accept(&mut self, arn: &str) -> Option<i64> {
        let principal = self.principals.get_mut(arn).filter(|_| !arn.contains(":role/aws-service-role/"))?;
        let is_known = principal.unknown_to_eks == 0;
        principal.unknown_to_eks = principal.unknown_to_eks.saturating_sub(1);
        is_known.then_some(principal.created)
    }

    fn entry(&mut self, principal: &str) -> Result<&mut Entry, Refusal> {
        self.entries.get_mut(principal).ok_or_else(|| not_found("principalArn"))
    }

    fn create(&mut self, cluster: &str, input: &Value) -> Result<Value, Refusal> {
        let arn = input["principalArn"].as_str().unwrap_or_default();
        let kind = input["type"].as_str().unwrap_or("STANDARD");
        let request_token = input["clientRequestToken"].clone();
        match self.entries.get(arn) {
            Some(entry) if request_token.is_string() && entry.request_token == request_token => {
                return Ok(json!({ "accessEntry": entry.description }));
            }
            Some(_) => {
                return Err((
                    409,
                    "ResourceInUseException",
                    "The specified access entry is already in use.".to_owned(),
                ));
            }
            None => {}
        }
        let principal_created =
            self.accept(arn).ok_or_else(|| invalid("The specified principalArn is invalid: invalid principal."))?;
        let now = self.tick();
        let account = arn.split(':').nth(4).unwrap_or_default();
        let name = arn.rsplit('/').next().unwrap_or_default();
        let (username, groups) = match kind {
            "STANDARD" if !arn.contains(":role/") => (arn.to_owned(), json!([])),
            "STANDARD" => (format!("arn:aws:sts::{account}:assumed-role/{name}/{{{{SessionName}}}}"), json!([])),
            _ if account != ACCOUNT || !arn.contains(":role/") => {
                return Err(invalid("This type needs a role of this account."));
            }
            "EC2_LINUX" | "EC2_WINDOWS" => ("system:node:{{EC2PrivateDNSName}}".to_owned(), json!(["system:nodes"])),
            "FARGATE_LINUX" | "HYBRID_LINUX" => ("system:node:{{SessionName}}".to_owned(), json!(["system:nodes"])),
            _ => return Err(invalid("The specified type is not valid.")),
        };
        let description = json!({
            "clusterName": cluster,
            "principalArn": arn,
            "accessEntryArn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:access-entry/{cluster}/{name}/{}", uuid::Uuid::new_v4()),
            "type": kind,
            "createdAt": now as f64 + 0.25,
            "username": username,
            "kubernetesGroups": groups,
            "tags": input["tags"].as_object().cloned().unwrap_or_default(),
        });
        let mut entry =
            Entry { principal_created, description, policies: BTreeMap::new(), request_token, is_new: true };
        let reply = entry.update(input, now)?;
        self.entries.insert(arn.to_owned(), entry);
        Ok(reply)
    }
}

impl Entry {
    fn require_standard(&self) -> Result<(), Refusal> {
        if self.description["type"] == "STANDARD" {
            Ok(())
        } else {
            Err(invalid("This is allowed only for the type STANDARD."))
        }
    }

    fn update(&mut self, input: &Value, now: i64) -> Result<Value, Refusal> {
        let username = input["username"].as_str().unwrap_or_default();
        let is_reserved = |name: &str| RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        if is_reserved(username) || username.find("{{SessionName").is_some_and(|at| !username[..at].contains(':')) {
            return Err(invalid("The specified username is not valid."));
        }
        let mut groups = input["kubernetesGroups"].as_array().into_iter().flatten();
        if groups.any(|group| group.as_str().is_none_or(|group| group.is_empty() || is_reserved(group))) {
            return Err(invalid("The kubernetes group name is invalid, it cannot start with a reserved prefix."));
        }
        for field in ["username", "kubernetesGroups"].into_iter().filter(|field| !input[field].is_null()) {
            self.require_standard()?;
            self.description[field] = input[field].clone();
        }
        self.description["modifiedAt"] = json!(now as f64 + 0.25);
        Ok(json!({ "accessEntry": self.description }))
    }

    fn associate(&mut self, input: &Value) -> Result<Value, Refusal> {
        if std::mem::take(&mut self.is_new) {
            return Err(not_found("principalArn"));
        }
        self.require_standard()?;
        let policy = input["policyArn"].as_str().unwrap_or_default();
        let scope = &input["accessScope"];
        if !POLICIES.iter().any(|name| policy == policy_arn(name)) {
            return Err(not_found("policyArn"));
        }
        let has_namespaces = scope["namespaces"].as_array().is_some_and(|names| !names.is_empty());
        if scope["type"] != if has_namespaces { "namespace" } else { "cluster" } {
            return Err(invalid("Namespaces go with the scope type namespace, and only with it."));
        }
        let namespaces = scope["namespaces"].as_array().cloned().unwrap_or_default();
        self.policies.insert(policy.to_owned(), json!({ "type": scope["type"], "namespaces": namespaces }));
        Ok(json!({ "associatedAccessPolicy": input }))
    }
}

fn policy_arn(name: &str) -> String {
    ADMIN_POLICY.replace("ClusterAdmin", name)
}

fn page(call: &Call, field: &str, items: impl ExactSizeIterator<Item = Value>) -> Value {
    let start = call.parameter("nextToken").and_then(|token| token.strip_prefix("page+/=")?.parse().ok()).unwrap_or(0);
    let next = (start + PAGE < items.len()).then(|| format!("page+/={}", start + PAGE));
    json!({ field: items.skip(start).take(PAGE).collect::<Value>(), "nextToken": next })
}

impl Service for AccessEntries {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            match &*call.service {
                "eks" => self.eks(call),
                "iam" => self.iam(call),
                _ => None,
            }
        })
    }
}
