//! What the API server refuses of an APIAllowlist, so that `kubectl apply` fails where the operator could only report.
//! It must accept all that `check` does. Ranges are matched as text, because CEL knows CIDRs only from Kubernetes 1.31.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps};
use schemars::Schema;
use serde_json::json;

/// The name goes into tag keys, which are short.
pub(super) const MAX_NAME: usize = 63;
pub(super) const MAX_SOURCES: usize = 1000;
pub(super) const OSC_CLUSTER: &str = "OscCluster";
pub(super) const CLUSTER_API_KINDS: [&str; 2] = [OSC_CLUSTER, "AWSCluster"];
/// The API server needs a bound, to price the rules.
const MAX_CIDR: usize = 64;
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";

/// Kubernetes lets a schema say nothing of `metadata` but this.
pub(super) fn limit_name(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    let of_type = |name: &str| JSONSchemaProps { type_: Some(name.to_owned()), ..JSONSchemaProps::default() };
    let name = JSONSchemaProps { max_length: MAX_NAME.try_into().ok(), ..of_type("string") };
    let metadata = JSONSchemaProps { properties: Some([("name".to_owned(), name)].into()), ..of_type("object") };
    let versions = definition.spec.versions.iter_mut();
    for root in versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        root.properties.get_or_insert_default().insert("metadata".to_owned(), metadata.clone());
    }
    definition
}

pub(super) fn target(schema: &mut Schema) {
    let one = exactly_one(&["aws", "outscale", "eks", "aks", "gke", "clusterAPI"]);
    require(schema, &one, "give exactly one of aws, outscale, eks, aks, gke and clusterAPI");
    require(schema, "!has(self.outscale) || !has(self.outscale.roleARN)", "Outscale has no roleARN; use profile");
}

pub(super) fn group(schema: &mut Schema) {
    let any = any_filled(&["securityGroup", "securityGroupTags", "loadBalancer"]);
    require(schema, &any, "give securityGroup, securityGroupTags or loadBalancer");
}

pub(super) fn source(schema: &mut Schema) {
    require(schema, &exactly_one(&["cidr", "ownNAT", "nat"]), "give exactly one of cidr, `ownNAT: {}` and nat");
}

pub(super) fn nat(schema: &mut Schema) {
    require(schema, &exactly_one(&["aws", "outscale"]), "nat takes exactly one of aws and outscale");
}

pub(super) fn aws_nat(schema: &mut Schema) {
    let any = any_filled(&["vpc", "vpcTags", "gateways", "gatewayTags"]);
    require(schema, &any, "give vpc, vpcTags, gateways or gatewayTags");
}

pub(super) fn outscale_nat(schema: &mut Schema) {
    let any = any_filled(&["net", "netTags", "gateways", "gatewayTags"]);
    require(schema, &any, "give net, netTags, gateways or gatewayTags");
}

pub(super) fn cidr(schema: &mut Schema) {
    schema.insert("maxLength".to_owned(), MAX_CIDR.into());
    let ipv4 = format!("{OCTET}([.]{OCTET}){{3}}(/(3[0-2]|[0-2]?[0-9]))?");
    let ipv6 = "([0-9a-fA-F]{0,4}:){2,8}[0-9a-fA-F.]*(/(12[0-8]|1[01][0-9]|0?[0-9]?[0-9]))?";
    let rule = format!("self.trim().matches('^({ipv4}|{ipv6})$')");
    require(schema, &rule, "must be an address or a CIDR, such as 198.51.100.7, 198.51.100.0/24 or 2001:db8::/48");

    // The cases of `ranges::lacks_a_digit` that show in the text: a prefix under 16 bits, and bits set past the 16th.
    let short = "^[0-9]+[.][0-9]+[.][0-9.]*[1-9][0-9.]*/(1[0-5]|[0-9])$|:[0:]*[1-9a-fA-F][0-9a-fA-F:]*/(1[0-6]|[0-9])$";
    let private = "^(10[.].*/([89]|1[0-5])|172[.].*/1[2-5])$";
    let rule = format!("!self.trim().matches('{short}') || self.trim().matches('{private}')");
    require(
        schema,
        &rule,
        "the prefix is far shorter than the address; write /32 for one address, or the network's own",
    );
}

fn require(schema: &mut Schema, rule: &str, message: &str) {
    let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]));
    if let Some(rules) = rules.as_array_mut() {
        rules.push(json!({ "rule": rule, "message": message }));
    }
}

fn exactly_one(fields: &[&str]) -> String {
    let given: Vec<_> = fields.iter().map(|field| format!("has(self.{field})")).collect();
    format!("[{}].exists_one(given, given)", given.join(", "))
}

fn any_filled(fields: &[&str]) -> String {
    let filled: Vec<_> = fields.iter().map(|field| format!("has(self.{field}) && size(self.{field}) > 0")).collect();
    filled.join(" || ")
}
