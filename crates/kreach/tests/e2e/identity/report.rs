//! `kreach identity report`, held against the API server's own authorizer.

use std::io::Write;
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kreach_lab::aws::ACCOUNT;
use kreach_lab::aws::eks::AwsAuthLogins;
use kreach_lab::harness::Test;
use kreach_lab::operator::{list, role_arn, role_mapping};
use kreach_lab::through::ApiConnection;
use kreach_lab::{Lab, items, tests};
use serde_json::{Value, json};

use super::fixture::{Desk, Prod};

const ROLES: [&str; 4] = ["r0", "r1", "r2", "r3"];
const SESSIONS: [&str; 3] = ["ana", "bo@x", "masters"];
const USERNAMES: [&str; 5] =
    ["alice", "dev:{{SessionName}}", "dev:{{SessionNameRaw}}", "{{AccountID}}", "system:serviceaccount:a:robot"];
const GROUPS: [&str; 5] = ["red", "blue", "team:{{SessionName}}", "system:{{SessionName}}", "system:masters"];
const BOUND_USERS: [&str; 6] = ["alice", "dev:ana", "dev:bo-x", "dev:bo@x", ACCOUNT, "red"];
const BOUND_GROUPS: [&str; 5] = ["red", "blue", "team:ana", "alice", "system:authenticated"];
const NAMESPACES: [&str; 2] = ["a", "b"];
const VERBS: [&str; 2] = ["get", "delete"];
const RESOURCES: [&str; 2] = ["pods", "secrets"];

pub(super) fn tests() -> Vec<Test> {
    tests![what_the_report_says_agrees_with_subject_access_reviews, entries_policies_and_deleted_principals_are_shown]
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// The same objects by name in each round, so that a round replaces the one before. Some bindings name no role.
fn random_rbac(random: &mut Rng) -> Vec<Value> {
    let mut objects = Vec::new();
    for namespace in [None, Some("a"), Some("b")] {
        let prefix = if namespace.is_some() { "" } else { "Cluster" };
        let object = |kind: &str, number: usize| {
            let metadata = json!({ "name": format!("made-{number}"), "namespace": namespace });
            json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": format!("{prefix}{kind}"), "metadata": metadata })
        };
        for number in 0..2 {
            let mut role = object("Role", number);
            role["rules"] = json!([{
                "apiGroups": [pick(random, &["", "", "*", "apps"])],
                "verbs": [pick(random, &["get", "delete", "*"])],
                "resources": [pick(random, &["pods", "secrets", "*"])],
                "resourceNames": Vec::from_iter((random.u8(..4) == 0).then_some("one")),
            }]);
            objects.push(role);
        }
        for number in 0..4 {
            let mut binding = object("Binding", number);
            binding["kind"] = format!("{prefix}RoleBinding").into();
            let kind = if namespace.is_some() && number % 2 == 0 { "Role" } else { "ClusterRole" };
            binding["roleRef"] = json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": format!("made-{}", number % 3) });
            binding["subjects"] = json!([match random.u8(..5) {
                0 => json!({ "kind": "ServiceAccount", "name": "robot", "namespace": namespace.xor(Some("a")) }),
                1 | 2 => json!({ "kind": "User", "name": pick(random, &BOUND_USERS) }),
                _ => json!({ "kind": "Group", "name": pick(random, &BOUND_GROUPS) }),
            }]);
            objects.push(binding);
        }
    }
    objects
}

fn random_aws_auth(random: &mut Rng) -> String {
    let entry = |role: &str| {
        let groups: Vec<_> = GROUPS.into_iter().filter(|_| random.u8(..4) == 0).collect();
        json!({ "rolearn": role_arn(role), "username": pick(random, &USERNAMES), "groups": groups })
    };
    json!(ROLES.map(entry)).to_string()
}

/// Every request that the test asks about. An empty namespace means all of them.
fn requests() -> impl Iterator<Item = Value> {
    let places = ["", "a", "b"].into_iter().flat_map(|namespace| ["", "one"].map(|name| (namespace, name)));
    let actions = || VERBS.into_iter().flat_map(|verb| RESOURCES.map(|resource| (verb, resource)));
    places.flat_map(move |(namespace, name)| {
        actions().map(
            move |(verb, resource)| json!({ "namespace": namespace, "name": name, "verb": verb, "resource": resource }),
        )
    })
}

fn allows(grant: &Value, session: &str, request: &Value) -> bool {
    let has = |list: &Value, wanted: &Value| items(list).any(|item| item == wanted || item == "*");
    let covers = |rule: &Value| {
        has(&rule["apiGroups"], &json!(""))
            && has(&rule["verbs"], &request["verb"])
            && has(&rule["resources"], &request["resource"])
            && (rule["resourceNames"].is_null() || has(&rule["resourceNames"], &request["name"]))
    };
    grant["session"]
        .as_str()
        .is_none_or(|pattern| ["-", "@"].iter().any(|sign| pattern.replace("[-@]", sign) == session))
        && (grant["namespace"].is_null() || grant["namespace"] == request["namespace"])
        && (grant["through"] == "masters" || items(&grant["rules"]).any(covers))
}

fn ask(api: &mut ApiConnection, token: &str, review: &Value) -> Result<Value> {
    let body = review.to_string();
    let request = format!(
        "POST /apis/authorization.k8s.io/v1/subjectaccessreviews HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {token}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    api.0.get_mut().write_all(request.as_bytes())?;
    Ok(serde_json::from_slice(&api.read_head_and_body()?.1)?)
}

fn what_the_report_says_agrees_with_subject_access_reviews(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    ROLES.into_iter().for_each(|role| prod.entries.add_principal(&role_arn(role)));
    NAMESPACES.into_iter().try_for_each(|name| prod.cluster.kubectl("create namespace").arg(name).ok().map(drop))?;
    let mut random = Rng::with_seed(23);
    let mut verdicts = [0, 0];
    let socket = TcpStream::connect(("127.0.0.1", prod.cluster.port))?;
    socket.set_nodelay(true)?;
    let mut api = ApiConnection::over(socket, &prod.cluster)?;
    for round in 0..5 {
        prod.apply(list(random_rbac(&mut random)))?;
        prod.set_roles(&random_aws_auth(&mut random))?;
        let report: Value = serde_json::from_str(&desk.kreach("report --json").run()?.stdout)?;
        let logins = AwsAuthLogins::read(&prod.cluster)?;
        let mut reviews = Vec::new();
        let mut said = Vec::new();
        for (role, session) in ROLES.into_iter().flat_map(|role| SESSIONS.map(|session| (role, session))) {
            let holder =
                items(&report["principals"]).find(|it| it["arn"] == role_arn(role)).context("a role is left out")?;
            let mut user =
                logins.user(&format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{session}")).context("no login")?;
            user.groups.push("system:authenticated".into());
            for request in requests() {
                said.push(
                    items(&holder["grants"])
                        .chain(items(&report["everyone"]))
                        .any(|grant| allows(grant, session, &request)),
                );
                let spec = json!({ "user": user.name, "groups": user.groups, "resourceAttributes": request });
                reviews.push(
                    json!({ "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec }),
                );
            }
        }
        for (review, said) in reviews.iter().zip(said) {
            let answer = ask(&mut api, &prod.cluster.admin_token, review)?;
            ensure!(
                answer["status"]["allowed"] == said,
                "in round {round} the report says {said} of {answer}\n{report}"
            );
            verdicts[usize::from(said)] += 1;
        }
    }
    ensure!(verdicts.iter().all(|count| *count > 200), "the cases are too much alike: {verdicts:?}");
    Ok(())
}

fn entries_policies_and_deleted_principals_are_shown(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    ["dev", "boss", "left"].into_iter().for_each(|role| prod.entries.add_principal(&role_arn(role)));
    prod.entries.add_principal(&prod.cloud.admin.arn);
    prod.set_roles(
        "- { rolearn: ROLE/boss, username: boss, groups: [system:masters] }\n- { rolearn: ROLE/dev, username: old }",
    )?;
    desk.kreach("report").run()?.exited(0)?.says("role/boss  ADMINISTRATOR")?.says("whoever created the cluster")?;

    desk.kreach("migrate --yes --mode API_AND_CONFIG_MAP").ok()?;
    let mut dev = role_mapping("dev", "dev", &["readers"]);
    dev["spec"]["accessPolicies"] = json!([{ "policy": "AmazonEKSViewPolicy", "namespaces": ["dev-*"] }]);
    let mappings = list([dev, role_mapping("left", "left", &["readers"])]);
    desk.kreach("apply --yes -f - --backend access-entries --force").input(mappings).ok()?;
    prod.cluster.kubectl("create role read --verb get --resource pods").ok()?;
    prod.cluster.kubectl("create rolebinding read --role read --group readers").ok()?;
    let report =
        desk.kreach("report").run()?.exited(0)?.says("in dev-*, through the access policy AmazonEKSViewPolicy")?;
    report
        .says("in default, through the binding read of Role/read to Group/readers:\n    get on pods")?
        .never_says("\"old\"")?;

    prod.cluster.kubectl("create rolebinding system -n kube-system --clusterrole cluster-admin --user dev").ok()?;
    desk.kreach("report").run()?.exited(0)?.says("role/dev  CAN BECOME ADMINISTRATOR")?;
    prod.cluster.kubectl("create clusterrolebinding anon --clusterrole cluster-admin --user system:anonymous").ok()?;
    desk.kreach("report").run()?.exited(3)?.says("Without a login  ADMINISTRATOR")?;
    prod.cluster.kubectl("delete clusterrolebinding anon").ok()?;

    ["boss", "left"].into_iter().for_each(|role| prod.entries.delete_principal(&role_arn(role)));
    desk.kreach("report")
        .run()?
        .exited(3)?
        .says("this entry lets nobody in")?
        .says("whoever makes one of that name")?;
    prod.cloud.account.deny("iam:GetRole");
    desk.kreach("report")
        .run()?
        .exited(1)?
        .says("cannot tell which principals still exist")?
        .says("not checked in IAM")
        .map(drop)
}
