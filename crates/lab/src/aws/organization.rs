//! Many accounts with many regions, as far as listing their EKS clusters goes. Pages are small, and some are empty.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::{ACCOUNT, Call, Cloud, REGION, Service};
use crate::lock;
use crate::serve::{self, Response};

const CLUSTERS_ON_A_PAGE: usize = 2;
const ACCOUNTS_ON_A_PAGE: usize = 20;

#[derive(Default)]
pub struct Organization {
    /// By id. [`ACCOUNT`] manages the others.
    pub members: Mutex<BTreeMap<String, Member>>,
    /// How long each call takes.
    pub delay: Mutex<Duration>,
}

#[derive(Clone, Default)]
pub struct Member {
    pub is_suspended: bool,
    /// Each enabled region, with its clusters as DescribeCluster gives them.
    pub regions: BTreeMap<String, Vec<Value>>,
    /// A service control policy bars these.
    pub denied_regions: Vec<String>,
    /// This many of its calls to EKS are throttled.
    pub throttled: u32,
    /// Every page of clusters after the first fails.
    pub loses_pages: bool,
}

impl Member {
    /// With no clusters, in [`REGION`] and these others.
    pub fn in_regions(others: &[&str]) -> Self {
        let regions = others.iter().chain([&REGION]).map(|region| ((*region).to_owned(), Vec::new()));
        Self { regions: regions.collect(), ..Self::default() }
    }

    /// `endpoint` is its `resourcesVpcConfig`.
    #[must_use]
    pub fn with_cluster(mut self, region: &str, name: &str, endpoint: &Value) -> Self {
        self.regions.entry(region.to_owned()).or_default().push(json!({
            "name": name,
            "status": "ACTIVE",
            "endpoint": format!("https://{name}.gr7.{region}.eks.amazonaws.com"),
            "resourcesVpcConfig": endpoint,
            "accessConfig": { "authenticationMode": "API" },
        }));
        self
    }
}

impl Organization {
    pub fn start(cloud: &Cloud, members: impl IntoIterator<Item = (String, Member)>) -> Arc<Self> {
        let members: BTreeMap<_, _> = members.into_iter().collect();
        lock(&cloud.account.siblings).extend(members.keys().cloned());
        let organization = Arc::new(Self { members: members.into(), ..Self::default() });
        cloud.serve(organization.clone());
        organization
    }

    fn answer_now(&self, call: &Call) -> Option<Response> {
        let id = call.account.id_in(call.caller_arn());
        let mut members = lock(&self.members);
        match (&*call.service, call.action().as_deref()) {
            ("organizations", Some("ListAccounts")) => Some(list_accounts(call, &id, &members)),
            ("ec2", Some("DescribeRegions")) => Some(describe_regions(members.get(&id)?)),
            ("eks", None) if call.request.method() == "GET" => eks(call, &id, members.get_mut(&id)?),
            _ => None,
        }
    }
}

fn list_accounts(call: &Call, caller: &str, members: &BTreeMap<String, Member>) -> Response {
    if caller != ACCOUNT {
        return call.error(400, "AccessDeniedException", "You don't have permissions to access this resource.");
    } else if call.region != "us-east-1" {
        return call.error(400, "InvalidSignatureException", "Credential should be scoped to a valid region.");
    }
    let describe = |(id, member): (&String, &Member)| {
        let state = if member.is_suspended { "SUSPENDED" } else { "ACTIVE" };
        json!({ "Id": id, "Name": format!("account-{id}"), "State": state })
    };
    let Some(from) = call.json()["NextToken"].as_str().and_then(|token| token.parse::<usize>().ok()) else {
        return serve::json(200, &json!({ "Accounts": [], "NextToken": "0" }));
    };
    let page: Vec<_> = members.iter().skip(from).take(ACCOUNTS_ON_A_PAGE).map(describe).collect();
    let next = Some(from + ACCOUNTS_ON_A_PAGE).filter(|next| *next < members.len());
    serve::json(200, &json!({ "Accounts": page, "NextToken": next.map(|next| next.to_string()) }))
}

fn describe_regions(member: &Member) -> Response {
    let items: String =
        member.regions.keys().map(|name| format!("<item><regionName>{name}</regionName></item>")).collect();
    let body = format!("<requestId>1</requestId><regionInfo>{items}</regionInfo>");
    serve::reply(200, "text/xml", format!("<DescribeRegionsResponse>{body}</DescribeRegionsResponse>"))
}

fn eks(call: &Call, account: &str, member: &mut Member) -> Option<Response> {
    let segments = call.segments();
    let name = match &segments[..] {
        [clusters] if clusters == "clusters" => None,
        [clusters, name] if clusters == "clusters" => Some(name),
        _ => return None,
    };
    if let Some(refusal) = call.authorize(name.map_or("ListClusters", |_| "DescribeCluster"), "*") {
        return Some(refusal);
    } else if let Some(left) = member.throttled.checked_sub(1) {
        member.throttled = left;
        return Some(call.error(429, "TooManyRequestsException", "Rate exceeded"));
    } else if member.denied_regions.contains(&call.region) {
        return Some(call.error(403, "AccessDeniedException", "an explicit deny in a service control policy"));
    }
    let Some(clusters) = member.regions.get(&call.region) else {
        return Some(call.error(403, "UnrecognizedClientException", "The security token is invalid."));
    };
    if let Some(name) = name {
        let Some(mut cluster) = clusters.iter().find(|cluster| cluster["name"] == **name).cloned() else {
            return Some(call.error(404, "ResourceNotFoundException", &format!("No cluster found for name: {name}.")));
        };
        cluster["arn"] = format!("arn:aws:eks:{}:{account}:cluster/{name}", call.region).into();
        return Some(serve::json(200, &json!({ "cluster": cluster })));
    }
    // A real token is base64, so this one too needs escaping in a URL.
    let from = call.parameter("nextToken").map_or(Some(0), |token| token.strip_prefix("+/=")?.parse::<usize>().ok());
    let Some(from) = from else { return Some(call.error(400, "InvalidParameterException", "Invalid nextToken")) };
    if from > 0 && member.loses_pages {
        return Some(call.error(500, "ServerException", "An internal error has occurred."));
    }
    let names: Vec<_> = clusters.iter().skip(from).take(CLUSTERS_ON_A_PAGE).map(|cluster| &cluster["name"]).collect();
    let next = Some(from + CLUSTERS_ON_A_PAGE).filter(|next| *next < clusters.len());
    Some(serve::json(200, &json!({ "clusters": names, "nextToken": next.map(|next| format!("+/={next}")) })))
}

impl Service for Organization {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            let answer = self.answer_now(call)?;
            let delay = *lock(&self.delay);
            tokio::time::sleep(delay).await;
            Some(answer)
        })
    }
}
