//! Answers Terraform's calls, and keeps the resources that are open between them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kreach_input::InputError;
use kreach_net::Failure;
use kreach_reach::Cluster;
use prost::Message;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::grpc::{Call, Status};
use crate::messages::{CloseRequest, ConfigRequest, Diagnostic, DynamicValue, ResourceResponse};
use crate::resource::{Host, Opening, Resource, Unattended};
use crate::schema;
use crate::settings::Settings;

pub(crate) struct Service {
    host: Host,
    /// By the private bytes that Terraform keeps for each.
    resources: Mutex<HashMap<Vec<u8>, Resource>>,
    next_id: AtomicU64,
    interrupted: CancellationToken,
    dismissed: CancellationToken,
}

impl Service {
    pub(crate) fn new(host: Host) -> Self {
        Self {
            host,
            resources: Default::default(),
            next_id: Default::default(),
            interrupted: Default::default(),
            dismissed: Default::default(),
        }
    }

    pub(crate) async fn answer(self: Arc<Self>, call: Call) -> Result<Vec<u8>, Status> {
        let method = call.method().to_owned();
        let response = match method.trim_start_matches("/tfplugin6.Provider/") {
            "GetProviderSchema" => return Ok(schema::describe().encode_to_vec()),
            "ValidateEphemeralResourceConfig" => settings(call).await?.check().map_or_else(refuse, |()| saying([])),
            "OpenEphemeralResource" => self.open(settings(call).await?).await.unwrap_or_else(refuse),
            "CloseEphemeralResource" => saying(self.close(&call.read::<CloseRequest>().await?.private).await),
            other => {
                match other {
                    "ValidateProviderConfig" | "GetFunctions" => {}
                    "ConfigureProvider" => self.host.observer.configured(),
                    "StopProvider" => self.interrupted.cancel(),
                    "/plugin.GRPCController/Shutdown" => {
                        if !self.interrupted.is_cancelled() {
                            self.host.observer.shutting_down().await;
                        }
                        self.dismissed.cancel();
                    }
                    _ => return Err(Status::Unimplemented),
                }
                return call.read::<()>().await.map(|()| Vec::new());
            }
        };
        Ok(response.encode_to_vec())
    }

    async fn open(&self, settings: Settings) -> Result<ResourceResponse, InputError> {
        let here = std::env::current_dir().map_err(|error| InputError::new(error.to_string()))?;
        let entry = settings.entry(&here)?;
        let wait = settings.wait()?;
        let ui = Arc::<Unattended>::default();
        let cluster = Cluster::new(entry, ui.clone());
        let opening = Opening { cluster, ui: ui.clone(), wait, interrupted: self.interrupted.clone() };
        let (resource, opened) = Resource::open(self.host.clone(), opening);
        // Kept from the start, so that it is closed even if Terraform gives up on this call.
        let private = self.next_id.fetch_add(1, Ordering::Relaxed).to_be_bytes().to_vec();
        self.resources().insert(private.clone(), resource);
        Ok(match opened.await.unwrap_or_else(|_| Err(Failure::unreachable("the provider is shutting down"))) {
            Ok(results) => {
                let result = Some(DynamicValue { msgpack: settings.with_results(results) });
                ResourceResponse { diagnostics: ui.take_warnings(), result, private }
            }
            Err(failure) => {
                let error = Diagnostic::error("kreach cannot reach the cluster", &failure);
                saying(self.close(&private).await.into_iter().chain([error]))
            }
        })
    }

    async fn close(&self, private: &[u8]) -> Vec<Diagnostic> {
        let Some(resource) = self.resources().remove(private) else { return Vec::new() };
        resource.close().await
    }

    pub(crate) async fn close_all(&self) {
        let closing: JoinSet<_> = self.resources().drain().map(|(_, resource)| resource.close()).collect();
        closing.join_all().await;
    }

    pub(crate) fn has_tunnels(&self) -> bool {
        !self.resources().is_empty()
    }

    /// Returns when Terraform has asked the process to end.
    pub(crate) async fn dismissed(&self) {
        self.dismissed.cancelled().await;
    }

    fn resources(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Resource>> {
        self.resources.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn settings(call: Call) -> Result<Settings, Status> {
    Settings::decode(&call.read::<ConfigRequest>().await?.config.msgpack).ok_or(Status::InvalidArgument)
}

fn saying(diagnostics: impl IntoIterator<Item = Diagnostic>) -> ResourceResponse {
    ResourceResponse { diagnostics: diagnostics.into_iter().collect(), ..ResourceResponse::default() }
}

fn refuse(error: InputError) -> ResourceResponse {
    let failure = Failure { hint: error.hint().map(str::to_owned), ..Failure::invalid(error.to_string()) };
    saying([Diagnostic::error("Invalid kreach_tunnel", &failure)])
}
