//! Ties a session's life in AWS to a value, so that it is terminated on every way out.

use std::sync::Arc;
use std::time::Duration;

use kreach_cloud::aws::{Aws, AwsError, ssm};
use kreach_input::Ui;
use kreach_net::{Backoff, Dial, Failure, FailureKind};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// By then Session Manager's default idle timeout has ended the session.
const KEEP_TRYING_FOR: Duration = Duration::from_secs(20 * 60);

/// The means to call Session Manager.
#[derive(Clone)]
pub(super) struct Api {
    pub aws: Aws,
    pub dial: Arc<dyn Dial>,
    pub ui: Arc<dyn Ui>,
    /// The hop waits for these before it closes.
    pub tasks: TaskTracker,
}

impl Api {
    /// These calls follow a loss, when a pooled connection is likely dead as well, so each gets a new one.
    pub(super) fn fresh(&self) -> Result<Aws, Failure> {
        self.aws.through(self.dial.clone())
    }

    /// Runs on if the caller leaves, so that a session is never started without its lease.
    pub(super) async fn start(
        &self,
        instance: &str,
        document: &str,
        parameters: std::collections::BTreeMap<&'static str, [String; 1]>,
    ) -> Result<Result<(Lease, ssm::Ticket), AwsError>, Failure> {
        let api = self.clone();
        let aws = self.fresh()?;
        let instance = instance.to_owned();
        let document = document.to_owned();
        let (started, starting) = tokio::sync::oneshot::channel();
        self.tasks.spawn(async move {
            let ticket = ssm::start_session(&aws, &instance, &document, &parameters).await;
            let _ = started.send(ticket.map(|ticket| (Lease { id: ticket.session_id.clone(), api }, ticket)));
        });
        starting.await.map_err(|_| Failure::unreachable("StartSession was abandoned"))
    }

    async fn terminate(&self, id: &str) -> Result<(), Failure> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        loop {
            match timeout(CALL_TIMEOUT, ssm::terminate_session(&self.fresh()?, id)).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) if Failure::from(error.clone()).kind != FailureKind::Unreachable => {
                    return Err(error.into());
                }
                _ => backoff.wait().await,
            }
        }
    }
}

pub(super) struct Lease {
    pub id: String,
    pub api: Api,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let api = self.api.clone();
        let id = std::mem::take(&mut self.id);
        let terminate = async move {
            if let Ok(Err(failure)) = timeout(KEEP_TRYING_FOR, api.terminate(&id)).await {
                api.ui.warn(&format!("the SSM session {id} may stay open until it times out: {}", failure.one_line()));
            }
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.api.tasks.spawn_on(terminate, &runtime);
        }
    }
}
