//! The operator's side: one loop for each APIAllowlist, so that a slow or broken target holds up no other.
//!
//! There is no finalizer. Deleting an object only ends its loop: taking its rules away would cut off the nodes, and
//! where an empty list admits everyone it would open the endpoint.

mod companions;
mod overrides;
mod pass;
mod report;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt, stream};
use kreach_k8s::{confirmation, is_paused};
use kreach_operator::{Context, Needs, Reconciler, Rule};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, CustomResourceExt, ResourceExt};
use overrides::FORCE;
use report::Gauges;

use super::spec::Spec;
use super::targets::CLUSTER_API_GROUP;
use super::{Allowlist, Caller, Clouds, schema};

const PART: &str = "allowlist";
const RELIST_DELAY: Duration = Duration::from_secs(1);

pub struct AllowlistReconciler {
    pub caller: Caller,
    /// Whether to ask for the rights that `clusterAPI` targets need, which include reading Secrets.
    pub cluster_api: bool,
}

/// What the loops share.
struct SharedState<'a> {
    context: &'a Context,
    clouds: Clouds,
    caller: &'a Caller,
    loops: RefCell<BTreeMap<String, ObjectLoop>>,
    gauges: RefCell<Gauges>,
    has_seen_definition: Cell<bool>,
}

struct ObjectLoop {
    version: LoopInputs,
    spec: Spec,
    handle: AbortHandle,
}

impl Drop for ObjectLoop {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

/// What a loop was started for. It starts again when any of this changes.
#[derive(PartialEq)]
struct LoopInputs {
    uid: Option<String>,
    generation: Option<i64>,
    force: Option<String>,
    confirmation: Option<String>,
    is_paused: bool,
}

impl LoopInputs {
    fn of(list: &Allowlist) -> Self {
        Self {
            uid: list.uid(),
            generation: list.metadata.generation,
            force: list.annotations().get(FORCE).cloned(),
            confirmation: confirmation(&list.metadata).map(str::to_owned),
            is_paused: is_paused(&list.metadata),
        }
    }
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
        Needs { definitions: vec![schema::limit_name(Allowlist::crd())], cluster_rules, ..Needs::default() }
    }

    async fn run(&self, context: &Context) {
        let shared = SharedState {
            context,
            clouds: Clouds::new(Some(context.client())),
            caller: &self.caller,
            loops: RefCell::default(),
            gauges: RefCell::default(),
            has_seen_definition: Cell::new(false),
        };
        let mut events = pin!(watch(Api::all(context.client())));
        let mut running = FuturesUnordered::new();
        let mut listed = Vec::new();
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
                let name = list.name_any();
                let version = LoopInputs::of(&list);
                if list.metadata.deletion_timestamp.is_some() {
                    // The object is being deleted, and is only still listed because of someone else's finalizer.
                    shared.keep_only(|other| other != name);
                } else if shared.loops.borrow().get(&name).is_none_or(|old| old.version != version) {
                    let spec = list.spec.clone();
                    let (work, handle) = abortable(pass::repeat(&shared, list));
                    shared.loops.borrow_mut().insert(name, ObjectLoop { version, spec, handle });
                    running.push(work);
                }
            }
        }
    }
}

/// kube's watcher resumes a failed watch for ever without listing again, and only a list shows that the CRD or the
/// operator's rights have gone.
fn watch(lists: Api<Allowlist>) -> impl Stream<Item = watcher::Result<Event<Allowlist>>> {
    stream::repeat(lists).flat_map(|lists| {
        let until_it_breaks = watcher(lists, Default::default())
            .default_backoff()
            .take_while(|event| std::future::ready(matches!(event, Ok(_) | Err(watcher::Error::InitialListFailed(_)))));
        until_it_breaks.chain(stream::once(tokio::time::sleep(RELIST_DELAY)).filter_map(async |()| None))
    })
}

impl SharedState<'_> {
    /// Ends the loops of objects that are gone, and returns those that may need a new one. A first listing counts
    /// only once it is whole, because an exclusive allowlist must know all of its companions.
    fn changed_by(&self, event: Event<Allowlist>, listed: &mut Vec<Allowlist>) -> Vec<Allowlist> {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(list) => listed.push(list),
            Event::InitDone => {
                self.has_seen_definition.set(true);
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
        let watcher::Error::InitialListFailed(cause) = error else { return };
        let code = if let kube::Error::Api(status) = cause { status.code } else { 0 };
        // These codes mean that the operator is being uninstalled or can no longer see a pause annotation, so stop the
        // loops. If the API server is only unreachable they continue: a new NAT address may be the cause, and they
        // would fix it.
        if matches!(code, 401 | 403 | 404) {
            self.keep_only(|_| false);
        }
        // An installation for identity alone need not have the CRD.
        if code == 404 && !self.has_seen_definition.get() {
            return self.context.ready(PART);
        }
        let why = kreach_k8s::api_failure("list APIAllowlist objects", cause).one_line();
        tracing::warn!("{why}");
        self.context.not_ready(PART, why);
    }
}
