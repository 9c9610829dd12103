//! Works out an on-demand context and its record, and stores nothing until told to.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kreach_cluster::Cluster;
use kreach_cluster::source::ON_DEMAND_EXTENSION;
use kreach_input::Ui;
use kreach_net::Failure;
use kreach_values::input_failure;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::approval::Approval;
use super::pin::{self, Pin};
use super::record::{Record, StoredCertificate};
use super::splice::LISTS;
use super::wire::Request;
use super::{FORMAT_VERSION, StateFolder, local};
use crate::proxy;
use crate::proxy::{Client, Password};

const DEFAULT_IDLE: Duration = Duration::from_secs(15 * 60);
/// Below the ports that outgoing connections and NodePort services take.
const PORTS: Range<u16> = 15_000..20_000;
const RENEW_CERTIFICATE_AFTER: SignedDuration = SignedDuration::from_hours(365 * 24);

/// What is left out stays as it was at the last merge.
pub struct Settings {
    pub port: Option<u16>,
    pub idle: Option<Duration>,
}

pub struct Proposal {
    state: StateFolder,
    record: Record,
    document: Value,
    route: Vec<String>,
    difference: Vec<String>,
}

impl Proposal {
    /// Looks the cluster up, but connects no hop. `program` is the kreach that clients will run.
    pub async fn new(
        config: &Path,
        name: Option<&str>,
        settings: Settings,
        program: &Path,
        ui: Arc<dyn Ui>,
    ) -> Result<Self, Failure> {
        let config = std::path::absolute(config).map_err(local)?;
        let (entry, digest) = pin::read_entry(&config, name).map_err(input_failure)?;
        let name = entry.name.clone();
        let state = StateFolder::of(&config, &entry.name);
        let earlier = state.record().ok();

        let young =
            |stored: &StoredCertificate| Timestamp::now().duration_since(stored.signed) < RENEW_CERTIFICATE_AFTER;
        let kept = earlier.as_ref().and_then(|record| record.certificate.clone()).filter(young);
        let needs_certificate = entry.spec.ends_tls() || entry.spec.has_local_front();
        let certificate = needs_certificate.then(|| kept.unwrap_or_else(|| StoredCertificate::sign(&name)));
        let resolved_entry = Some(entry.spec.digest());
        let approval = Some(Approval::of(&entry.spec));
        let approved = earlier.as_ref().and_then(|record| record.pin.approval.as_ref());
        let difference = approved.map(|approved| approved.difference(&entry.spec)).unwrap_or_default();
        let cluster = Cluster::with_identity(entry, ui, certificate.as_ref().map(StoredCertificate::identity));
        let server = pin::server_digest(&cluster).await?;
        let origin = cluster.origin().await?;
        if origin.as_ref().is_some_and(|origin| origin.plugin.is_none()) && cluster.credential().await?.is_none() {
            return Err(Failure::invalid(format!("the user of `{name}` has no credential"))
                .with_hint("kubectl starts a tunnel only by asking for one; use `kreach run` instead"));
        }

        let port = choose_port(&state, settings.port, earlier.as_ref()).await?;
        let same_port = earlier.as_ref().filter(|record| record.port == port);
        let real = cluster.server().await?;
        let record = Record {
            pin: Pin { cluster: name, config, entry: digest, resolved_entry, approval, origin, server },
            url: cluster.local_front().map_or_else(|| real.url.clone(), |front| front.url(Some(&real))),
            real_server: cluster.real_target().await?.to_string(),
            port,
            proxy_password: match same_port {
                Some(record) => record.proxy_password.clone(),
                None => Password::random().map_err(local)?.into(),
            },
            idle_seconds: settings.idle.or(earlier.as_ref().map(Record::idle)).unwrap_or(DEFAULT_IDLE).as_secs(),
            certificate,
        };
        let route = cluster.route().hops().iter().map(|hop| hop.step().to_owned()).collect();
        Ok(Self { document: document(&state, &record, &cluster, program), state, record, route, difference })
    }

    pub fn cluster(&self) -> &str {
        &self.record.pin.cluster
    }

    /// The hops that the context will start.
    pub fn route(&self) -> &[String] {
        &self.route
    }

    /// How the entry has changed since it was last merged, in lines that start with `-` or `+`.
    pub fn difference(&self) -> &[String] {
        &self.difference
    }

    /// It is not reserved until the proposal is stored.
    pub fn port(&self) -> u16 {
        self.record.port
    }

    /// A kubeconfig that holds only this context.
    pub fn document(&self) -> &Value {
        &self.document
    }

    /// A kubeconfig that holds all of their contexts. It has a current one only if there is no other.
    pub fn joined<'a>(proposals: impl IntoIterator<Item = &'a Self>) -> Value {
        let documents: Vec<_> = proposals.into_iter().map(Self::document).collect();
        if let [only] = documents[..] {
            return only.clone();
        }
        let mut joined = json!({ "apiVersion": "v1", "kind": "Config" });
        for list in LISTS {
            joined[list] = documents.iter().map(|document| document[list][0].clone()).collect();
        }
        joined
    }

    /// The API server that the context leads to, and the kreach.yaml that says so.
    pub fn destination(&self) -> String {
        self.record.destination()
    }

    /// Makes the context work, and ends a tunnel that runs on other terms.
    pub async fn store(&self) -> Result<(), Failure> {
        let terms = |record: &Record| {
            let signed = record.certificate.as_ref().map(|certificate| certificate.signed);
            json!([record.stamp(), record.idle_seconds, record.pin.resolved_entry, signed])
        };
        let is_same = self.state.record().is_ok_and(|earlier| terms(&earlier) == terms(&self.record));
        self.state.save(&self.record).await?;
        if !is_same {
            self.state.stop().await?;
        }
        Ok(())
    }
}

async fn choose_port(state: &StateFolder, wanted: Option<u16>, earlier: Option<&Record>) -> Result<u16, Failure> {
    let others = StateFolder::all()?.into_iter().filter(|other| other != state);
    let reserved: Vec<_> = others.filter_map(|other| Some(other.record().ok()?.port)).collect();
    let earlier = earlier.map(|record| record.port);
    let is_running = state.ask(&Request::StatusV1).await?.is_some();
    let is_free =
        |port: &u16| !reserved.contains(port) && ((is_running && earlier == Some(*port)) || proxy::bind(*port).is_ok());
    let found = match wanted {
        Some(port) => Some(port).filter(is_free),
        None => earlier.into_iter().chain(std::iter::repeat_with(|| fastrand::u16(PORTS)).take(100)).find(is_free),
    };
    found.ok_or_else(|| local("the port is in use, or belongs to another context").with_hint("choose one with --port"))
}

fn document(state: &StateFolder, record: &Record, cluster: &Cluster, program: &Path) -> Value {
    let name = &record.pin.cluster;
    let server = cluster.known_server();
    let own_name = format!("kreach:{name}");
    let proxy_url = Password::from(record.proxy_password.clone()).url(Client::default(), record.port);
    let entry = crate::tunnel::cluster_entry(cluster, proxy_url.expose_secret().to_owned());

    let mut user = json!(server.as_ref().map(|server| server.impersonation.clone()).unwrap_or_default());
    user["exec"] = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": program.to_string_lossy(),
        "args": ["__on-demand", state.0.to_string_lossy(), record.stamp()],
        "interactiveMode": "IfAvailable",
        "provideClusterInfo": true,
        "installHint": format!("kreach has moved; run `{}`", record.pin.merge_command()),
    });

    let mut extension = json!({ "version": FORMAT_VERSION });
    if let Some(origin) = record.pin.origin.as_ref().filter(|origin| !origin.files.is_empty()) {
        extension["source"] = origin.entry.clone();
    }
    let mut context = json!({ "cluster": own_name, "user": own_name });
    if let Some(namespace) = cluster.namespace() {
        context["namespace"] = namespace.into();
    }
    context["extensions"] = json!([{ "name": ON_DEMAND_EXTENSION, "extension": extension }]);
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{ "name": own_name, "cluster": entry }],
        "users": [{ "name": own_name, "user": user }],
        "contexts": [{ "name": name, "context": context }],
    })
}
