//! Keeps a Terraform from acting while kreach looks at its state, by suspending its cluster providers.
//!
//! Terraform itself keeps running, since a shell would take its suspension for the user's Ctrl-Z.

use std::collections::HashSet;

use kreach_os::process::Pid;
use kreach_os::signal::Signal;
use tokio::sync::oneshot;

/// Dropping it resumes them.
pub(super) struct Hold {
    suspended: HashSet<Pid>,
    cleared: oneshot::Receiver<()>,
}

impl Hold {
    pub(super) fn until(cleared: oneshot::Receiver<()>) -> Self {
        Self { suspended: HashSet::new(), cleared }
    }

    /// Repeated at every look, because `fg` resumes a whole job.
    pub(super) fn suspend(&mut self, provider: Pid) {
        Signal::SUSPEND.send(provider);
        self.suspended.insert(provider);
    }

    /// A Terraform that is to be stopped is never cleared.
    pub(super) fn is_cleared(&mut self) -> bool {
        self.cleared.try_recv().is_ok()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        for provider in &self.suspended {
            Signal::RESUME.send(*provider);
        }
    }
}
