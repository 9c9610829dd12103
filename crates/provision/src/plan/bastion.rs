//! The SSM bastion, as deploy/terraform/ssm-bastion makes it.

use base64::prelude::*;
use serde_json::{Value, json};

use super::firewall::{self, GroupName, Peer, WantedRule};
use super::step::Step;
use super::{removal, role};
use crate::call::Call;
use crate::design::{Bastion, Design, IDLE_TAG};
use crate::network::AGENT_SERVICES;
use crate::observed::{Endpoint, Observed};

const STOP_WHEN_IDLE: &str = include_str!("stop-when-idle.sh");
pub(crate) const DISK_GIB: u32 = 8;
/// Less than AmazonSSMManagedInstanceCore, which can also read every parameter in the account.
const AGENT_ACTIONS: [&str; 5] = [
    "ssm:UpdateInstanceInformation",
    "ssmmessages:CreateControlChannel",
    "ssmmessages:CreateDataChannel",
    "ssmmessages:OpenControlChannel",
    "ssmmessages:OpenDataChannel",
];

pub(super) fn steps(design: &Design, bastion: &Bastion, observed: &Observed) -> Vec<Step> {
    let rights = json!([{ "Effect": "Allow", "Resource": "*", "Action": AGENT_ACTIONS }]);
    let mut steps = role::steps(design, "ec2.amazonaws.com", rights, observed);
    steps.extend(profile(design, observed));
    steps.extend(groups(design, bastion, observed));
    if bastion.endpoint_clients.is_some() {
        steps.extend(endpoints(design, observed));
    }
    steps.extend(document(design, observed));
    let mut instances = observed.instances.iter().filter(|instance| !instance.is_in(&["shutting-down"]));
    if instances.next().is_none() {
        steps.push(launch(design, bastion, observed));
    }
    // Two runs at once may each have launched one.
    steps.extend(instances.map(removal::instance));
    steps
}

fn profile(design: &Design, observed: &Observed) -> Vec<Step> {
    let name = &design.way.name;
    let call = |action| Call::iam(action).with("InstanceProfileName", name);
    let mut steps = Vec::new();
    if observed.profile.is_none() {
        let call = call("CreateInstanceProfile").with_iam_tags(&design.all_tags());
        steps.push(Step::create(format!("the instance profile {name}"), call));
    }
    if observed.profile.as_ref().is_none_or(|profile| profile.roles.is_empty()) {
        let arn = design.role_arn();
        let role = arn.rsplit('/').next().unwrap_or_default();
        steps.push(Step::create(
            format!("the profile's link to {role}"),
            call("AddRoleToInstanceProfile").with("RoleName", role),
        ));
    }
    steps
}

fn groups(design: &Design, bastion: &Bastion, observed: &Observed) -> Vec<Step> {
    let way = &design.way;
    let own = GroupName::new(observed.group.as_ref(), "the bastion's group");
    let endpoints = GroupName::new(observed.endpoints_group.as_ref(), "the endpoints' group");
    let mut steps = Vec::new();
    let mut rules = firewall::to_api_server(design, own, ["The Kubernetes API server", "The kreach bastion"]);
    let mut session_manager = Peer::Range("0.0.0.0/0");
    // This one comes first, since it is also the record that endpoints were chosen.
    if let Some(ranges) = &bastion.endpoint_clients {
        let found = observed.endpoints_group.as_ref();
        steps.extend(firewall::group(design, &way.endpoints_group(), "The Session Manager endpoints", found));
        session_manager = Peer::Group(endpoints);
        // Their private DNS sends the whole VPC's calls to them.
        let clients = ranges.iter().map(|range| Peer::Range(range)).chain([Peer::Group(own)]);
        rules.extend(clients.map(|peer| WantedRule {
            group: endpoints,
            is_egress: false,
            peer,
            port: 443,
            description: "",
        }));
    }
    rules.push(WantedRule {
        group: own,
        is_egress: true,
        peer: session_manager,
        port: 443,
        description: "Session Manager",
    });
    steps.extend(firewall::group(
        design,
        &way.name,
        "The kreach bastion, which admits nothing",
        observed.group.as_ref(),
    ));
    steps.extend(firewall::rules(design, &rules, observed));
    steps
}

fn endpoints(design: &Design, observed: &Observed) -> Vec<Step> {
    let region = design.site.arn.split(':').nth(3).unwrap_or_default();
    let create = |service: &str| {
        let call = Call::ec2("CreateVpcEndpoint")
            .with("VpcEndpointType", "Interface")
            .with("VpcId", &design.site.network.vpc_id)
            .with("ServiceName", format!("com.amazonaws.{region}.{service}"))
            .with("SubnetId.1", &design.subnets[0])
            .with("SecurityGroupId.1", GroupName::new(observed.endpoints_group.as_ref(), "").id)
            .with("PrivateDnsEnabled", true)
            .with("ClientToken", format!("{}-{service}", design.client_token))
            .with_ec2_tags(&["vpc-endpoint"], &design.all_tags());
        Step::create(format!("the {service} endpoint, which the whole VPC will use"), call)
    };
    let is_missing = |service: &&str| observed.endpoints.iter().all(|endpoint| endpoint.service() != *service);
    let mut steps: Vec<_> = AGENT_SERVICES.into_iter().filter(is_missing).map(create).collect();
    // Two runs at once may each have made one. Both keep the same.
    let living = || observed.endpoints.iter().filter(|endpoint| !endpoint.is("deleting"));
    let is_spare = |one: &&Endpoint| living().any(|other| other.service() == one.service() && other.id < one.id);
    steps.extend(living().filter(is_spare).map(removal::endpoint));
    // An agent that starts before it can reach Session Manager backs off for minutes.
    if observed.endpoints.iter().any(|endpoint| !endpoint.is("available")) {
        steps.push(Step::wait("the endpoints to become available, which takes a few minutes", 15));
    }
    steps
}

/// IAM cannot see a session's host or port, so only a document can limit where sessions lead.
fn document(design: &Design, observed: &Observed) -> Vec<Step> {
    let name = &design.way.name;
    let server = &design.site.server;
    let content = json!({
        "schemaVersion": "1.0",
        "description": "Forwards a port to one Kubernetes API server",
        "sessionType": "Port",
        "properties": { "type": "LocalPortForwarding", "host": server.written_host(), "portNumber": server.port().to_string() },
    });
    let tags: Vec<Value> = design.all_tags().iter().map(|(key, value)| json!({ "Key": key, "Value": value })).collect();
    let body = json!({ "Name": name, "DocumentType": "Session", "Content": content.to_string(), "Tags": tags });
    let create = Step::create(
        format!("the session document {name}, which leads only to {server}"),
        Call::ssm("CreateDocument", body),
    );
    match &observed.document {
        None => vec![create],
        Some(found) if found.content != content => vec![removal::document(&design.way), create],
        Some(_) => Vec::new(),
    }
}

fn launch(design: &Design, bastion: &Bastion, observed: &Observed) -> Step {
    let name = &design.way.name;
    let mut tags = design.all_tags();
    tags.insert("Name".to_owned(), name.clone());
    tags.insert(IDLE_TAG.to_owned(), bastion.idle_minutes.to_string());
    let mut call = Call::ec2("RunInstances")
        .with("ImageId", &bastion.image)
        .with("InstanceType", &bastion.instance_type)
        .with("MinCount", 1)
        .with("MaxCount", 1)
        .with("IamInstanceProfile.Name", name)
        .with("NetworkInterface.1.DeviceIndex", 0)
        .with("NetworkInterface.1.SubnetId", &design.subnets[0])
        .with("NetworkInterface.1.SecurityGroupId.1", GroupName::new(observed.group.as_ref(), "").id)
        .with("NetworkInterface.1.AssociatePublicIpAddress", false)
        .with("NetworkInterface.1.DeleteOnTermination", true)
        .with("MetadataOptions.HttpEndpoint", "enabled")
        .with("MetadataOptions.HttpTokens", "required")
        .with("MetadataOptions.HttpPutResponseHopLimit", 1)
        // The root device of every image of Amazon Linux.
        .with("BlockDeviceMapping.1.DeviceName", "/dev/xvda")
        .with("BlockDeviceMapping.1.Ebs.Encrypted", true)
        .with("BlockDeviceMapping.1.Ebs.VolumeType", "gp3")
        .with("BlockDeviceMapping.1.Ebs.VolumeSize", DISK_GIB)
        .with("BlockDeviceMapping.1.Ebs.DeleteOnTermination", true)
        .with("ClientToken", &design.client_token)
        .with_ec2_tags(&["instance", "volume", "network-interface"], &tags);
    if bastion.idle_minutes > 0 {
        let script = STOP_WHEN_IDLE.replace("IDLE_MINUTES", &bastion.idle_minutes.to_string());
        call = call.with("UserData", BASE64_STANDARD.encode(script));
    }
    Step::create(format!("the instance {name}, a {} in {}", bastion.instance_type, design.subnets[0]), call)
}
