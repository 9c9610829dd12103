//! Removes what has the way's tag, in the order that AWS allows.

use http::Method;
use kreach_cloud::aws::ec2::InstanceDetails;
use serde_json::json;

use super::firewall;
use super::step::Step;
use crate::call::Call;
use crate::observed::{Endpoint, Observed};
use crate::way::Way;

/// Empty if nothing of the way exists.
pub fn down(way: &Way, observed: &Observed) -> Vec<Step> {
    let mut steps = Vec::new();
    steps.extend(observed.function.as_ref().map(|_| function(way)));
    steps.extend(machines(observed));
    // A group cannot be deleted while a rule names it.
    let between_groups = observed.rules.iter().filter(|rule| way.owns(&rule.tags) && rule.peer_group().is_some());
    steps.extend(between_groups.map(firewall::revoke));
    steps.extend(observed.interfaces.iter().map(|interface| match &*interface.status {
        "available" => {
            let call = Call::ec2("DeleteNetworkInterface").with("NetworkInterfaceId", &interface.id);
            Step::remove(format!("Lambda's network interface {}", interface.id), call)
        }
        _ => Step::wait(format!("Lambda to release {}, which can take half an hour", interface.id), 45),
    }));
    steps.extend(observed.groups().map(|group| {
        let call = Call::ec2("DeleteSecurityGroup").with("GroupId", &group.group_id);
        Step::remove(format!("the security group {} ({})", group.group_name, group.group_id), call)
    }));
    steps.extend(observed.document.as_ref().map(|_| document(way)));
    // Only now, because Lambda needs the role in order to release its interfaces.
    steps.extend(identity(way, observed));
    if observed.log_group.is_some() {
        let call = Call::logs("DeleteLogGroup", json!({ "logGroupName": way.log_group() }));
        steps.push(Step::remove(format!("the log group {}", way.log_group()), call));
    }
    steps
}

fn machines(observed: &Observed) -> Vec<Step> {
    let mut steps = Vec::new();
    let (ending, living): (Vec<_>, Vec<_>) = observed.instances.iter().partition(|it| it.is_in(&["shutting-down"]));
    steps.extend(living.into_iter().map(instance));
    let (going, staying): (Vec<_>, Vec<_>) = observed.endpoints.iter().partition(|endpoint| endpoint.is("deleting"));
    steps.extend(staying.into_iter().map(endpoint));
    steps.extend(ending.iter().map(|instance| Step::wait(format!("{} to terminate", instance.instance_id), 15)));
    steps.extend(going.iter().map(|endpoint| Step::wait(format!("{} to be deleted", endpoint.id), 15)));
    steps
}

fn identity(way: &Way, observed: &Observed) -> Vec<Step> {
    let name = &way.name;
    let mut steps = Vec::new();
    if let Some(profile) = &observed.profile {
        let call = |action| Call::iam(action).with("InstanceProfileName", name);
        steps.extend(profile.roles.iter().map(|role| {
            let call = call("RemoveRoleFromInstanceProfile").with("RoleName", &role.role_name);
            Step::remove(format!("the profile's link to {}", role.role_name), call)
        }));
        steps.push(Step::remove(format!("the instance profile {name}"), call("DeleteInstanceProfile")));
    }
    if let Some(role) = &observed.role {
        let call = |action| Call::iam(action).with("RoleName", name);
        if role.policy.is_some() {
            steps.push(Step::remove("the role's policy", call("DeleteRolePolicy").with("PolicyName", way.policy())));
        }
        steps.push(Step::remove(format!("the IAM role {name}"), call("DeleteRole")));
    }
    steps
}

pub(super) fn function(way: &Way) -> Step {
    let call = Call::lambda("DeleteFunction", Method::DELETE, &format!("/{}", way.name), None);
    Step::remove(format!("the function {}", way.name), call)
}

pub(super) fn document(way: &Way) -> Step {
    Step::remove(format!("the session document {}", way.name), Call::ssm("DeleteDocument", json!({ "Name": way.name })))
}

pub(super) fn endpoint(endpoint: &Endpoint) -> Step {
    let call = Call::ec2("DeleteVpcEndpoints").with("VpcEndpointId.1", &endpoint.id);
    Step::remove(format!("the {} endpoint {}, which the whole VPC uses", endpoint.service(), endpoint.id), call)
}

pub(super) fn instance(instance: &InstanceDetails) -> Step {
    let call = Call::ec2("TerminateInstances").with("InstanceId.1", &instance.instance_id);
    Step::remove(format!("the instance {}", instance.instance_id), call)
}
