//! Ways in that somebody else has made, and that kreach could use as they are.

use http::Method;
use kreach_cloud::aws::Aws;
use kreach_cloud::aws::ec2::{self, Filter, InstanceDetails};
use kreach_cloud::path_segment;
use kreach_net::{Failure, Target};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::observed::describe_document;
use crate::site::Site;

/// One call's worth of nodes, and as many other instances.
const INSTANCES_ASKED_ABOUT: usize = 50;
const OTHERS_OFFERED: usize = 5;

pub struct Existing {
    /// For people, such as `the relay NAME`.
    pub description: String,
    /// The hops for kreach.yaml.
    pub via: Value,
    /// It was made for this, or belongs to the cluster. Any other machine is used only if somebody chooses it.
    pub is_meant_for_it: bool,
}

pub async fn relays(aws: &Aws, site: &Site) -> Result<Vec<Existing>, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "PascalCase", default)]
    struct Page {
        functions: Vec<Listed>,
        next_marker: Option<String>,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "PascalCase", default)]
    struct Listed {
        function_name: String,
        environment: Value,
    }
    let leads_here = |function: &Listed| {
        let url = function.environment["Variables"]["KREACH_ENDPOINT"].as_str();
        url.is_some_and(|url| Target::of_url(url.trim()).is_ok_and(|server| server == site.server))
    };
    let mut relays = Vec::new();
    let mut query = String::new();
    loop {
        let page: Page =
            Call::lambda("ListFunctions", Method::GET, &query, None).read(aws, "*").await?.unwrap_or_default();
        relays.extend(page.functions.into_iter().filter(leads_here).map(|function| Existing {
            description: format!("the relay {}", function.function_name),
            via: json!([{ "lambda": { "function": function.function_name } }]),
            is_meant_for_it: true,
        }));
        let Some(marker) = page.next_marker.filter(|marker| !marker.is_empty()) else { return Ok(relays) };
        query = format!("?Marker={}", path_segment(&marker));
    }
}

/// Bastions for this cluster, then its nodes, then other instances of its VPC, if Session Manager can reach them.
pub async fn instances(aws: &Aws, site: &Site) -> Result<Vec<Existing>, Failure> {
    let filters = [Filter::new("vpc-id", [&site.network.vpc_id]), Filter::new("instance-state-name", ["running"])];
    let node_tag = format!("kubernetes.io/cluster/{}", site.name);
    let running = ec2::describe_instance_details(aws, &filters).await?;
    let (nodes, mut others): (Vec<_>, Vec<_>) = running.into_iter().partition(|it| it.tags.contains_key(&node_tag));
    others.sort_by_key(|instance| !instance.tags.get("Name").is_some_and(|name| name.contains("bastion")));
    let (nodes, others) = tokio::try_join!(online(aws, nodes), online(aws, others))?;

    let mut found = Vec::new();
    for instance in others.iter().take(OTHERS_OFFERED) {
        found.push(as_way_in(aws, site, instance).await);
    }
    found.extend((!nodes.is_empty()).then(|| Existing {
        description: "the cluster's own nodes, through SSM".to_owned(),
        via: json!([{ "ssm": { "nodes": true } }]),
        is_meant_for_it: true,
    }));
    found.sort_by_key(|existing| !existing.is_meant_for_it);
    Ok(found)
}

/// The Terraform module gives a bastion and its session document the same name.
async fn as_way_in(aws: &Aws, site: &Site, instance: &InstanceDetails) -> Existing {
    let id = &instance.instance_id;
    let name = instance.tags.get("Name").map_or("", String::as_str);
    // Most names are not a document's, and some could not be.
    let document = describe_document(aws, name).await.ok().flatten();
    let host = document.as_ref().and_then(|document| document.content["properties"]["host"].as_str());
    if host.is_some_and(|host| host.eq_ignore_ascii_case(site.server.host())) {
        let via = json!([{ "ssm": { "tags": { "Name": name }, "document": name, "wake": true } }]);
        return Existing { description: format!("the bastion {name}"), via, is_meant_for_it: true };
    }
    let description = format!("the instance {}, through SSM", format!("{id} {name}").trim_end());
    Existing { description, via: json!([{ "ssm": { "instance": id } }]), is_meant_for_it: false }
}

async fn online(aws: &Aws, mut instances: Vec<InstanceDetails>) -> Result<Vec<InstanceDetails>, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "PascalCase", default)]
    struct Reply {
        instance_information_list: Vec<Information>,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "PascalCase", default)]
    struct Information {
        instance_id: String,
        ping_status: String,
    }
    instances.truncate(INSTANCES_ASKED_ABOUT);
    if instances.is_empty() {
        return Ok(instances);
    }
    let ids: Vec<_> = instances.iter().map(|instance| &instance.instance_id).collect();
    let input = json!({ "Filters": [{ "Key": "InstanceIds", "Values": ids }], "MaxResults": INSTANCES_ASKED_ABOUT });
    let reply: Reply = Call::ssm("DescribeInstanceInformation", input).read(aws, "*").await?.unwrap_or_default();
    let agents = reply.instance_information_list;
    instances.retain(|instance| {
        agents.iter().any(|it| it.instance_id == instance.instance_id && it.ping_status == "Online")
    });
    Ok(instances)
}
