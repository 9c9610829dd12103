//! The values that the clusters of one kreach.yaml share, for as long as any of them is in use.
//!
//! A value that was once read from a stack or a store is never lost again. `terraform destroy` and `pulumi up` take
//! outputs out of the state while they still need the route, and a store may be down just when a hop must reconnect.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use kreach_input::Ui;
use kreach_net::Failure;
use kreach_net::proxy::EnvironmentProxy;
use kreach_os::lock;
use tokio::time::timeout_at;

use super::cache::CacheEntry;
use super::clouds::Clouds;
use super::reading::{Reading, Taken};
use super::{Reference, Source};

/// A route that is down reads its references again at every attempt, but asks a cloud no more often than this.
const REMOTE_REREAD: Duration = Duration::from_secs(10);
/// A value that has never existed is looked for again sooner, since it may be about to be deployed.
const MISSING_REREAD: Duration = Duration::from_secs(1);
/// How long a reconnect waits for a newer value before it goes on with the one that it has.
const REREAD_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Project {
    pub root: PathBuf,
    pub clouds: Arc<Clouds>,
    entries: Mutex<HashMap<Source, Arc<CacheEntry<Reading>>>>,
    values: Mutex<HashMap<Reference, Taken>>,
    warnings: Mutex<HashSet<String>>,
}

impl Project {
    /// Its cloud logins put their questions to the `ui` of whichever cluster came first.
    pub(super) fn at(root: &Path, ui: &Arc<dyn Ui>) -> Arc<Self> {
        static IN_USE: Mutex<Vec<Weak<Project>>> = Mutex::new(Vec::new());
        let mut in_use = lock(&IN_USE);
        in_use.retain(|project| project.strong_count() > 0);
        in_use.iter().filter_map(Weak::upgrade).find(|project| project.root == root).unwrap_or_else(|| {
            let clouds = Arc::new(Clouds::new(Arc::new(EnvironmentProxy::from_env()), ui.clone()));
            let project = Arc::new(Self {
                root: root.to_owned(),
                clouds,
                entries: Default::default(),
                values: Default::default(),
                warnings: Default::default(),
            });
            in_use.push(Arc::downgrade(&project));
            project
        })
    }

    pub(super) async fn take(self: &Arc<Self>, reference: Reference, ui: &Arc<dyn Ui>) -> Result<Taken, Failure> {
        let entry = lock(&self.entries).entry(reference.source.clone()).or_default().clone();
        let Some(earlier) = lock(&self.values).get(&reference).cloned() else {
            let taken = self.take_from(&entry, &reference, &**ui).await;
            return taken.inspect_err(|_| entry.doubt(reference.source.reread_after(MISSING_REREAD)));
        };
        let deadline = entry.reading_since() + REREAD_PATIENCE;
        let project = self.clone();
        let ui = ui.clone();
        // In a task, so that a slow reading still ends, and serves the next attempt.
        let newer = tokio::spawn(async move {
            let taken = project.take_from(&entry, &reference, &*ui).await;
            taken.map_err(|failure| project.warn_once(&*ui, format!("{failure}; going on with its earlier value"))).ok()
        });
        Ok(timeout_at(deadline, newer).await.ok().and_then(|joined| joined.ok()?).unwrap_or(earlier))
    }

    async fn take_from(
        &self,
        entry: &CacheEntry<Reading>,
        reference: &Reference,
        ui: &dyn Ui,
    ) -> Result<Taken, Failure> {
        let source = &reference.source;
        let read = |previous: Option<Arc<Reading>>| async move {
            let _progress = ui.progress(&format!("reading {reference}"));
            Reading::of(source, &self.root, &self.clouds, previous.as_deref()).await
        };
        let taken = entry.get(source.reread_after(REMOTE_REREAD), read).await?.take(reference, ui).await?;
        if !source.is_local() {
            lock(&self.values).insert(reference.clone(), taken.clone());
        }
        Ok(taken)
    }

    pub(super) fn doubt(&self) {
        lock(&self.entries).iter().for_each(|(source, entry)| entry.doubt(source.reread_after(REMOTE_REREAD)));
    }

    pub(super) fn warn_once(&self, ui: &dyn Ui, warning: String) {
        if lock(&self.warnings).insert(warning.clone()) {
            ui.warn(&warning);
        }
    }
}

impl Source {
    fn is_local(&self) -> bool {
        matches!(self, Self::File(_) | Self::Env(_))
    }

    fn reread_after(&self, if_remote: Duration) -> Duration {
        if self.is_local() { Duration::ZERO } else { if_remote }
    }
}
