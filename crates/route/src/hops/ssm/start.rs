//! Starts sessions: chooses the bastion and the document, and waits for a bastion that is booting.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use kreach_cloud::aws::ssm::Ticket;
use kreach_net::{Backoff, Failure, Target};
use kreach_os::lock;
use tokio_util::task::TaskTracker;

use super::bastion::Wanted;
use super::channel::Session;
use super::lease::{Api, Lease};
use super::link::{STREAMS_PER_SESSION, SsmLink};
use super::{EksName, SsmSpec};
use crate::context::AwsChoice;
use crate::hops::HopContext;
use crate::{Connect, Link};

const TO_REMOTE_HOST: &str = "AWS-StartPortForwardingSessionToRemoteHost";
const TO_THE_INSTANCE: &str = "AWS-StartPortForwardingSession";
/// Each is a process on the bastion.
const MOST_SESSIONS: usize = 16;

pub(super) struct Ssm {
    spec: SsmSpec,
    hop: HopContext,
    tasks: TaskTracker,
    sessions: Mutex<Vec<Weak<Session>>>,
    /// The bastion that last took a session. It is tried first, which saves a look-up and keeps one host key.
    current: Mutex<Option<String>>,
    /// One that took a session and then did not answer. It is tried last, since SSM is slow to notice a dead machine.
    silent: Mutex<Option<String>>,
    document_takes_no_parameters: AtomicBool,
}

#[async_trait]
impl Connect for Ssm {
    async fn connect(&self, target: &Target) -> Result<Arc<dyn Link>, Failure> {
        lock(&self.sessions).retain(|session| session.upgrade().is_some_and(|session| !session.ended.is_cancelled()));
        if lock(&self.sessions).len() >= MOST_SESSIONS {
            let limits =
                format!("{MOST_SESSIONS} sessions, each with up to {STREAMS_PER_SESSION} connections to one target");
            return Err(Failure::rejected(format!("this hop is at its limit of {limits}"))
                .with_hint("close some connections, or follow `ssm` with `ssh`, which needs one for all"));
        }
        let (lease, ticket) = self.start(target).await?;
        let link = SsmLink::establish(lease, ticket, target).await.inspect_err(|_| {
            *lock(&self.silent) = lock(&self.current).clone();
        })?;
        lock(&self.silent).take_if(|silent| Some(&*silent) == lock(&self.current).as_ref());
        lock(&self.sessions).push(Arc::downgrade(&link.session));
        Ok(Arc::new(link))
    }

    fn refusals_can_lock_out(&self) -> bool {
        false
    }

    async fn machine(&self) -> Result<Option<String>, Failure> {
        Ok(lock(&self.current).clone())
    }

    async fn close(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Ssm {
    pub(super) fn new(spec: SsmSpec, hop: HopContext) -> Self {
        Self {
            spec,
            hop,
            tasks: Default::default(),
            sessions: Default::default(),
            current: Default::default(),
            silent: Default::default(),
            document_takes_no_parameters: Default::default(),
        }
    }

    async fn start(&self, target: &Target) -> Result<(Lease, Ticket), Failure> {
        let spec = &self.spec;
        let context = &self.hop.context;
        let choice =
            AwsChoice { region: spec.region.clone(), profile: spec.profile.clone(), role_arn: spec.role_arn.clone() };
        let (aws, wanted, document) =
            tokio::try_join!(context.aws(&choice), self.wanted(), context.resolver.optional(spec.document.as_ref()))?;
        let api = Api { aws, dial: self.hop.cloud_dial(), ui: context.ui.clone(), tasks: self.tasks.clone() };
        let aws = api.fresh()?;

        let silent = lock(&self.silent).clone();
        let current = lock(&self.current).clone().filter(|_| silent.is_none() && !matches!(wanted, Wanted::Id(_)));
        if let Some(instance) = current
            && let Ok(Some(started)) = self.start_on(&api, &instance, document.as_deref(), target).await
        {
            return Ok(started);
        }
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(4));
        let mut progress = None;
        let mut say_once = |what: String| {
            progress.get_or_insert_with(|| {
                context.ui.note(&what);
                context.ui.progress(&what)
            });
        };
        loop {
            if spec.wake == Some(true)
                && let Some(sleeper) = wanted.wake(&aws).await?
            {
                say_once(format!("starting the bastion {sleeper}; that takes about a minute"));
                backoff.wait().await;
                continue;
            }
            let mut candidates = wanted.candidates(&aws).await?;
            candidates.sort_by_key(|candidate| Some(candidate) == silent.as_ref());
            for instance in candidates {
                if let Some(started) = self.start_on(&api, &instance, document.as_deref(), target).await? {
                    *lock(&self.current) = Some(instance);
                    return Ok(started);
                }
            }
            let booting = wanted.booting(&aws).await?;
            say_once(format!("waiting for {booting} to finish booting and connect to Session Manager"));
            backoff.wait().await;
        }
    }

    async fn wanted(&self) -> Result<Wanted, Failure> {
        let resolver = &self.hop.context.resolver;
        if let Some(id) = &self.spec.instance {
            return resolver.text(id).await.map(Wanted::Id);
        }
        if let Some(ecs) = &self.spec.ecs {
            let (cluster, service) = tokio::try_join!(resolver.text(&ecs.cluster), resolver.text(&ecs.service))?;
            return Ok(Wanted::Tasks { cluster, service });
        }
        if self.spec.nodes == Some(true) {
            let name = self.hop.context.extension::<EksName>().ok_or_else(|| {
                Failure::invalid("`nodes` needs an `eks` cluster").with_hint("name the cluster with `eks`, or --eks")
            })?;
            return resolver.text(&name.0).await.map(Wanted::Nodes);
        }
        let tags =
            self.spec.tags.iter().map(async |(key, value)| resolver.text(value).await.map(|text| (key.clone(), text)));
        Ok(Wanted::Tags(try_join_all(tags).await?.into_iter().collect()))
    }

    /// `None` if the instance is not connected.
    async fn start_on(
        &self,
        api: &Api,
        instance: &str,
        custom: Option<&str>,
        target: &Target,
    ) -> Result<Option<(Lease, Ticket)>, Failure> {
        let mut parameters = BTreeMap::from([("portNumber", [target.port().to_string()])]);
        let is_the_instance = target.host() == "localhost";
        parameters.extend((!is_the_instance).then(|| ("host", [target.host().to_owned()])));
        let document = custom.unwrap_or(if is_the_instance { TO_THE_INSTANCE } else { TO_REMOTE_HOST });

        let is_bare = self.document_takes_no_parameters.load(Ordering::Relaxed);
        let mut started = api.start(instance, document, if is_bare { BTreeMap::new() } else { parameters }).await?;
        // A document that fixes its target takes no parameters. The handshake then shows where it leads.
        let refuses_them = |code: &str| matches!(code, "InvalidParameters" | "InvalidDocument" | "ValidationException");
        if custom.is_some() && !is_bare && started.as_ref().is_err_and(|error| error.code().is_some_and(refuses_them)) {
            started = api.start(instance, document, BTreeMap::new()).await?;
            self.document_takes_no_parameters.store(started.is_ok(), Ordering::Relaxed);
        }
        match started {
            Ok(started) => Ok(Some(started)),
            Err(error) if error.code() == Some("TargetNotConnected") => Ok(None),
            // Under --lazy the document may be about to be created, as the bastion may.
            Err(error) if error.code() == Some("InvalidDocument") => {
                Err(Failure::missing(error.to_string()).with_hint("check the hop's `document`, and its region"))
            }
            Err(error) => Err(error.into()),
        }
    }
}
