//! Finds the bastion by id or tags, and explains why Session Manager cannot reach it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kreach_cloud::aws::ec2::{self, Filter, Instance};
use kreach_cloud::aws::{Aws, sts};
use kreach_net::Failure;

/// An agent that has not connected this long after its instance started is not going to.
const BOOT_TIME: SignedDuration = SignedDuration::from_mins(10);

pub(super) enum Wanted {
    Id(String),
    Tags(BTreeMap<String, String>),
}

impl Wanted {
    /// The instances to try, longest running first. With an id, this needs no permission.
    pub(super) async fn candidates(&self, aws: &Aws) -> Result<Vec<String>, Failure> {
        match self {
            Self::Id(id) => Ok(vec![checked_id(id)?]),
            Self::Tags(_) => Ok(self.live(aws).await?.into_iter().map(|instance| instance.instance_id).collect()),
        }
    }

    /// For when no candidate is connected: the one that is still booting, or else why none will be.
    pub(super) async fn booting(&self, aws: &Aws) -> Result<String, Failure> {
        let instances = match self.live(aws).await {
            // A machine outside EC2, or a caller who may not describe instances.
            Err(failure) if failure.kind == kreach_net::FailureKind::Denied => Vec::new(),
            _ if matches!(self, Self::Id(id) if id.starts_with("mi-")) => Vec::new(),
            found => found?,
        };
        let is_young = |instance: &Instance| Timestamp::now().duration_since(instance.launch_time) < BOOT_TIME;
        instances.into_iter().find(is_young).map(|instance| instance.instance_id).ok_or_else(|| {
            Failure::unreachable(format!("{self} is not connected to Session Manager (TargetNotConnected)")).with_hint(
                "the usual causes: its instance profile lacks the SSM permissions; its subnet has neither a NAT gateway \
                 nor the ssm and ssmmessages endpoints; its agent is not running; or it is in another region",
            )
        })
    }

    /// Never empty.
    async fn live(&self, aws: &Aws) -> Result<Vec<Instance>, Failure> {
        let filters = match self {
            Self::Id(id) => vec![Filter::new("instance-id", [id])],
            Self::Tags(tags) => Filter::tags(tags),
        };
        let mut found = ec2::describe_instances(aws, &filters).await?;
        found.sort_by_key(|instance| instance.launch_time);
        let is_in = |instance: &Instance, states: [&str; 2]| states.contains(&&*instance.instance_state.name);
        let stopped = found.iter().find(|instance| is_in(instance, ["stopping", "stopped"])).cloned();
        found.retain(|instance| is_in(instance, ["pending", "running"]));
        match stopped {
            _ if !found.is_empty() => Ok(found),
            Some(Instance { instance_id, .. }) => {
                Err(Failure::missing(format!("the bastion {instance_id} is stopped"))
                    .with_hint(format!("run `aws ec2 start-instances --instance-ids {instance_id}`")))
            }
            None => Err(Failure::missing(format!("{self} does not exist in {}", sts::whereabouts(aws).await))
                .with_hint("check the hop's keys, region and profile")),
        }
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
        }
    }
}

pub(super) fn checked_id(id: &str) -> Result<String, Failure> {
    let digits = id.strip_prefix("i-").or_else(|| id.strip_prefix("mi-"));
    if digits.is_none_or(|digits| digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
        return Err(Failure::invalid("the `instance` is not an instance id")
            .with_hint("one looks like i-0123456789abcdef0; to find it by name, use `tags: {Name: NAME}`"));
    }
    Ok(id.to_owned())
}
