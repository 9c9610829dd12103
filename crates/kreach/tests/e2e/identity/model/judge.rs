//! Asks the real API server who each role is, and whether RBAC lets it do everything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use kreach_lab::aws::ACCOUNT;
use kreach_lab::aws::eks::AwsAuthLogins;
use kreach_lab::operator::list;
use kreach_lab::{Authenticator, Cluster, lock};
use serde_json::{Value, json};

pub(super) const NODE_ROLES: [&str; 2] = ["nodes", "unowned-nodes"];

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Login {
    pub username: String,
    pub groups: BTreeSet<String>,
    pub is_admin: bool,
}

/// The roles that can log in.
#[derive(Debug, Clone, Default)]
pub(super) struct Logins(pub BTreeMap<String, Login>);

impl Logins {
    pub(super) fn admins(&self) -> BTreeSet<&str> {
        self.0.iter().filter(|(_, login)| login.is_admin).map(|(role, _)| role.as_str()).collect()
    }

    /// The node authorizer needs both the name and the group.
    pub(super) fn nodes(&self) -> BTreeSet<&str> {
        let works =
            |login: &Login| login.username.starts_with("system:node:ip-") && login.groups.contains("system:nodes");
        NODE_ROLES.into_iter().filter(|role| self.0.get(*role).is_some_and(works)).collect()
    }
}

pub(super) struct Judge<'a> {
    cluster: &'a Cluster,
    roles: Vec<&'static str>,
    /// What the token webhook answers from. Like the authenticator, it keeps a copy of aws-auth.
    aws_auth: Arc<Mutex<AwsAuthLogins>>,
    _webhook: Arc<Authenticator>,
}

impl<'a> Judge<'a> {
    /// `roles` are those that exist, so that someone can sign as them.
    pub(super) fn new(cluster: &'a Cluster, roles: Vec<&'static str>) -> Self {
        let aws_auth = Arc::<Mutex<AwsAuthLogins>>::default();
        let copy = aws_auth.clone();
        let webhook: Arc<Authenticator> = Arc::new(move |token: &str| lock(&copy).user(token.split_once('#')?.0));
        cluster.authenticate_with(&webhook);
        Self { cluster, roles, aws_auth, _webhook: webhook }
    }

    pub(super) fn logins(&self) -> Result<Logins> {
        *lock(&self.aws_auth) = AwsAuthLogins::read(self.cluster)?;
        let token_review = |role: &&str| {
            let session = if NODE_ROLES.contains(role) { "i-0123456789abcdef0" } else { "mira" };
            // The API server remembers a token that it has seen.
            let token = format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{session}#{}", fastrand::u64(..));
            json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": { "token": token } })
        };
        let reviews = self.create(self.roles.iter().map(token_review).collect())?;
        let users = self.roles.iter().zip(&reviews).filter(|(_, review)| review["status"]["authenticated"] == true);
        let users: Vec<_> = users.map(|(role, review)| (role, &review["status"]["user"])).collect();
        let access_review = |(_, user): &(_, &Value)| {
            let everything = json!({ "verb": "*", "group": "*", "resource": "*" });
            let spec = json!({ "user": user["username"], "groups": user["groups"], "resourceAttributes": everything });
            json!({ "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec })
        };
        let mut logins = Logins::default();
        for ((role, user), review) in users.iter().zip(self.create(users.iter().map(access_review).collect())?) {
            let mut groups: BTreeSet<String> = serde_json::from_value(user["groups"].clone())?;
            groups.remove("system:authenticated");
            let username = user["username"].as_str().unwrap_or_default().to_owned();
            logins
                .0
                .insert(role.to_string(), Login { username, groups, is_admin: review["status"]["allowed"] == true });
        }
        Ok(logins)
    }

    fn create(&self, reviews: Vec<Value>) -> Result<Vec<Value>> {
        if reviews.is_empty() {
            return Ok(reviews);
        }
        let created = self.cluster.kubectl("create --validate=false -o json -f -").input(list(reviews)).ok()?;
        Ok(serde_json::Deserializer::from_str(&created).into_iter().collect::<Result<_, _>>()?)
    }
}
