//! Decides what the failure of a helper program means, and whether to run it again.
//!
//! These programs exit with the same status whatever went wrong, so only what they print tells a refused login from a
//! passing fault. When that says neither, the program gets one more run. A refusal and a prompt are never repeated.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kreach_net::{Failure, FailureKind};
use tokio::time::{Instant, sleep};

const SECOND_RUN_AFTER: Duration = Duration::from_secs(1);
/// A failure answers for its program for this long, so that many connections do not become many failed logins.
const FAILURE_STANDS: Duration = Duration::from_secs(4);
/// A login program that ran for longer than this may have been waiting for a browser, a dialog or a touch.
const UNATTENDED: Duration = Duration::from_secs(3);

const REFUSAL_SIGNS: [&str; 16] = [
    "access denied",
    "accessdenied",
    "authentication failed",
    "az login",
    "forbidden",
    "incorrect passphrase",
    "incorrect password",
    "invalid credentials",
    "invalid password",
    "invalid_client",
    "invalid_grant",
    "permission denied (",
    "permission denied, please",
    "requires auth",
    "too many authentication failures",
    "unauthorized",
];
/// What the HTTP libraries of Go and Python, curl and the clouds say when a server is out of reach or busy.
const OUTAGE_SIGNS: [&str; 18] = [
    "bad gateway",
    "connection aborted",
    "connection refused",
    "connection reset",
    "could not connect",
    "could not resolve",
    "failed to connect",
    "gateway timeout",
    "httpsconnectionpool",
    "i/o timeout",
    "network is unreachable",
    "no route to host",
    "no such host",
    "service unavailable",
    "temporary failure in name resolution",
    "throttl",
    "tls handshake timeout",
    "too many requests",
];

/// What a program is run for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    /// It reads a state, and cannot ask anything. Unless it says that it was refused, its failure may pass.
    Read,
    /// It gets a credential, and cannot ask anything. Two unexplained failures count as a refusal.
    Login,
    /// The same, but it might ask the user something, in a browser for instance.
    LoginThatMayAsk,
}

/// Why a run gave nothing.
#[derive(Debug)]
pub enum RunError {
    /// The program failed, and said this. The failure's kind is yet to be decided.
    Exited { failure: Failure, said: String },
    /// The cause is known, and running it again at once would not help.
    Final(Failure),
}

/// Whether a program's complaint is that its login was refused.
pub fn tells_of_refusal(said: &str) -> bool {
    has_sign(said, &REFUSAL_SIGNS)
}

fn has_sign(said: &str, signs: &[&str]) -> bool {
    let said = said.to_lowercase();
    signs.iter().any(|sign| said.contains(sign))
}

/// The programs whose last run failed, with when and how.
fn failing() -> MutexGuard<'static, BTreeMap<String, (Instant, Failure)>> {
    static FAILING: Mutex<BTreeMap<String, (Instant, Failure)>> = Mutex::new(BTreeMap::new());
    FAILING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `once`, and a second time if this is the program's first failure in a row and that is harmless. `id` tells
/// the program and its arguments from others.
pub async fn run<T, F>(id: &str, job: Job, mut once: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, RunError>>,
{
    let earlier = failing().get(id).cloned();
    let mut has_second_run = earlier.is_none();
    if let Some((_, failure)) = earlier.filter(|(at, _)| at.elapsed() < FAILURE_STANDS) {
        return Err(failure);
    }
    loop {
        let started = Instant::now();
        let (failure, said) = match once().await {
            Ok(value) => {
                failing().remove(id);
                return Ok(value);
            }
            Err(RunError::Final(failure)) => return Err(failure),
            Err(RunError::Exited { failure, said }) => (failure, said),
        };
        let may_have_asked = job == Job::LoginThatMayAsk && started.elapsed() > UNATTENDED;
        let is_refused = may_have_asked || tells_of_refusal(&said);
        if !is_refused && std::mem::take(&mut has_second_run) {
            tracing::debug!("running it again: {failure}");
            sleep(SECOND_RUN_AFTER).await;
            continue;
        }
        let may_pass = !is_refused && (job == Job::Read || has_sign(&said, &OUTAGE_SIGNS));
        let failure =
            Failure { kind: if may_pass { FailureKind::Unreachable } else { FailureKind::Denied }, ..failure };
        failing().insert(id.to_owned(), (Instant::now(), failure.clone()));
        return Err(failure);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// A program that always fails.
    struct Broken {
        job: Job,
        says: &'static str,
        takes: Duration,
        runs: Cell<u32>,
    }

    impl Broken {
        async fn run(&self) -> FailureKind {
            let once = || async {
                self.runs.set(self.runs.get() + 1);
                sleep(self.takes).await;
                Err::<(), _>(RunError::Exited { failure: Failure::invalid("it failed"), said: self.says.to_owned() })
            };
            run(&format!("{:?} {} {:?}", self.job, self.says, self.takes), self.job, once).await.unwrap_err().kind
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_cannot_be_a_refusal_or_a_prompt_is_run_again() {
        for (job, says, seconds, kind, runs) in [
            (Job::Read, "Error: Failed to load state", 30, FailureKind::Unreachable, 2),
            (Job::Read, "pq: password authentication failed", 0, FailureKind::Denied, 1),
            (Job::Login, "oops", 30, FailureKind::Denied, 2),
            (Job::LoginThatMayAsk, "dial tcp: Connection refused", 0, FailureKind::Unreachable, 2),
            (Job::LoginThatMayAsk, "oauth2: invalid_grant", 0, FailureKind::Denied, 1),
            (Job::LoginThatMayAsk, "dial tcp: Connection refused", 30, FailureKind::Denied, 1),
        ] {
            let program = Broken { job, says, takes: Duration::from_secs(seconds), runs: Cell::new(0) };
            assert_eq!((program.run().await, program.run().await), (kind, kind), "{says}");
            assert_eq!(program.runs.get(), runs, "{says}");
            sleep(FAILURE_STANDS).await;
            program.run().await;
            assert_eq!(program.runs.get(), runs + 1, "{says}");
        }
    }
}
