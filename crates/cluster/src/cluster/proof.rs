//! Proves that a cluster can be used: look-up, each hop, TLS, and login, with the time that each took.

use std::sync::atomic::Ordering;
use std::time::Duration;

use kreach_cloud::aws::sts;
use kreach_net::{Dial, Failure, FailureKind, tls};
use tokio::time::Instant;

use super::login::{Channel, Identity, Login};
use super::{ApiServer, Cluster, Credential};

#[derive(Debug, Clone)]
pub struct Step {
    pub name: String,
    /// What it added to the whole, since some steps overlap.
    pub took: Duration,
}

#[derive(Debug, Default)]
pub struct Proof {
    /// The steps that succeeded, in order.
    pub steps: Vec<Step>,
    /// Unknown without a credential, and on clusters before 1.28.
    pub identity: Option<Identity>,
    pub failure: Option<Failure>,
    /// The route works, and only the login failed.
    pub reached: bool,
}

impl Proof {
    fn passed(&mut self, name: impl Into<String>, since: &mut Instant, at: Instant) {
        self.steps.push(Step { name: name.into(), took: at.saturating_duration_since(*since) });
        *since = at.max(*since);
    }
}

impl Cluster {
    /// The step at which `proof` failed, if it did.
    pub fn failed_step<'a>(&self, proof: &'a Proof) -> Option<&'a str> {
        Some(match (&proof.failure.as_ref()?.step, proof.steps.len()) {
            (Some(step), _) => step,
            (None, 0) => "look up the cluster and your login",
            (None, 1) if self.route.hops().is_empty() => "direct connection",
            (None, _) => "TLS",
        })
    }

    /// Makes one attempt, and leaves the route up.
    pub async fn prove(&self) -> Proof {
        tls::warm_up::start();
        let mut proof = Proof::default();
        let prefetch = async {
            let values = self.entry.spec.via.iter().flat_map(|hop| hop.value.hop().values());
            self.context.resolver.prefetch(values.collect()).await;
            std::future::pending().await
        };
        proof.failure = tokio::select! {
            taken = self.take_steps(&mut proof) => taken.err(),
            never = prefetch => never,
        };
        self.login_proven.fetch_or(proof.failure.is_none(), Ordering::Relaxed);
        self.hops_connected.cancel();
        proof
    }

    /// Returns once [`Cluster::prove`] has nothing more to ask the user on the way, or has ended.
    pub async fn hops_connected(&self) {
        self.hops_connected.cancelled().await;
    }

    /// A hop's program may ask its own questions for as long as nothing has come through it.
    fn note_if_hops_connected(&self) {
        if self.route.hops().iter().all(|hop| hop.is_connected() && !hop.runs_a_program()) {
            self.hops_connected.cancel();
        }
    }

    async fn take_steps(&self, proof: &mut Proof) -> Result<(), Failure> {
        let mut since = Instant::now();
        let look_up = async {
            let (server, credential) = tokio::try_join!(self.server(), self.credential())?;
            proof.passed(format!("look up {}", server.url), &mut since, Instant::now());
            Ok((server, credential))
        };
        // A cluster that is allowed to be missing must cause no login, and no question, while it is.
        let ((server, credential), connected) = if self.is_lazy() {
            (look_up.await?, Ok(()))
        } else {
            let connect = async { Ok(self.route.connect_ahead().await) };
            tokio::try_join!(biased; self.context.before_questions(look_up), connect)?
        };

        let expected = self.local_front().map(|front| front.pool.expect_connection());
        let _proving = self.proving.try_write();
        let dialled = async {
            connected?;
            self.note_if_hops_connected();
            self.dial(&server.target).await
        }
        .await;
        for hop in self.route.hops() {
            hop.first_opened().into_iter().for_each(|at| proof.passed(hop.step(), &mut since, at));
        }
        if self.route.hops().is_empty() && dialled.is_ok() {
            proof.passed("direct connection", &mut since, Instant::now());
        }
        let dialled = dialled.map_err(|failure| match failure.kind {
            FailureKind::Unreachable if self.route.hops().is_empty() && server.proxy.is_none() => {
                failure.with_hint("this cluster has no route; if it is private, give it one with `via` or --via")
            }
            _ => failure,
        });

        let config = server.tls(credential.as_ref())?.into();
        let stream = dialled?;
        self.note_if_hops_connected();
        self.ahead.wanted.notify_one();
        let channel = match self.local_front() {
            Some(front) => front.adopt(&server, credential.as_ref(), stream).await.map(Channel::Warm),
            None => tls::connect(config, server.certificate_name(), stream).await.map(Channel::of),
        };
        let channel = channel.map_err(|failure| self.blame(failure))?;
        drop(expected);
        proof.passed(format!("TLS with {}", server.certificate_name()), &mut since, Instant::now());
        proof.reached = true;

        if let Some(credential) = credential {
            let identity = self.identify(channel, &server, &credential).await;
            proof.identity = identity.map_err(|failure| failure.in_step("login"))?;
            proof.passed("login", &mut since, Instant::now());
        }
        Ok(())
    }

    async fn identify(
        &self,
        channel: Channel,
        server: &ApiServer,
        credential: &Credential,
    ) -> Result<Option<Identity>, Failure> {
        let progress = self.context.ui.progress("logging in");
        let mut login = self.log_in_over(channel, server, credential).await?;
        // The plugin may need the terminal.
        drop(progress);
        if let Login::Refused = login
            && let Some(renewed) = self.renew_refused(credential).await?
        {
            login = self.log_in(server, &renewed).await?;
        }
        match login {
            Login::Accepted(identity) => Ok(identity),
            Login::Refused => {
                let hint = match self.aws_caller().await {
                    Some(arn) => format!("you are {arn}; ask for an access entry or a line in aws-auth for that"),
                    None => "renew it; on EKS, the caller needs an access entry or a line in aws-auth".to_owned(),
                };
                Err(Failure::denied("the API server does not accept the credential (401)").with_hint(hint))
            }
        }
    }

    async fn aws_caller(&self) -> Option<String> {
        let (aws, _) = self.eks().await.ok()??;
        Some(sts::caller_identity(&aws).await.ok()?.arn)
    }

    /// Whether the API server answers at all. Its certificate is for the client to judge.
    pub(super) async fn probe(&self, server: &ApiServer) -> Result<(), Failure> {
        let stream = self.dial(&server.target).await?;
        let config = tls::Trust::Anyone.client_config()?.into();
        let secured = tls::connect(config, server.certificate_name(), stream).await;
        // A hop that rejects a stream only after opening it may have an old address, which its next link will not.
        secured.map(drop).map_err(|failure| self.blame(failure.on_the_way()))
    }

    /// Some hops cannot confirm a stream, so a failure to reach the target shows only as a broken one.
    pub fn blame(&self, failure: Failure) -> Failure {
        match self.route.hops().last() {
            Some(last) if failure.kind != FailureKind::Denied => {
                let hint = failure.hint.clone().or_else(|| last.silent_target_hint().map(str::to_owned));
                Failure { hint, ..failure }.in_step(last.step())
            }
            _ => failure,
        }
    }
}
