//! Finds the machines that a session may start on, wakes one, and explains why Session Manager cannot reach any.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kreach_cloud::aws::ec2::{self, Filter, InstanceDetails};
use kreach_cloud::aws::{Aws, ecs, sts};
use kreach_net::{Failure, FailureKind};

/// An agent that has not connected this long after its instance started is not going to.
const BOOT_TIME: SignedDuration = SignedDuration::from_mins(10);
/// Each costs a call, and nodes are alike.
const MOST_NODES_TRIED: usize = 20;
const LIVE: [&str; 2] = ["pending", "running"];
const ASLEEP: [&str; 2] = ["stopping", "stopped"];

pub(super) enum Wanted {
    Id(String),
    Tags(BTreeMap<String, String>),
    /// Of the EKS cluster with this name.
    Nodes(String),
    Tasks {
        cluster: String,
        service: String,
    },
}

impl Wanted {
    /// The targets to try, those that are likely to last first. With an id, this needs no permission.
    pub(super) async fn candidates(&self, aws: &Aws) -> Result<Vec<String>, Failure> {
        let most = match self {
            Self::Id(id) => return Ok(vec![checked_id(id)?]),
            Self::Tasks { cluster, service } => return self.tasks(aws, cluster, service).await,
            Self::Tags(_) => usize::MAX,
            Self::Nodes(_) => MOST_NODES_TRIED,
        };
        Ok(self.live(aws).await?.into_iter().take(most).map(|instance| instance.instance_id).collect())
    }

    /// If none is running, starts one that is stopped. Gives the one to wait for.
    pub(super) async fn wake(&self, aws: &Aws) -> Result<Option<String>, Failure> {
        let found = self.instances(aws).await?;
        let is_any_live = found.iter().any(|instance| instance.is_in(&LIVE));
        let Some(sleeper) = found.into_iter().find(|instance| !is_any_live && instance.is_in(&ASLEEP)) else {
            return Ok(None);
        };
        match ec2::start_instance(aws, &sleeper.instance_id).await {
            // It has yet to finish stopping.
            Err(error) if error.code() == Some("IncorrectInstanceState") => {}
            started => started?,
        }
        Ok(Some(sleeper.instance_id))
    }

    /// For when no candidate is connected: the one that is still booting, or else why none will be.
    pub(super) async fn booting(&self, aws: &Aws) -> Result<String, Failure> {
        let is_outside_ec2 =
            matches!(self, Self::Tasks { .. }) || matches!(self, Self::Id(id) if id.starts_with("mi-"));
        let instances = match if is_outside_ec2 { Ok(Vec::new()) } else { self.live(aws).await } {
            // The caller may not describe instances.
            Err(failure) if failure.kind == FailureKind::Denied => Vec::new(),
            found => found?,
        };
        let is_young = |instance: &InstanceDetails| Timestamp::now().duration_since(instance.launch_time) < BOOT_TIME;
        instances.into_iter().find(is_young).map(|instance| instance.instance_id).ok_or_else(|| {
            Failure::unreachable(format!("{self} is not connected to Session Manager (TargetNotConnected)"))
                .with_hint(self.usual_causes())
        })
    }

    fn usual_causes(&self) -> &'static str {
        match self {
            Self::Id(_) | Self::Tags(_) => {
                "the usual causes: its instance profile lacks the SSM permissions; its subnet has neither a NAT gateway \
                 nor the ssm and ssmmessages endpoints; its agent is not running; or it is in another region"
            }
            Self::Nodes(_) => "give the nodes' role AmazonSSMManagedInstanceCore; nodes of Auto Mode have no agent",
            Self::Tasks { .. } => "give the task's role the four ssmmessages actions, and a writable root filesystem",
        }
    }

    /// Never empty.
    async fn tasks(&self, aws: &Aws, cluster: &str, service: &str) -> Result<Vec<String>, Failure> {
        let tasks = ecs::tasks_of_service(aws, cluster, service).await?;
        let targets: Vec<_> = tasks.iter().filter_map(ecs::Task::session_target).collect();
        if targets.is_empty() {
            return Err(Failure::unreachable(format!("{self} has no running task with the agent of ECS Exec"))
                .with_hint("check its desired count, and deploy it with `enableExecuteCommand`"));
        }
        Ok(targets)
    }

    /// Never empty.
    async fn live(&self, aws: &Aws) -> Result<Vec<InstanceDetails>, Failure> {
        let (live, others): (Vec<_>, Vec<_>) = self.instances(aws).await?.into_iter().partition(|it| it.is_in(&LIVE));
        match others.into_iter().find(|instance| instance.is_in(&ASLEEP)) {
            _ if !live.is_empty() => Ok(live),
            _ if matches!(self, Self::Nodes(_)) => {
                Err(Failure::missing(format!("the cluster has no running EC2 node in {}", sts::whereabouts(aws).await))
                    .with_hint("for a cluster on Fargate, or with no nodes yet, make a way in with `kreach up`"))
            }
            Some(InstanceDetails { instance_id, .. }) => {
                Err(Failure::missing(format!("the bastion {instance_id} is stopped")).with_hint(format!(
                    "run `aws ec2 start-instances --instance-ids {instance_id}`, or give the hop `wake: true`"
                )))
            }
            None => Err(Failure::missing(format!("{self} does not exist in {}", sts::whereabouts(aws).await))
                .with_hint("check the hop's keys, region and profile")),
        }
    }

    /// The longest running first, and spot instances last.
    async fn instances(&self, aws: &Aws) -> Result<Vec<InstanceDetails>, Failure> {
        let filters = match self {
            Self::Id(id) => vec![Filter::new("instance-id", [id])],
            Self::Tags(tags) => Filter::tags(tags),
            Self::Nodes(cluster) => vec![Filter::new("tag-key", [format!("kubernetes.io/cluster/{cluster}")])],
            Self::Tasks { .. } => return Ok(Vec::new()),
        };
        let mut found = ec2::describe_instance_details(aws, &filters).await?;
        found.sort_by_key(|instance| (instance.instance_lifecycle.as_deref() == Some("spot"), instance.launch_time));
        Ok(found)
    }
}

impl std::fmt::Display for Wanted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Id(id) => write!(f, "the instance {id}"),
            Self::Tags(tags) => {
                let tags: Vec<_> = tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
                write!(f, "the instance tagged {}", tags.join(", "))
            }
            Self::Nodes(cluster) => write!(f, "each node of {cluster} that was tried"),
            Self::Tasks { service, .. } => write!(f, "the ECS service {service}"),
        }
    }
}

pub(crate) fn checked_id(id: &str) -> Result<String, Failure> {
    let digits = id.strip_prefix("i-").or_else(|| id.strip_prefix("mi-"));
    if digits.is_none_or(|digits| digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
        return Err(Failure::invalid("the `instance` is not an instance id")
            .with_hint("one looks like i-0123456789abcdef0; to find it by name, use `tags: {Name: NAME}`"));
    }
    Ok(id.to_owned())
}
