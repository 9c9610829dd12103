//! Planning, on clusters that exist only as values.

mod invariants;
mod logins;
mod migration;
mod planning;
mod properties;

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_aws_auth::{flaws, principal};

use super::entries::{EksState, Entry, kind_of};
use super::evidence::Evidence;
use super::mapping::MappingSpec;
use super::planner::Write;
use super::*;

const ACCOUNT: &str = "111122223333";
const NODE: &str = "system:node:{{EC2PrivateDNSName}}";

fn role(name: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT}:role/{name}")
}

fn access(username: &str, groups: &[&str]) -> Access {
    Access {
        username: username.into(),
        groups: groups.iter().map(|&group| group.into()).collect(),
        ..Access::default()
    }
}

fn mapping(name: &str, username: &str, groups: &[&str]) -> Mapping {
    Mapping {
        name: name.into(),
        spec: MappingSpec::granting(&role(name), &access(username, groups)),
        ..Mapping::default()
    }
}

fn observed(config_map: ConfigMap) -> Observed {
    Observed { aws_auth: AwsAuth::read(config_map.data.clone().unwrap_or_default()), config_map, ..Observed::default() }
}

/// A cluster with this mapRoles, in which `ROLE/` starts a role's ARN.
fn cluster(roles: &str) -> Observed {
    let data = Some([("mapRoles".to_owned(), roles.replace("ROLE/", &role("")))].into());
    observed(ConfigMap { data, ..ConfigMap::default() })
}

/// The same cluster in the mixed mode, with these access entries, which `cli` owns.
fn with_entries(cluster: Observed, entries: &[(&str, Access)]) -> Observed {
    let entry = |(name, access): &(&str, Access)| {
        let principal: Principal = role(name).parse().unwrap();
        let entry = Entry {
            principal: principal.clone(),
            principal_arn: role(name),
            entry_arn: String::new(),
            kind: kind_of(access).into(),
            access: access.clone(),
            owner: Some("cli".into()),
            awaits_admin_policy: false,
            created: None,
            revision: String::new(),
        };
        (principal.key(), entry)
    };
    let eks = EksState {
        mode: Mode::ApiAndConfigMap,
        account: ACCOUNT.into(),
        entries: entries.iter().map(entry).collect(),
        dead: Vec::new(),
        unchecked: None,
    };
    Observed { eks: Some(eks), ..cluster }
}

fn request(mappings: &[Mapping]) -> Request {
    Request::new("cli", mappings.to_vec())
}

fn planned(cluster: &Observed, request: &Request) -> Plan {
    planner::plan(cluster, request, &Evidence::default()).unwrap()
}

fn applied(cluster: &Observed, request: &Request) -> Observed {
    written(cluster, planned(cluster, request))
}

fn written(cluster: &Observed, plan: Plan) -> Observed {
    match plan.write {
        Some(Write::ConfigMap { next, .. }) => observed(*next),
        _ => observed(cluster.config_map.clone()),
    }
}

fn roles_text(cluster: &Observed) -> String {
    cluster.config_map.data.as_ref().unwrap()["mapRoles"].replace(&role(""), "ROLE/")
}

const ADMIN_AND_NODE: &str = "- {rolearn: ROLE/admin, username: admin, groups: [system:masters]}
- {rolearn: ROLE/node, username: 'system:node:{{EC2PrivateDNSName}}', groups: [system:bootstrappers, system:nodes]}
";

fn outline(plan: &Plan) -> String {
    let changes = plan.changes.iter().map(|change| format!("{} {}", change.action, change.principal.name));
    changes.chain(plan.refusals.iter().map(|refusal| format!("{:?}", refusal.reason))).collect::<Vec<_>>().join(", ")
}
