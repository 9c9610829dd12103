//! Fetches references when they are first needed, reading each source once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use kreach_cloud::aws::{AwsSettings, secrets};
use kreach_net::Failure;
use kreach_net::proxy::EnvironmentProxy;
use secrecy::{ExposeSecret, SecretString};

use super::cache::Slot;
use super::clouds::Clouds;
use super::reading::{Reading, Taken};
use super::{Reference, Source};
use crate::config::Value;
use crate::{Ui, lock, paths};

/// A route that is down doubts its references at every attempt; a cloud is asked again no more often than this.
const REMOTE_REREAD: Duration = Duration::from_secs(10);
/// An output that is not there may be about to be deployed.
const MISSING_REREAD: Duration = Duration::from_secs(1);

/// What the clusters of one kreach.yaml share, for as long as any of them is in use.
struct Project {
    root: PathBuf,
    clouds: Arc<Clouds>,
    slots: Mutex<HashMap<Source, Arc<Slot<Reading>>>>,
    warned: Mutex<Vec<Reference>>,
}

impl Project {
    fn at(root: &Path) -> Arc<Self> {
        static IN_USE: Mutex<Vec<Weak<Project>>> = Mutex::new(Vec::new());
        let mut in_use = lock(&IN_USE);
        in_use.retain(|project| project.strong_count() > 0);
        in_use.iter().filter_map(Weak::upgrade).find(|project| project.root == root).unwrap_or_else(|| {
            let clouds = Arc::new(Clouds::new(Arc::new(EnvironmentProxy::from_env())));
            let project =
                Arc::new(Self { root: root.to_owned(), clouds, slots: Mutex::default(), warned: Mutex::default() });
            in_use.push(Arc::downgrade(&project));
            project
        })
    }
}

pub(crate) struct Resolver {
    project: Arc<Project>,
    ui: Arc<dyn Ui>,
    /// The cluster's own, for AWS references that give none.
    aws: AwsSettings,
}

impl Resolver {
    pub(crate) fn new(root: &Path, ui: Arc<dyn Ui>, aws: AwsSettings) -> Self {
        Self { project: Project::at(root), ui, aws }
    }

    /// The folder of kreach.yaml.
    pub(crate) fn root(&self) -> &Path {
        &self.project.root
    }

    pub(crate) fn clouds(&self) -> &Clouds {
        &self.project.clouds
    }

    /// The whole value, for a document.
    pub(crate) async fn secret(&self, value: &Value) -> Result<SecretString, Failure> {
        match value {
            Value::Text(text) => Ok(text.as_str().into()),
            Value::Reference(reference) => Ok(self.take(reference).await?.text),
        }
    }

    /// The whole value, with one warning if anyone who reads a plan or a log can read it too.
    pub(crate) async fn key(&self, value: &Value) -> Result<SecretString, Failure> {
        let Value::Reference(reference) = value else { return self.secret(value).await };
        let Taken { text, exposed } = self.take(reference).await?;
        let mut warned = lock(&self.project.warned);
        if exposed && !warned.contains(reference) {
            warned.push(Reference::clone(reference));
            let fix =
                if matches!(reference.source, Source::Terraform(_)) { "`sensitive = true`" } else { "`pulumi.secret`" };
            self.ui.warn(&format!(
                "{reference} is used as a key, but is not marked secret; mark it with {fix}, and replace the key"
            ));
        }
        Ok(text)
    }

    /// A name or an address, without the line end that a file adds.
    pub(crate) async fn text(&self, value: &Value) -> Result<String, Failure> {
        match value {
            Value::Text(text) => Ok(text.clone()),
            Value::Reference(_) => {
                Ok(self.secret(value).await?.expose_secret().trim_end_matches(['\r', '\n']).to_owned())
            }
        }
    }

    pub(crate) async fn optional(&self, value: Option<&Value>) -> Result<Option<String>, Failure> {
        match value {
            Some(value) => self.text(value).await.map(Some),
            None => Ok(None),
        }
    }

    /// Reads the sources of these values side by side. A failure is left for whoever needs the value to report.
    pub(crate) async fn prefetch(&self, values: Vec<&Value>) {
        join_all(values.into_iter().map(|value| self.secret(value))).await;
    }

    /// The file that a value comes from, if it is a whole file.
    pub(crate) fn path_of(&self, value: &Value) -> Option<PathBuf> {
        let Value::Reference(reference) = value else { return None };
        match (&reference.source, &reference.field) {
            (Source::File(path), None) => Some(paths::resolve(self.root(), path)),
            _ => None,
        }
    }

    /// Has every source read again when it is next used: a file at once, and a cloud unless it has only just been.
    pub(crate) fn forget(&self) {
        for (source, slot) in lock(&self.project.slots).iter() {
            slot.doubt(if matches!(source, Source::File(_)) { Duration::ZERO } else { REMOTE_REREAD });
        }
    }

    async fn take(&self, reference: &Reference) -> Result<Taken, Failure> {
        let Project { root, clouds, slots, .. } = &*self.project;
        let source = &with_defaults(reference.source.clone(), &self.aws);
        let slot = lock(slots).entry(source.clone()).or_default().clone();
        let read = |previous: Option<Arc<Reading>>| async move {
            let _progress = self.ui.progress(&format!("reading {reference}"));
            Reading::of(source, root, clouds, previous.as_deref()).await
        };
        slot.get(read).await?.take(reference, &*self.ui).await.inspect_err(|_| slot.doubt(MISSING_REREAD))
    }
}

/// An ARN names its own region. With a profile of its own, a reference does not assume the cluster's role.
fn with_defaults(mut source: Source, cluster: &AwsSettings) -> Source {
    if let Source::AwsSecret(item) | Source::AwsParameter(item) = &mut source {
        let own = std::mem::take(&mut item.settings);
        let region = secrets::region_of(&item.id).map(str::to_owned).or(own.region.clone()).or(cluster.region.clone());
        item.settings = AwsSettings { region, ..if own.profile.is_some() { own } else { cluster.clone() } };
    }
    source
}
