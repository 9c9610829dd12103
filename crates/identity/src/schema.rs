//! The CustomResourceDefinition of IAMIdentityMapping, with the checks that the API server can make by itself.
//!
//! Each rule lets an unchanged value pass. An object from before the rule can so still get a status, lose a finalizer
//! and be deleted.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, ValidationRule,
};
use kreach_aws_auth::flaws::PLACEHOLDERS;
use kube::CustomResourceExt;

use super::mapping::{IAMIdentityMapping, MAX_GROUPS, MAX_NAME_BYTES};

const MAX_ARN_BYTES: i64 = 2048;
const NAME: &str = r"[\w+=,.@-]{1,64}";
const NO_CONTROL_CHARACTER: &str = r"^[^\x00-\x1f\x7f]*$";

pub(super) fn definition() -> CustomResourceDefinition {
    let mut definition = IAMIdentityMapping::crd();
    let schemas = definition.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut());
    for schema in schemas.filter_map(|schema| schema.open_api_v3_schema.as_mut()) {
        // coveo's definition lets in objects with no spec, and their finalizers must stay removable.
        schema.required = None;
        add_rule(schema, "has(self.spec) || (oldSelf.hasValue() && !has(oldSelf.value().spec))", "give a spec");
        property(schema, "spec").into_iter().for_each(restrict_spec);
    }
    definition
}

fn restrict_spec(spec: &mut JSONSchemaProps) {
    let given = ["arn", "rolearn", "userarn"].map(|field| format!("has(self.{field}) && self.{field} != ''"));
    let exactly_one = format!("[{}].exists_one(given, given)", given.join(", "));
    require(spec, &exactly_one, "give exactly one of arn, rolearn and userarn");
    require(
        spec,
        "!has(self.username) || !self.username.startsWith('system:node:') \
         || (has(self.groups) && 'system:nodes' in self.groups)",
        "a node's username needs the group system:nodes",
    );
    for field in ["arn", "rolearn", "userarn"] {
        property(spec, field).into_iter().for_each(restrict_arn);
    }
    property(spec, "username").into_iter().for_each(restrict_username);
    property(spec, "groups").into_iter().for_each(restrict_groups);
    property(spec, "accessPolicies").and_then(item).into_iter().for_each(restrict_policy);
}

fn restrict_arn(arn: &mut JSONSchemaProps) {
    arn.max_length = Some(MAX_ARN_BYTES);
    let in_iam = format!("iam::[0-9]{{12}}:(root|(role|user)/([!-~]*/)?{NAME})");
    let in_sts = format!("sts::[0-9]{{12}}:(federated-user/{NAME}|assumed-role/[!-~]+)");
    require(
        arn,
        &format!(r"self.matches(r'(?i)^\s*(arn:aws[a-z-]*:({in_iam}|{in_sts}))?\s*$')"),
        "write the ARN of a role or user, such as arn:aws:iam::123456789012:role/NAME, with a 12-digit account id",
    );
    require(
        arn,
        "!self.matches('(?i):assumed-role/.*/')",
        "a mapping cannot single out a session; write the role's ARN if you mean everyone who can assume it",
    );
}

fn restrict_username(username: &mut JSONSchemaProps) {
    restrict_name(username);
    require(username, &has_known_placeholders("self"), &placeholder_message());
}

fn restrict_groups(groups: &mut JSONSchemaProps) {
    groups.max_items = Some(MAX_GROUPS as i64);
    item(groups).into_iter().for_each(restrict_name);
    require(groups, &format!("self.all(group, {})", has_known_placeholders("group")), &placeholder_message());
    require(
        groups,
        "self.all(group, !(group in ['system:master', 'system:node', 'system:bootstrapper']))",
        "Kubernetes' groups are system:masters, system:nodes and system:bootstrappers, each with an s",
    );
}

fn restrict_name(name: &mut JSONSchemaProps) {
    name.max_length = Some(MAX_NAME_BYTES as i64);
    name.pattern = Some(NO_CONTROL_CHARACTER.to_owned());
}

fn restrict_policy(policy: &mut JSONSchemaProps) {
    if let Some(name) = property(policy, "policy") {
        name.pattern = Some("^(arn:.*:cluster-access-policy/)?[A-Za-z0-9]+$".to_owned());
    }
    if let Some(namespaces) = property(policy, "namespaces") {
        namespaces.min_items = Some(1);
    }
}

fn has_known_placeholders(name: &str) -> String {
    format!(r"{name}.matches(r'^([^{{]|\{{[^{{]|\{{\{{({})\}}\}})*\{{?$')", PLACEHOLDERS.join("|"))
}

fn placeholder_message() -> String {
    format!("the placeholders are {}, each in double braces", PLACEHOLDERS.join(", "))
}

/// `condition` must hold for a new value, and for one that changes.
fn require(schema: &mut JSONSchemaProps, condition: &str, message: &str) {
    add_rule(schema, &format!("({condition}) || (oldSelf.hasValue() && oldSelf.value() == self)"), message);
}

fn add_rule(schema: &mut JSONSchemaProps, rule: &str, message: &str) {
    schema.x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
        rule: rule.to_owned(),
        message: Some(message.to_owned()),
        optional_old_self: Some(true),
        ..ValidationRule::default()
    });
}

fn property<'a>(schema: &'a mut JSONSchemaProps, name: &str) -> Option<&'a mut JSONSchemaProps> {
    schema.properties.as_mut()?.get_mut(name)
}

fn item(list: &mut JSONSchemaProps) -> Option<&mut JSONSchemaProps> {
    match list.items.as_mut()? {
        JSONSchemaPropsOrArray::Schema(item) => Some(item),
        JSONSchemaPropsOrArray::Schemas(_) => None,
    }
}
