//! What kreach does as the credential plugin of one of Terraform's providers.

use kreach_net::Failure;
use kreach_os::signal::{Caught, Signal};
use kreach_reach::config::DEFAULT_ROUTE_TIMEOUT;

use crate::child::terraform::Provider;
use crate::exec_info::ExecInfo;

/// Never lets a provider see `credential` fail, or take so long that its own request has timed out.
/// Terraform treats a provider's death as an error, and keeps that provider's resources.
pub async fn stop_provider_on_failure<T>(
    provider: Option<Provider>,
    info: &ExecInfo,
    credential: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let Some(provider) = provider else { return credential.await };
    // Dying of the interrupt that is meant for Terraform would be a failure too.
    let _ignored = Caught::these([Signal::INTERRUPT, Signal::TERMINATE, Signal::HANG_UP]);
    let limit = DEFAULT_ROUTE_TIMEOUT + std::time::Duration::from_secs(3);
    let late = |_| Err(Failure::unreachable(format!("there is no credential after {limit:?}")));
    let outcome = match info.check_trust_in_front() {
        Ok(()) => tokio::time::timeout(limit, credential).await.unwrap_or_else(late),
        Err(failure) => Err(failure),
    };
    if let Err(failure) = &outcome {
        let line = format!("kreach stopped a provider to protect the state: {}", failure.one_line());
        kreach_provider::tell_terraforms_user(provider.terraform, &line);
        Signal::KILL.send(provider.pid);
    }
    outcome
}
