//! The role of the function or the instance. It has no rights in the cluster.

use serde_json::{Value, json};

use super::step::Step;
use crate::call::Call;
use crate::design::Design;
use crate::observed::Observed;

/// `service` may assume the role, and `statements` are its rights.
pub(super) fn steps(design: &Design, service: &str, statements: Value, observed: &Observed) -> Vec<Step> {
    let name = &design.way.name;
    let mut steps = Vec::new();
    if design.given_role.is_some() {
        return steps;
    }
    if observed.role.is_none() {
        let trust = json!([{ "Effect": "Allow", "Action": "sts:AssumeRole", "Principal": { "Service": service } }]);
        let mut call = Call::iam("CreateRole").with("RoleName", name).with("AssumeRolePolicyDocument", policy(trust));
        if let Some(boundary) = &design.permissions_boundary {
            call = call.with("PermissionsBoundary", boundary);
        }
        steps.push(Step::create(format!("the IAM role {name}"), call.with_iam_tags(&design.all_tags())));
    }
    let wanted = policy(statements);
    let found = observed.role.as_ref().and_then(|role| role.policy.as_ref());
    if found != Some(&wanted) {
        let call = Call::iam("PutRolePolicy").with("RoleName", name).with("PolicyName", design.way.policy());
        let step = if found.is_some() { Step::change } else { Step::create };
        steps.push(step("the role's policy", call.with("PolicyDocument", wanted)));
    }
    steps
}

fn policy(statements: Value) -> Value {
    json!({ "Version": "2012-10-17", "Statement": statements })
}
