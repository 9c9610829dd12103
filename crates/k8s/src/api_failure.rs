//! Says what an error of the Kubernetes client means for the user.

use kreach_net::{Failure, FailureKind, causes};

/// `attempt` completes "cannot …", as in `read the ConfigMap kube-system/aws-auth`.
pub fn api_failure(attempt: &str, error: &kube::Error) -> Failure {
    let kube::Error::Api(status) = error else {
        let unreachable = || Failure::unreachable(format!("cannot {attempt}: {}", causes(error)));
        return Failure::within(error).cloned().unwrap_or_else(unreachable);
    };
    let failure = |kind| Failure::new(kind, format!("cannot {attempt}: {}", status.message.trim()));
    match status.code {
        401 => failure(FailureKind::Denied).with_hint("the cluster does not know this login"),
        403 => failure(FailureKind::Denied).with_hint("grant this with a Role or ClusterRole"),
        404 => failure(FailureKind::Missing),
        429 | 500.. => failure(FailureKind::Unreachable).with_hint("try again shortly"),
        _ => failure(FailureKind::Rejected),
    }
}

/// Whether someone else wrote or created the object first.
pub fn lost_race(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 409)
}
