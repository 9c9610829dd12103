//! Cluster API objects on the real API server. The tests play each provider's part, as its source code has it.

use anyhow::{Result, ensure};
use kreach_lab::aws::NatGateway;
use kreach_lab::harness::Test;
use kreach_lab::{Cluster, Lab, Outcome, Scene, routes, tests};
use serde_json::{Value, json};

use super::site::{EVERYONE, Ec2, NAT, OFFICE, Site, USUAL, manifest, same};

pub(super) fn tests() -> Vec<Test> {
    tests![
        an_osc_cluster_gets_the_list_in_its_spec_and_closes_only_once_the_provider_has_followed,
        an_additional_rule_of_an_osc_cluster_is_reported_as_the_side_door_that_it_is,
        a_cluster_that_is_still_being_made_is_waited_for,
        an_osc_cluster_remembers_which_range_is_the_nodes,
        a_group_that_the_user_brought_is_written_directly,
        a_private_management_cluster_is_read_under_kreach_run,
        an_aws_cluster_gets_ingress_rules_under_its_own_identity,
    ]
}

/// One infrastructure object called `edge`, in a namespace of its own.
pub(super) struct Infrastructure {
    cluster: std::sync::Arc<Cluster>,
    kind: &'static str,
    namespace: String,
}

impl Infrastructure {
    fn new(site: &Site, kind: &'static str) -> Result<Self> {
        let cluster = site.lab.cluster()?;
        let kinds = ["OscCluster", "AWSCluster", "AWSClusterRoleIdentity", "AWSClusterStaticIdentity"];
        let definitions = json!({ "apiVersion": "v1", "kind": "List", "items": kinds.map(definition) }).to_string();
        cluster.kubectl("apply --server-side -f -").input(definitions.clone()).ok()?;
        cluster.kubectl("wait --for condition=Established --timeout 200s -f -").input(definitions).ok()?;
        fs_err::write(
            site.folder.join("kubeconfig"),
            cluster.direct_kubeconfig(&json!({ "token": cluster.admin_token })),
        )?;
        Ok(Self { namespace: cluster.new_namespace(site.lab)?, cluster, kind })
    }

    /// An OscCluster on `sg-1`, whose keys are in a Secret.
    pub(super) fn osc(site: &Site, network: &Value) -> Result<Self> {
        let object = Self::new(site, "OscCluster")?;
        site.outscale.resources().put_load_balancer("edge-k8s", "internet-facing", "vpc-1", &["sg-1"]);
        site.outscale.resources().tag("sg-1", "OscK8sClusterID/1234", "owned");
        let keys = &site.outscale.keys;
        let secret = json!({ "access_key": keys.id, "secret_key": keys.secret, "region": "eu-west-2" });
        object.put("Secret", "keys", json!({ "stringData": secret }))?;
        object.put(
            "OscCluster",
            "edge",
            json!({ "spec": { "credentials": { "fromSecret": "keys" }, "network": network } }),
        )?;
        Ok(object)
    }

    fn put(&self, kind: &str, name: &str, mut object: Value) -> Result<()> {
        object["apiVersion"] = json!(if kind == "Secret" { "v1" } else { "infrastructure.cluster.x-k8s.io/v1beta2" });
        object["kind"] = json!(kind);
        object["metadata"]["name"] = json!(name);
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
        self.cluster.kubectl("apply --server-side -f - -n").arg(namespace).input(object.to_string()).ok().map(drop)
    }

    fn kubectl(&self, verb: &str, rest: &str) -> kreach_lab::Program {
        self.cluster.kubectl(&format!("{verb} {} edge -n {} {rest}", self.kind, self.namespace))
    }

    fn get(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl("get", "-o json").ok()?)?)
    }

    pub(super) fn target(&self) -> String {
        format!("clusterAPI: {{ kind: {}, namespace: {}, name: edge }}", self.kind, self.namespace)
    }

    pub(super) fn allowed_ranges(&self) -> Result<Vec<String>> {
        Ok(serde_json::from_value(self.get()?["spec"]["network"]["allowFromIPRanges"].take()).unwrap_or_default())
    }

    /// The list and the NAT address, or everyone if the list is empty; nothing else survives.
    pub(super) fn follow_on_outscale(&self, site: &Site) -> Result<()> {
        let mut ranges = self.allowed_ranges()?;
        ranges.push(if ranges.is_empty() { EVERYONE } else { NAT }.to_owned());
        ranges.sort();
        ranges.dedup();
        let mut resources = site.outscale.resources();
        resources.rules("sg-1").clear();
        ranges.iter().for_each(|range| resources.admit("sg-1", 6443, range));
        Ok(())
    }

    fn ingress_ranges(&self) -> Result<Vec<String>> {
        let object = self.get()?;
        let rules = object["spec"]["controlPlaneLoadBalancer"]["ingressRules"].as_array().into_iter().flatten();
        let ranges = rules.filter(|rule| rule["fromPort"] == 6443).filter_map(|rule| rule["cidrBlocks"].as_array());
        Ok(ranges.flatten().filter_map(|range| Some(range.as_str()?.to_owned())).collect())
    }

    /// The same on AWS, where the provider revokes first and a repeated range is an error.
    fn follow_on_aws(&self, ec2: &Ec2, group: &str) -> Result<()> {
        let mut wanted = self.ingress_ranges()?;
        let present = ec2.admitted(group, 6443)?;
        ensure!(!wanted.contains(&NAT.to_owned()), "the provider adds this address itself");
        wanted.extend(wanted.is_empty().then(|| EVERYONE.to_owned()).into_iter().chain([NAT.to_owned()]));
        for (verb, from, except) in [("Revoke", &present, &wanted), ("Authorize", &wanted, &present)] {
            let mut ranges = from.iter().filter(|range| !except.contains(range));
            ranges.try_for_each(|range| ec2.ingress(verb, group, "tcp 6443 6443", range))?;
        }
        Ok(())
    }
}

fn definition(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase()).replace("identitys", "identities");
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.infrastructure.cluster.x-k8s.io") },
        "spec": {
            "group": "infrastructure.cluster.x-k8s.io",
            "names": { "kind": kind, "plural": plural },
            "scope": if kind.ends_with("Identity") { "Cluster" } else { "Namespaced" },
            "versions": [{ "name": "v1beta2", "served": true, "storage": true, "schema": schema }],
        },
    })
}

/// Applies while a provider runs. kreach's own Outscale keys are wrong, so it must use the object's.
fn apply_beside(site: &Site, provider: impl Fn() -> Result<()>) -> Result<Outcome> {
    let mut apply = site.kreach("apply --yes")?.env("OSC_SECRET_KEY", "wrong").start()?;
    kreach_lab::wait_for("the apply to end", || {
        provider()?;
        Ok(Some(apply.outcome()?).filter(|outcome| outcome.status.is_some()))
    })
}

fn an_osc_cluster_gets_the_list_in_its_spec_and_closes_only_once_the_provider_has_followed(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let object = Infrastructure::osc(&site, &json!({}))?;
    object.follow_on_outscale(&site)?;
    site.write(&object.target(), "from: [{ ownNAT: {} }]")?;
    site.run("apply --yes", 1)?.says("cuts off the caller")?;
    same(object.allowed_ranges()?, &[])?;

    site.write(&object.target(), USUAL)?;
    site.run("plan", 0)?.says("also governs SSH (port 22) to its bastion")?.says("2 to add, 1 to remove")?;
    for _ in 0..2 {
        site.run("apply --yes --wait 0s", 1)?.says("gave up waiting for the provider to admit")?;
        same(object.allowed_ranges()?, &[EVERYONE, NAT, OFFICE])?;
    }
    object.follow_on_outscale(&site)?;
    site.run("apply --yes --wait 0s", 1)?.says("gave up waiting for the provider to remove 0.0.0.0/0")?;
    site.run("apply --yes", 3)?.says("a rule that the provider will delete")?;
    object.follow_on_outscale(&site)?;
    same(site.admitted(), &[NAT, OFFICE])?;

    let by_hand = json!([{ "op": "add", "path": "/spec/network/allowFromIPRanges/-", "value": "7.7.7.7/32" }]);
    object.kubectl("patch", "--type json -p").arg(by_hand.to_string()).ok()?;
    site.write(&object.target(), "from: [{ cidr: 81.2.0.0/16 }]")?;
    apply_beside(&site, || object.follow_on_outscale(&site))?.exited(0)?;
    same(object.allowed_ranges()?, &["7.7.7.7/32", "81.2.0.0/16"])?;
    let before = object.get()?;
    site.run("apply --yes", 0)?;
    ensure!(object.get()? == before && site.outscale.tripwire().writes() == 0);
    site.run("lease --yes", 2).map(drop)
}

fn an_additional_rule_of_an_osc_cluster_is_reported_as_the_side_door_that_it_is(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let open = json!({ "flow": "Inbound", "ipProtocol": "tcp", "fromPortRange": 6443, "toPortRange": 6443, "ipRanges": [EVERYONE] });
    let additional = json!([{ "roles": ["worker"], "rules": [] }, { "roles": ["loadbalancer"], "rules": [open] }]);
    let network = json!({ "allowFromIPRanges": [EVERYONE, NAT, OFFICE], "additionalSecurityRules": additional });
    let object = Infrastructure::osc(&site, &network)?;
    object.follow_on_outscale(&site)?;
    site.write(&object.target(), &format!("{USUAL}, exclusive: true"))?;
    site.run("plan", 3)?.says("a rule in spec.network.additionalSecurityRules")?;
    site.run("apply --yes --wait 0s", 3)?.says("still admits everyone")?.never_says("removed 0.0.0.0/0")?;
    same(object.allowed_ranges()?, &[NAT, OFFICE])?;
    site.run("audit", 3)?.says("the port admits everyone").map(drop)
}

fn a_cluster_that_is_still_being_made_is_waited_for(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let object = Infrastructure::osc(&site, &json!({}))?;
    site.outscale.resources().delete_load_balancer("edge-k8s");
    site.outscale.resources().put_nat("nat-1", "vpc-1", "deleted", &[]);
    site.write(&object.target(), USUAL)?;
    let mut plan = site.kreach("plan")?.start()?;
    plan.wait_for_output("waiting for the provider to make the load balancer edge-k8s")?;
    site.outscale.resources().put_load_balancer("edge-k8s", "internet-facing", "vpc-1", &["sg-1"]);
    plan.wait_for_output("waiting for the provider to make the NAT gateways")?;
    site.outscale.resources().put_nat("nat-1", "vpc-1", "available", &["52.0.0.10"]);
    plan.wait()?.exited(0)?.says("2 to add")?;

    // Once the cluster is made, what is missing will not come.
    object.kubectl("patch", "--type merge -p").arg(r#"{"status":{"ready":true}}"#).ok()?;
    site.outscale.resources().delete_load_balancer("edge-k8s");
    site.run("plan", 1)?.says("found no load balancer edge-k8s").map(drop)
}

fn an_osc_cluster_remembers_which_range_is_the_nodes(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let object = Infrastructure::osc(&site, &json!({ "allowFromIPRanges": [OFFICE] }))?;
    site.write(&object.target(), "from: [{ cidr: 60.1.0.0/22, nodes: true }, { cidr: 81.2.69.0/24, nodes: true }]")?;
    apply_beside(&site, || object.follow_on_outscale(&site))?.exited(0)?;
    let ledger = &object.get()?["metadata"]["annotations"]["kreach.dev/allowlists.v1"];
    ensure!(ledger == r#"{"edge":["60.1.0.0/22"]}"#, "the released format must stay: {ledger}");
    site.write(&object.target(), USUAL)?;
    site.run("apply --yes --wait 0s", 1)?.says("which was marked `nodes: true`")?;
    site.write(&object.target(), "from: [{ ownNAT: {} }], exclusive: true")?;
    site.run("apply --yes --wait 0s", 1)?.says("81.2.69.0/24, which was marked")?;
    site.run("remove --yes --wait 0s", 1)?.says("which was marked `nodes: true`")?;
    site.run("remove --yes --force --wait 0s", 1)?.says("waiting for the provider to remove 60.1.0.0/22")?;
    same(object.allowed_ranges()?, &[OFFICE])
}

fn a_group_that_the_user_brought_is_written_directly(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let groups = json!([{ "resourceId": "sg-1", "roles": ["loadbalancer"] }]);
    let object =
        Infrastructure::osc(&site, &json!({ "useExisting": { "securityGroups": true }, "securityGroups": groups }))?;
    site.apply(&object.target(), USUAL, 0)?;
    same(object.allowed_ranges()?, &[])?;
    same(site.admitted(), &[NAT, OFFICE])
}

fn a_private_management_cluster_is_read_under_kreach_run(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let scene = Scene::new(lab, routes::SSH)?;
    let object = Infrastructure::osc(&site, &json!({}))?;
    scene.laptop.write("edge.yaml", manifest("edge", &object.target(), USUAL))?;
    let plan = scene.run("kreach allowlist plan -f edge.yaml --caller 81.2.69.142");
    plan.env("OSC_ENDPOINT_API", site.outscale.endpoint()).run()?.exited(0)?.says("2 to add").map(drop)
}

fn an_aws_cluster_gets_ingress_rules_under_its_own_identity(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let object = Infrastructure::new(&site, "AWSCluster")?;
    let ec2 = site.with_moto()?;
    let vpc = ec2.vpc()?;
    let group = ec2.group(&vpc)?;
    ec2.tag(&group, "sigs.k8s.io/cluster-api-provider-aws/cluster/edge", "owned")?;
    let addresses = vec![("52.0.0.10", "succeeded"), ("52.0.0.11", "succeeded")];
    site.aws_gateways.put("nat-1", NatGateway { addresses, ..NatGateway::available(&vpc, "") });

    let keys = site.aws.account.issue_keys("arn:aws:iam::123456789012:user/capa", None);
    let secret = json!({ "AccessKeyID": keys.id, "SecretAccessKey": keys.secret });
    object.cluster.kubectl("create namespace capa-system").ok()?;
    object.put("Secret", "keys", json!({ "metadata": { "namespace": "capa-system" }, "stringData": secret }))?;
    object.put(
        "AWSClusterStaticIdentity",
        "hub",
        json!({ "spec": { "secretRef": "keys", "allowedNamespaces": {} } }),
    )?;
    let role = |allowed: Value| {
        let source = json!({ "kind": "AWSClusterStaticIdentity", "name": "hub" });
        let spec = json!({ "roleARN": "arn:aws:iam::123456789012:role/edge", "sourceIdentityRef": source, "allowedNamespaces": allowed });
        object.put("AWSClusterRoleIdentity", "edge", json!({ "spec": spec }))
    };
    let mut status = json!({ "apiServerElb": { "name": ec2.balancer(&vpc, &[&group], true)? } });
    let spec = json!({ "region": "eu-west-1", "identityRef": { "kind": "AWSClusterRoleIdentity", "name": "edge" } });
    object.put("AWSCluster", "edge", json!({ "spec": spec, "status": { "networkStatus": status } }))?;
    object.follow_on_aws(&ec2, &group)?;

    role(json!({ "list": ["other"] }))?;
    site.apply(&object.target(), USUAL, 1)?.says("may not be used from the namespace")?;
    role(json!({ "selector": { "matchLabels": { "kubernetes.io/metadata.name": object.namespace } } }))?;
    let plan = site.kreach("plan")?.env("AWS_SECRET_ACCESS_KEY", "wrong").run()?.exited(3)?;
    plan.says("admits everyone while status.networkStatus.natGatewaysIPs is empty")?;
    ensure!(site.aws.account.count("sts:AssumeRole") == 1);
    // That lasts only until the provider learns an address, so it keeps nobody in.
    site.run("plan --caller 9.9.9.9", 1)?.says("cuts off the caller")?;

    status["natGatewaysIPs"] = json!(["52.0.0.10"]);
    object.put("AWSCluster", "edge", json!({ "spec": spec, "status": { "networkStatus": status } }))?;
    apply_beside(&site, || object.follow_on_aws(&ec2, &group))?.exited(0)?.says("the provider admits it by itself")?;
    same(ec2.admitted(&group, 6443)?, &[NAT, "52.0.0.11/32", OFFICE])?;

    let ssh =
        json!({ "description": "ssh", "protocol": "tcp", "fromPort": 22, "toPort": 22, "cidrBlocks": [EVERYONE] });
    let vpn =
        json!({ "protocol": "tcp", "fromPort": 6443, "toPort": 6443, "cidrBlocks": ["7.7.7.7/32", "81.2.0.0/16"] });
    let add = |rule| json!({ "op": "add", "path": "/spec/controlPlaneLoadBalancer/ingressRules/0", "value": rule });
    object.kubectl("patch", "--type json -p").arg(json!([add(&vpn), add(&ssh)]).to_string()).ok()?;
    site.write(&object.target(), "from: [{ cidr: 81.2.0.0/16 }, { ownNAT: {} }], exclusive: true")?;
    apply_beside(&site, || object.follow_on_aws(&ec2, &group))?.exited(0)?;
    same(object.ingress_ranges()?, &["52.0.0.11/32", "81.2.0.0/16"])?;
    ensure!(object.get()?["spec"]["controlPlaneLoadBalancer"]["ingressRules"][0] == ssh);
    ensure!(site.aws_tripwire.writes() == 0, "only the provider writes to its group");
    Ok(())
}
