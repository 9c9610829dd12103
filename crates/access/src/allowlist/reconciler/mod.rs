//! The operator's side: one loop for each APIAllowlist, so that a slow or broken target holds up no other.
//!
//! There is no finalizer. Deleting an object only ends its loop: taking its rules away would cut off the nodes, and
//! where an empty list admits everyone it would open the endpoint.

mod pass;
mod report;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, CustomResourceExt, ResourceExt};
use report::Gauges;

use super::targets::CLUSTER_API_GROUP;
use super::{Allowlist, Caller, Clouds};
use crate::operator::{Context, Needs, Reconciler, Rule};

const PART: &str = "allowlist";
/// Its value is the generation that may skip the lock-out guards, so it cannot outlive the edit that it was meant for.
const FORCE: &str = "kreach.dev/force-generation";

pub struct AllowlistReconciler {
    pub caller: Caller,
    /// Whether to ask for the rights that `clusterAPI` targets need, which include reading Secrets.
    pub cluster_api: bool,
}

/// What the loops share.
struct Shared<'a> {
    context: &'a Context,
    clouds: Clouds,
    caller: &'a Caller,
    loops: RefCell<BTreeMap<String, Loop>>,
    gauges: RefCell<Gauges>,
}

struct Loop {
    /// What the loop was started for: the object's UID, generation and force annotation.
    version: (Option<String>, Option<i64>, bool),
    handle: AbortHandle,
}

impl Drop for Loop {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

fn is_forced(list: &Allowlist) -> bool {
    list.annotations().get(FORCE).is_some_and(|value| value.parse().ok() == list.metadata.generation)
}

#[async_trait(?Send)]
impl Reconciler for AllowlistReconciler {
    fn needs(&self) -> Needs {
        let mut cluster_rules = vec![
            Rule::new("kreach.dev", &["apiallowlists"], &["list", "watch"]),
            Rule::new("kreach.dev", &["apiallowlists/status"], &["patch"]),
        ];
        if self.cluster_api {
            let identities =
                &["awsclustercontrolleridentities", "awsclusterroleidentities", "awsclusterstaticidentities"];
            cluster_rules.extend([
                Rule::new(CLUSTER_API_GROUP, &["awsclusters", "oscclusters"], &["get", "patch"]),
                Rule::new(CLUSTER_API_GROUP, identities, &["get"]),
                Rule::new("", &["namespaces", "secrets"], &["get"]),
            ]);
        }
        Needs { definitions: vec![Allowlist::crd()], cluster_rules, ..Needs::default() }
    }

    async fn run(&self, context: &Context) {
        let clouds = Clouds::new(Some(context.client()));
        let shared =
            Shared { context, clouds, caller: &self.caller, loops: RefCell::default(), gauges: RefCell::default() };
        let mut events = pin!(watcher(Api::<Allowlist>::all(context.client()), Default::default()).default_backoff());
        let (mut running, mut listed) = (FuturesUnordered::new(), Vec::new());
        loop {
            let event = tokio::select! {
                Some(event) = events.next() => event,
                Some(_) = running.next() => continue,
            };
            let changed = match event {
                Ok(event) => shared.changed_by(event, &mut listed),
                Err(error) => {
                    shared.watch_failed(&error);
                    continue;
                }
            };
            for list in changed {
                let version = (list.uid(), list.metadata.generation, is_forced(&list));
                let mut loops = shared.loops.borrow_mut();
                if loops.get(&list.name_any()).is_none_or(|old| old.version != version) {
                    let name = list.name_any();
                    let (work, handle) = abortable(pass::repeat(&shared, list));
                    loops.insert(name, Loop { version, handle });
                    running.push(work);
                }
            }
        }
    }
}

impl Shared<'_> {
    /// Ends the loops of objects that are gone, and returns those that may need a new one. A first listing counts
    /// only once it is whole, because an exclusive allowlist must know all of its companions.
    fn changed_by(&self, event: Event<Allowlist>, listed: &mut Vec<Allowlist>) -> Vec<Allowlist> {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(list) => listed.push(list),
            Event::InitDone => {
                self.context.ready(PART);
                let names: BTreeSet<_> = listed.iter().map(ResourceExt::name_any).collect();
                self.keep_only(|name| names.contains(name));
                return std::mem::take(listed);
            }
            Event::Apply(list) => {
                self.context.ready(PART);
                return vec![list];
            }
            Event::Delete(list) => self.keep_only(|name| name != list.name_any()),
        }
        Vec::new()
    }

    fn keep_only(&self, stays: impl Fn(&str) -> bool) {
        self.loops.borrow_mut().retain(|name, _| stays(name));
        self.gauges.borrow_mut().keep_only(stays, self.context.metrics());
    }

    fn watch_failed(&self, error: &watcher::Error) {
        match error {
            // An installation for identity alone need not have the CRD.
            watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404 => {
                self.keep_only(|_| false)
            }
            watcher::Error::InitialListFailed(cause) => {
                let why = crate::api_failure("list APIAllowlist objects", cause).one_line();
                tracing::warn!("{why}");
                self.context.not_ready(PART, why);
            }
            _ => tracing::debug!("the watch of APIAllowlist objects starts again: {error}"),
        }
    }
}
