//! Takes a plan's first step, looks again, and goes on until the plan is empty.

use std::collections::HashSet;
use std::time::Duration;

use kreach_cloud::aws::{Aws, AwsError, ec2};
use kreach_input::Ui;
use kreach_net::{Backoff, Failure, FailureKind};
use serde::Deserialize;
use tokio::time::Instant;

use crate::call::Call;
use crate::observed::Observed;
use crate::plan::Step;
use crate::way::Way;

const PAUSES: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
/// Most refusals pass sooner, and are not worth a warning.
const EXPLAIN_AFTER: Duration = Duration::from_secs(5);
/// A step was planned from a look that was out of date, or its service has yet to hear of an earlier step.
const PASSING_CODES: [&str; 12] = [
    "DeleteConflict",
    "DependencyViolation",
    "DocumentAlreadyExists",
    "EntityAlreadyExists",
    "InvalidDocument",
    "InvalidGroup.Duplicate",
    "InvalidNetworkInterface.InUse",
    "InvalidPermission.Duplicate",
    "NoSuchEntity",
    "PreconditionFailedException",
    "ResourceAlreadyExistsException",
    "ResourceConflictException",
];
/// These come with codes that also stand for real mistakes, so only the text can tell.
const PASSING_MESSAGES: [&str; 8] = [
    "cannot be assumed by Lambda",
    "conflicting DNS domain",
    "execution role does not have permissions",
    "has no associated IAM Roles",
    "InstanceSessionsPerInstanceProfile",
    "Invalid IAM Instance Profile",
    "invalid for CreateGrant",
    "throttled by EC2",
];

pub struct Unfinished {
    pub failure: Failure,
    /// What the last look left to do. Empty if there was no look.
    pub steps: Vec<Step>,
}

pub async fn converge(
    aws: &Aws,
    way: &Way,
    plan: impl Fn(&Observed) -> Result<Vec<Step>, Failure>,
    ui: &dyn Ui,
) -> Result<(), Unfinished> {
    let mut run = Run { aws, ui, done: HashSet::new(), has_deployed: false, current: None };
    let mut steps = Vec::new();
    let outcome = async {
        loop {
            let observed = Observed::read(aws, way).await?;
            steps = plan(&observed)?;
            run.check_function(&observed)?;
            let Some(step) = steps.first() else { return Ok(()) };
            run.attempt(step).await?;
        }
    };
    outcome.await.map_err(|failure| Unfinished { failure, steps })
}

struct Run<'a> {
    aws: &'a Aws,
    ui: &'a dyn Ui,
    /// The steps that AWS has accepted. One that comes up again is waited for, since AWS shows a change late.
    done: HashSet<String>,
    has_deployed: bool,
    current: Option<Current>,
}

struct Current {
    step: String,
    started: Instant,
    is_explained: bool,
    pauses: Backoff,
    _progress: Box<dyn Send>,
}

impl Run<'_> {
    async fn attempt(&mut self, step: &Step) -> Result<(), Failure> {
        let name = step.to_string();
        let mut current = self.current.take().filter(|current| current.step == name).unwrap_or_else(|| {
            self.ui.note(&name);
            let _progress = self.ui.progress(&name);
            Current { step: name.clone(), started: Instant::now(), is_explained: false, pauses: PAUSES, _progress }
        });
        let minutes = step.patience.as_secs() / 60;
        let mut obstacle = Failure::unreachable(format!("cannot {name}: AWS has not finished after {minutes} minutes"));
        if let Some(call) = step.call.as_ref().filter(|_| !self.done.contains(&name)) {
            match self.write(call, &step.resource).await {
                Ok(()) => {
                    self.has_deployed |= call.name == "CreateFunction" || call.name.starts_with("UpdateFunction");
                    self.done.insert(name);
                    self.current = Some(current);
                    return Ok(());
                }
                Err(Refusal::Passing(failure)) => {
                    if !current.is_explained && current.started.elapsed() > EXPLAIN_AFTER {
                        current.is_explained = true;
                        self.ui.warn(&format!("trying again for up to {minutes} minutes: {}", failure.one_line()));
                    }
                    obstacle = failure;
                }
                Err(Refusal::Final(failure)) => return Err(Failure { kind: FailureKind::Rejected, ..failure }),
            }
        }
        if current.started.elapsed() > step.patience {
            return Err(Failure { kind: FailureKind::Unreachable, ..obstacle });
        }
        tracing::debug!("waiting: {obstacle}");
        current.pauses.wait().await;
        self.current = Some(current);
        Ok(())
    }

    async fn write(&self, call: &Call, resource: &str) -> Result<(), Refusal> {
        match call.write::<Reply>(self.aws, resource).await?.unsuccessful.pop() {
            Some(Unsuccessful { error }) => Err(Refusal::Final(Failure::rejected(format!(
                "{} on {resource} failed: {}",
                call.action(),
                error.message
            )))),
            None => Ok(()),
        }
    }

    /// Lambda accepts a function, and only later finds that it cannot put it in the VPC.
    fn check_function(&self, observed: &Observed) -> Result<(), Failure> {
        match observed.function.as_ref().and_then(|function| function.configuration.fault()) {
            Some(fault) if self.has_deployed => {
                Err(Failure::rejected(format!("Lambda cannot set the function up: {fault}"))
                    .with_hint("mend that, or choose other subnets with --subnet"))
            }
            _ => Ok(()),
        }
    }
}

/// DeleteVpcEndpoints reports its failures in a reply of status 200.
#[derive(Deserialize)]
struct Reply {
    #[serde(default, deserialize_with = "ec2::items")]
    unsuccessful: Vec<Unsuccessful>,
}

#[derive(Deserialize)]
struct Unsuccessful {
    error: Reason,
}

#[derive(Deserialize)]
struct Reason {
    message: String,
}

enum Refusal {
    /// The next look shows whether the call is still needed.
    Passing(Failure),
    Final(Failure),
}

impl From<AwsError> for Refusal {
    fn from(error: AwsError) -> Self {
        let has_passing_code = error.code().is_some_and(|code| PASSING_CODES.contains(&code));
        let user = match error.code() {
            Some("DependencyViolation") => Some("a network interface, or a rule in another security group"),
            Some("DeleteConflict") => Some("a policy or an instance profile"),
            _ => None,
        };
        let mut failure = Failure::from(error);
        if let Some(user) = user {
            failure = failure.with_hint(format!("{user} that `kreach up` did not make may still use it; remove that"));
        }
        let may_pass = has_passing_code
            || matches!(failure.kind, FailureKind::Unreachable | FailureKind::Missing)
            || PASSING_MESSAGES.iter().any(|text| failure.message.contains(text));
        if may_pass { Self::Passing(failure) } else { Self::Final(failure) }
    }
}
