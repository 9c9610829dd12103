//! moto, with the refusals and delays that AWS has and moto lacks, and with an agent on each instance that it starts.
//!
//! Each delay lasts for a number of calls and not for a time, so that a client which does not wait always meets it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::ssm::{Instance, Ssm};
use super::{ACCOUNT, Call, Moto, REGION, Service};
use crate::lock;
use crate::serve::{self, Response};

const READS: [&str; 3] = ["Describe", "Get", "List"];

/// Serve it last.
pub struct Strict {
    moto: Arc<Moto>,
    ssm: Arc<Ssm>,
    /// Each is used up by the first call that it affects.
    delays: Mutex<Vec<Delay>>,
    /// Lambda's network interfaces, and whether a function still uses each.
    interfaces: Mutex<HashMap<String, bool>>,
    writes: AtomicUsize,
    last_answered_write: AtomicUsize,
    is_holding: AtomicBool,
}

#[derive(PartialEq)]
enum Delay {
    RoleIsUnknown,
    FunctionIsPending,
    InterfaceIsAttached,
}

impl Strict {
    pub fn new(moto: Arc<Moto>, ssm: Arc<Ssm>) -> Arc<Self> {
        lock(&ssm.settings).lists_instances = false;
        Arc::new(Self {
            moto,
            ssm,
            delays: Mutex::default(),
            interfaces: Mutex::default(),
            writes: 0.into(),
            last_answered_write: usize::MAX.into(),
            is_holding: false.into(),
        })
    }

    /// How many calls have changed something.
    pub fn writes(&self) -> usize {
        self.writes.load(Ordering::SeqCst)
    }

    /// Answers this many more writes. The one after them is carried out, and never answered. `None` answers all.
    pub fn hold_reply_after(&self, writes: Option<usize>) {
        self.is_holding.store(false, Ordering::SeqCst);
        self.last_answered_write.store(writes.map_or(usize::MAX, |more| self.writes() + more), Ordering::SeqCst);
    }

    pub fn is_holding(&self) -> bool {
        self.is_holding.load(Ordering::SeqCst)
    }

    fn take(&self, delay: &Delay) -> bool {
        let mut delays = lock(&self.delays);
        let had_it = delays.contains(delay);
        delays.retain(|other| other != delay);
        had_it
    }

    async fn handle(&self, call: &mut Call, action: &str) -> Result<Response> {
        if let Some((status, code, message)) = self.refusal(call, action).await? {
            return Ok(call.error(status, code, message));
        }
        let (mut head, body) = self.moto.clone().answer(call).await.context("moto is silent")?.into_parts();
        let mut body = String::from_utf8(body.collect().await?.to_bytes().into())?;
        if head.status.is_success() {
            self.follow_up(call, action, &mut body).await?;
            let is_write = !READS.iter().any(|verb| action.starts_with(verb));
            if is_write && self.writes.fetch_add(1, Ordering::SeqCst) == self.last_answered_write.load(Ordering::SeqCst)
            {
                self.is_holding.store(true, Ordering::SeqCst);
                std::future::pending::<()>().await;
            }
        }
        head.headers.remove(http::header::CONTENT_LENGTH);
        Ok(Response::from_parts(head, serve::reply(200, "text/plain", body).into_body()))
    }

    /// The codes and texts are those that Terraform's AWS provider waits on.
    async fn refusal(&self, call: &Call, action: &str) -> Result<Option<(u16, &'static str, &'static str)>> {
        let parameter = |name| call.parameter(name).unwrap_or_default();
        Ok(match action {
            "CreateFunction" if self.take(&Delay::RoleIsUnknown) => Some((
                400,
                "InvalidParameterValueException",
                "The role defined for the function cannot be assumed by Lambda.",
            )),
            "RunInstances" if self.take(&Delay::RoleIsUnknown) => Some((
                400,
                "InvalidParameterValue",
                "Value for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name",
            )),
            "DeleteNetworkInterface" if self.is_attached(&parameter("NetworkInterfaceId")) => {
                Some((400, "InvalidParameterValue", "Network interface is currently in use."))
            }
            "DeleteSecurityGroup" if self.is_group_in_use(&parameter("GroupId")).await? => {
                Some((400, "DependencyViolation", "resource has a dependent object"))
            }
            _ => None,
        })
    }

    fn is_attached(&self, interface: &str) -> bool {
        let is_used = lock(&self.interfaces).get(interface).copied();
        is_used.is_some_and(|is_used| is_used || lock(&self.delays).contains(&Delay::InterfaceIsAttached))
    }

    async fn is_group_in_use(&self, group: &str) -> Result<bool> {
        let in_group = format!("Action=DescribeNetworkInterfaces Filter.1.Name=group-id Filter.1.Value.1={group}");
        let rules = self.moto.ask("ec2", "Action=DescribeSecurityGroupRules").await?;
        let mut references = rules.split("<referencedGroupInfo>").skip(1);
        let is_named = references.any(|rest| element(rest, "groupId") == Some(group));
        Ok(is_named || self.moto.ask("ec2", &in_group).await?.contains("<networkInterfaceId>"))
    }

    async fn follow_up(&self, call: &Call, action: &str, reply: &mut String) -> Result<()> {
        let input = call.json();
        let set_connected = |is_connected| {
            let id = call.parameter("InstanceId.1").unwrap_or_default();
            lock(&self.ssm.instances).iter_mut().filter(|it| it.id == id).for_each(|it| it.connected = is_connected);
        };
        match action {
            "CreateRole" | "AddRoleToInstanceProfile" => lock(&self.delays).push(Delay::RoleIsUnknown),
            "CreateFunction" => self.attach(&input).await?,
            "GetFunction" if self.take(&Delay::FunctionIsPending) => {
                *reply = reply.replace(r#""Active""#, r#""Pending""#)
            }
            "DeleteFunction" => {
                lock(&self.interfaces).values_mut().for_each(|is_used| *is_used = false);
                lock(&self.delays).push(Delay::InterfaceIsAttached);
            }
            "DescribeNetworkInterfaces"
                if element(reply, "networkInterfaceId").is_some_and(|id| self.is_attached(id)) =>
            {
                *reply = reply.replace("<status>available", "<status>in-use");
                // Lambda lets go only once its function and the rule that names its group have gone, to keep it late.
                if !self.moto.ask("ec2", "Action=DescribeSecurityGroupRules").await?.contains("From the kreach relay") {
                    self.take(&Delay::InterfaceIsAttached);
                }
            }
            "RunInstances" => {
                let id = element(reply, "instanceId").context("no instance")?;
                lock(&self.ssm.instances).push(Instance::new(id, ""));
            }
            "StartInstances" => set_connected(true),
            "StopInstances" | "TerminateInstances" => set_connected(false),
            "DeleteLogGroup" => self.forget_tags(input["logGroupName"].as_str().unwrap_or_default()).await?,
            "CreateDocument" => {
                let content: Value = serde_json::from_str(input["Content"].as_str().context("no Content")?)?;
                let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
                let target =
                    (text(&content["properties"]["host"]), text(&content["properties"]["portNumber"]).parse()?);
                lock(&self.ssm.settings).pinned_documents.insert(text(&input["Name"]), target);
            }
            "DeleteDocument" => {
                drop(lock(&self.ssm.settings).pinned_documents.remove(input["Name"].as_str().unwrap_or_default()))
            }
            _ => {}
        }
        Ok(())
    }

    /// moto would give them to the next log group of that name.
    async fn forget_tags(&self, log_group: &str) -> Result<()> {
        let arn = format!("arn:aws:logs:{REGION}:{ACCOUNT}:log-group:{log_group}");
        let listed = self.moto.ask_logs("ListTagsForResource", json!({ "resourceArn": arn })).await?;
        let keys: Vec<_> = listed["tags"].as_object().into_iter().flat_map(|tags| tags.keys()).collect();
        self.moto.ask_logs("UntagResource", json!({ "resourceArn": arn, "tagKeys": keys })).await.map(drop)
    }

    async fn attach(&self, function: &Value) -> Result<()> {
        let [subnet, group] = ["SubnetIds", "SecurityGroupIds"].map(|list| function["VpcConfig"][list][0].as_str());
        let (subnet, group) = subnet.zip(group).context("the function is in no VPC")?;
        let create = format!("Action=CreateNetworkInterface SubnetId={subnet} SecurityGroupId.1={group}");
        let created = self.moto.ask("ec2", &format!("{create} Description=AWS+Lambda+VPC+ENI-relay")).await?;
        lock(&self.interfaces)
            .insert(element(&created, "networkInterfaceId").context("no interface")?.to_owned(), true);
        lock(&self.delays).push(Delay::FunctionIsPending);
        Ok(())
    }
}

/// The text of the first element with this name.
pub fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// Lambda's calls are named by their method and path.
fn lambda_action(call: &Call) -> &'static str {
    match (call.request.method().as_str(), call.segments().len(), call.segments().last().map(String::as_str)) {
        ("POST", 2, _) => "CreateFunction",
        ("GET", 2, _) => "ListFunctions",
        ("GET", ..) => "GetFunction",
        ("DELETE", ..) => "DeleteFunction",
        ("PUT", _, Some("code")) => "UpdateFunctionCode",
        _ => "UpdateFunctionConfiguration",
    }
}

impl Service for Strict {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            let action = call.action().unwrap_or_else(|| lambda_action(call).to_owned());
            if let Some(refusal) = call.action().is_none().then(|| call.authorize(&action, "*")).flatten() {
                return Some(refusal);
            }
            let answer = self.handle(call, &action).await;
            Some(answer.unwrap_or_else(|error| call.error(400, "LabFailure", &format!("{error:#}"))))
        })
    }
}
