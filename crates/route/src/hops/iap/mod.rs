//! The `iap` hop: Identity-Aware Proxy's TCP forwarding to one instance, with one session for each stream. It lets the
//! `ssh` hop after it log in with a key that lasts for minutes.

mod keys;
mod ledger;
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use keys::Keys;
use kreach_google::compute::{self, Instance, InstanceName};
use kreach_google::iap::Door;
use kreach_google::{Google, os_login};
use kreach_net::{Failure, FailureKind, Stream, Target};
use kreach_values::Value;
use kreach_values::spec::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::{Hop, HopContext, Place, ViaForm, ViaUrl};
use crate::{AdmittedKey, Connect, Link};

/// A session whose goodbye is not out by then is left for IAP to time out.
const GOODBYE_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct IapSpec {
    /// The instance's name.
    instance: Value,
    /// Its zone.
    zone: Value,
    /// Its project. Without it: the cluster's, else your environment's.
    project: Option<Value>,
    /// Its network interface. Without it: nic0.
    interface: Option<Value>,
}

impl Hop for IapSpec {
    fn label(&self) -> String {
        format!("iap {}", self.instance.literal().unwrap_or_default()).trim_end().to_owned()
    }

    fn check(&self, place: &Place<'_>) -> Result<(), Problem> {
        if place.after.is_none() {
            return Err(Problem::new("`iap` leads only to its own instance", "follow it with `ssh: {}`, or `ssh://`"));
        }
        let written = |value: &Value| value.literal().unwrap_or("unknown").to_owned();
        let project = self.project.as_ref().map_or_else(|| "unknown".to_owned(), written);
        Ok(InstanceName::new(&project, &written(&self.zone), &written(&self.instance)).map(drop)?)
    }

    fn ends_on_a_machine(&self) -> bool {
        true
    }

    fn values(&self) -> Vec<&Value> {
        [&self.instance, &self.zone].into_iter().chain(&self.project).chain(&self.interface).collect()
    }

    fn via_form() -> Option<ViaForm<Self>> {
        let parse = |url: ViaUrl<'_>| {
            let (project, zone, instance) = match url.rest.split('/').collect::<Vec<_>>()[..] {
                [zone, instance] => (None, zone, instance),
                [project, zone, instance] => (Some(project.into()), zone, instance),
                _ => return Err("write it as iap://ZONE/INSTANCE, or iap://PROJECT/ZONE/INSTANCE".to_owned()),
            };
            Ok(Self { instance: instance.into(), zone: zone.into(), project, interface: None })
        };
        Some(ViaForm { schemes: &["iap"], usage: &["iap://[PROJECT/]ZONE/INSTANCE"], parse })
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        Box::new(Iap { spec: self.clone(), hop, shared: Arc::default() })
    }
}

struct Iap {
    spec: IapSpec,
    hop: HopContext,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// As it was last described. Reconnecting asks nothing of Compute Engine unless the instance has been away.
    instance: Mutex<Option<Instance>>,
    host_keys: Mutex<Option<Vec<String>>>,
    keys: Keys,
    sessions: TaskTracker,
    has_connected: AtomicBool,
}

#[async_trait]
impl Connect for Iap {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let (google, instance) = self.locate().await?;
        os_login::prepare(&google);
        let interface = self.hop.context.resolver.optional(self.spec.interface.as_ref()).await?;
        let door = Door { google, instance, interface: interface.unwrap_or_else(|| "nic0".to_owned()), port: 0 };
        Ok(Arc::new(Tunnels { door, shared: self.shared.clone(), cut: Arc::default() }))
    }

    fn refusals_can_lock_out(&self) -> bool {
        false
    }

    async fn machine(&self) -> Result<Option<String>, Failure> {
        let (google, name) = self.locate().await?;
        Ok(Some(match self.describe(&google, &name).await {
            // gcloud's own name for it, which an instance that is made again does not get back.
            Ok(instance) => format!("compute.{}", instance.id),
            // A tunnel needs no right to read its instance.
            Err(failure) if failure.kind == FailureKind::Denied => {
                format!("{}.{}.{}", name.name, name.zone, name.project)
            }
            Err(failure) => return Err(failure),
        }))
    }

    async fn host_keys(&self) -> Result<Vec<String>, Failure> {
        let (google, name) = self.locate().await?;
        let mut known = self.shared.host_keys.lock().await;
        match &*known {
            Some(keys) => Ok(keys.clone()),
            None => {
                // The instance's description is asked for next, and whoever asks reports a failure to get it.
                let (keys, _) = tokio::join!(compute::host_keys(&google, &name), self.describe(&google, &name));
                Ok(known.insert(keys?).clone())
            }
        }
    }

    fn installs_keys(&self) -> bool {
        true
    }

    fn removes_keys(&self) -> bool {
        true
    }

    async fn admit_key(&self, user: Option<&str>, public_key: &str) -> Result<AdmittedKey, Failure> {
        let (google, name) = self.locate().await?;
        self.shared.keys.admit(&google, &name, self.describe(&google, &name), user, public_key).await
    }

    async fn close(&self) {
        self.shared.sessions.close();
        let (removed, _) = tokio::join!(self.shared.keys.remove(), timeout(GOODBYE_GRACE, self.shared.sessions.wait()));
        if let Err(failure) = removed {
            self.hop
                .context
                .ui
                .warn(&format!("the short-lived SSH key stays until it expires, in ten minutes at most: {failure}"));
        }
    }
}

impl Iap {
    async fn locate(&self) -> Result<(Google, InstanceName), Failure> {
        let resolver = &self.hop.context.resolver;
        let project = match &self.spec.project {
            Some(project) => resolver.text(project).await?,
            None => resolver.google_project().await?,
        };
        let (zone, instance) = tokio::try_join!(resolver.text(&self.spec.zone), resolver.text(&self.spec.instance))?;
        let google = resolver.clouds().google()?;
        let google = if self.hop.before.is_some() { google.through(self.hop.dial())? } else { google };
        Ok((google, InstanceName::new(&project, &zone, &instance)?))
    }

    async fn describe(&self, google: &Google, name: &InstanceName) -> Result<Instance, Failure> {
        let mut known = self.shared.instance.lock().await;
        match &*known {
            Some(instance) => Ok(instance.clone()),
            None => Ok(known.insert(compute::instance(google, name).await?).clone()),
        }
    }
}

struct Tunnels {
    /// Each stream gives it a port.
    door: Door,
    shared: Arc<Shared>,
    cut: Arc<Notify>,
}

#[async_trait]
impl Link for Tunnels {
    async fn open(&self, target: &Target) -> Result<Stream, Failure> {
        if !target.is_loopback() {
            return Err(Failure::invalid(format!("it leads only to its own instance, not to {target}"))
                .with_hint("leave `host` out of an `ssh` hop after it, or name `localhost`"));
        }
        let door = Door { port: target.port(), ..self.door.clone() };
        let (socket, id) = match door.connect().await {
            Err(failure) if failure.kind == FailureKind::Missing => {
                self.shared.forget_instance().await;
                // An instance that was there is most likely being restarted or replaced.
                let was_there = self.shared.has_connected.load(Ordering::Relaxed);
                return Err(Failure {
                    kind: if was_there { FailureKind::Unreachable } else { failure.kind },
                    ..failure
                });
            }
            connected => connected?,
        };
        self.shared.has_connected.store(true, Ordering::Relaxed);
        let (stream, work) = session::start(door, socket, id, self.cut.clone());
        self.shared.sessions.spawn(work);
        Ok(stream)
    }

    async fn interrupt(&self) -> bool {
        self.cut.notify_waiters();
        true
    }
}

impl Shared {
    async fn forget_instance(&self) {
        self.instance.lock().await.take();
        self.host_keys.lock().await.take();
        self.keys.doubt().await;
    }
}
