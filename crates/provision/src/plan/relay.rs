//! The Lambda relay, as deploy/terraform/lambda-relay makes it.

use std::collections::BTreeSet;

use http::Method;
use serde_json::{Value, json};

use super::firewall::{self, GroupName};
use super::step::Step;
use super::{removal, role};
use crate::call::Call;
use crate::design::{Design, Package};
use crate::observed::{Function, Observed};

const LOG_RETENTION_DAYS: u32 = 14;
const NETWORK_ACTIONS: [&str; 6] = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
];

pub(super) fn steps(design: &Design, architecture: &str, package: &Package, observed: &Observed) -> Vec<Step> {
    let name = &design.way.name;
    // A role that is made again under its old name cannot decrypt a surviving function's variables.
    let has_lost_role = design.given_role.is_none() && observed.role.is_none();
    let function = observed.function.as_ref().filter(|it| it.configuration.state != "Failed" && !has_lost_role);
    let mut steps = Vec::new();
    if function.is_none() && observed.function.is_some() {
        steps.push(removal::function(&design.way));
    }
    steps.extend(log_group(design, observed));
    steps.extend(role::steps(design, "lambda.amazonaws.com", rights(design), observed));

    let description = "kreach relay: no ingress, and egress to the API server only";
    steps.extend(firewall::group(design, name, description, observed.group.as_ref()));
    let group = GroupName::new(observed.group.as_ref(), "the relay's group");
    let from_relay = format!("From the kreach relay {name}");
    let rules = firewall::to_api_server(design, group, ["To the Kubernetes API server", &from_relay]);
    steps.extend(firewall::rules(design, &rules, observed));

    match function {
        None => steps.push(create(design, architecture, package, group.id)),
        Some(function) => steps.extend(update(design, architecture, package, group.id, function)),
    }
    steps
}

fn log_group(design: &Design, observed: &Observed) -> Vec<Step> {
    let name = design.way.log_group();
    let mut steps = Vec::new();
    if observed.log_group.is_none() {
        let call = Call::logs("CreateLogGroup", json!({ "logGroupName": name, "tags": design.all_tags() }));
        steps.push(Step::create(format!("the log group {name}"), call));
    }
    if observed.log_group.as_ref().is_none_or(|group| group.retention_in_days.is_none()) {
        let call =
            Call::logs("PutRetentionPolicy", json!({ "logGroupName": name, "retentionInDays": LOG_RETENTION_DAYS }));
        steps.push(Step::create(format!("the log's retention of {LOG_RETENTION_DAYS} days"), call));
    }
    steps
}

fn rights(design: &Design) -> Value {
    let log = design.way.arn("logs", &format!("log-group:{}:*", design.way.log_group()));
    json!([
        { "Sid": "LambdaManagesInterfaces", "Effect": "Allow", "Action": NETWORK_ACTIONS, "Resource": "*" },
        {
            "Sid": "TheCodeDoesNot",
            "Effect": "Deny",
            "Action": NETWORK_ACTIONS,
            "Resource": "*",
            // This key is present only in calls that a function's own code makes.
            "Condition": { "Null": { "lambda:SourceFunctionArn": "false" } },
        },
        { "Sid": "WriteOwnLog", "Effect": "Allow", "Action": ["logs:CreateLogStream", "logs:PutLogEvents"], "Resource": log },
    ])
}

fn settings(design: &Design, group: &str) -> Value {
    json!({
        "Role": design.role_arn(),
        "Environment": { "Variables": { "KREACH_ENDPOINT": design.site.endpoint, "KREACH_CA": design.site.authority } },
        "VpcConfig": { "SubnetIds": design.subnets, "SecurityGroupIds": [group] },
    })
}

fn create(design: &Design, architecture: &str, package: &Package, group: &str) -> Step {
    let name = &design.way.name;
    let mut body = settings(design, group);
    body["FunctionName"] = json!(name);
    body["Description"] = json!("Carries kreach's requests to a private Kubernetes API server");
    body["Runtime"] = json!("provided.al2023");
    body["Handler"] = json!("bootstrap");
    body["Architectures"] = json!([architecture]);
    // The relay needs far less memory, but Lambda gives CPU in proportion to it.
    body["MemorySize"] = json!(256);
    body["Timeout"] = json!(900);
    body["Tags"] = json!(design.all_tags());
    body["Code"] = json!({ "ZipFile": package.zip });
    let resource = format!("the function {name}, on {architecture} in {}", design.subnets.join(", "));
    Step::create(resource, Call::lambda("CreateFunction", Method::POST, "", Some(body)))
}

fn update(design: &Design, architecture: &str, package: &Package, group: &str, function: &Function) -> Vec<Step> {
    let name = &design.way.name;
    let found = &function.configuration;
    let mut steps = Vec::new();
    if found.state == "Pending" || found.last_update_status == "InProgress" {
        steps.push(Step::wait("Lambda to get the function ready, which takes a few minutes", 15));
    }
    if found.code_sha256 != package.digest || found.architectures != [architecture] {
        let body = json!({ "ZipFile": package.zip, "Architectures": [architecture] });
        let call = Call::lambda("UpdateFunctionCode", Method::PUT, &format!("/{name}/code"), Some(body));
        steps.push(Step::change(format!("the code of {name} to this kreach's relay"), call));
    }
    let wanted = settings(design, group);
    let is_same = found.role == design.role_arn()
        && found.environment["Variables"] == wanted["Environment"]["Variables"]
        && found.vpc_config.security_group_ids == [group]
        && BTreeSet::from_iter(&found.vpc_config.subnet_ids) == BTreeSet::from_iter(&design.subnets);
    if !is_same {
        let call =
            Call::lambda("UpdateFunctionConfiguration", Method::PUT, &format!("/{name}/configuration"), Some(wanted));
        steps.push(Step::change(format!("the role, network or API server of {name}"), call));
    }
    steps
}
