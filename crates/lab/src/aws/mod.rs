//! A stand-in for AWS: one HTTPS endpoint that verifies SigV4, applies injected faults, and hands each call to the
//! stand-in for its service, or to moto.

mod account;
mod balancers;
mod call;
mod ecs;
pub mod eks;
mod instance_connect;
pub mod lambda;
mod moto;
mod nat;
mod organization;
pub(crate) mod sigv4;
pub mod ssm;
mod strict;
mod sts;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

pub(crate) use account::Verdict;
pub use account::{ACCOUNT, Account, Keys, REGION};
use anyhow::Result;
pub use balancers::{Balancer, Balancers};
pub use call::Call;
pub use ecs::{Ecs, Task};
use futures_util::future::BoxFuture;
pub use instance_connect::InstanceConnect;
pub use moto::Moto;
pub use nat::{NatGateway, NatGateways};
pub use organization::{Member, Organization};
pub use strict::{Strict, element};

use crate::serve::{self, Request, Response, Server};
use crate::{Lab, Laptop, lock};

/// Answers the calls that it knows, and leaves the others with `None`.
pub trait Service: Send + Sync {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>>;
}

type Services = Arc<Mutex<Vec<Arc<dyn Service>>>>;

/// One account in one region. STS is always there; add other services with [`Cloud::serve`].
pub struct Cloud {
    pub account: Arc<Account>,
    /// The keys of `user/admin`.
    pub admin: Keys,
    services: Services,
    server: Server,
    ca_bundle: std::path::PathBuf,
}

impl Cloud {
    pub fn start(lab: &Lab) -> Result<Self> {
        let account = Arc::new(Account::default());
        let services: Services = Arc::new(Mutex::new(vec![Arc::new(sts::Sts) as _]));
        let for_account = account.clone();
        let for_services = services.clone();
        let server =
            Server::public(lab, move |request| dated_answer(request, for_account.clone(), for_services.clone()))?;
        let admin = account.issue_keys(&format!("arn:aws:iam::{ACCOUNT}:user/admin"), None);
        Ok(Self { account, admin, services, server, ca_bundle: lab.authority_file() })
    }

    /// Services are asked in the order they were added, so moto goes last.
    pub fn serve(&self, service: Arc<dyn Service>) {
        lock(&self.services).push(service);
    }

    pub fn url(&self) -> String {
        self.server.https_url()
    }

    /// The variables that point AWS clients here, as the holder of `keys`.
    pub fn env(&self, keys: &Keys) -> Vec<(&'static str, String)> {
        let mut env = vec![
            ("AWS_ENDPOINT_URL", self.url()),
            ("AWS_CA_BUNDLE", self.ca_bundle.display().to_string()),
            ("AWS_REGION", REGION.to_owned()),
            ("AWS_DEFAULT_REGION", REGION.to_owned()),
            ("AWS_ACCESS_KEY_ID", keys.id.clone()),
            ("AWS_SECRET_ACCESS_KEY", keys.secret.clone()),
        ];
        env.extend(keys.token.clone().map(|token| ("AWS_SESSION_TOKEN", token)));
        env
    }

    pub fn log_in(&self, laptop: &Laptop, keys: &Keys) {
        laptop.unset_env("AWS_SESSION_TOKEN");
        for (name, value) in self.env(keys) {
            laptop.set_env(name, value);
        }
    }
}

async fn dated_answer(request: Request, account: Arc<Account>, services: Services) -> Response {
    let mut response = answer(request, account.clone(), services).await;
    if let Ok(date) = account.now().strftime("%a, %d %b %Y %T GMT").to_string().parse() {
        response.headers_mut().insert(http::header::DATE, date);
    }
    response
}

async fn answer(request: Request, account: Arc<Account>, services: Services) -> Response {
    let mut call = match Call::authenticate(request, account) {
        Ok(call) => call,
        Err(refusal) => return *refusal,
    };
    // REST services name their own action; the others carry it in the request.
    if let Some(refusal) = call.action().and_then(|action| call.authorize(&action, "*")) {
        return refusal;
    }
    let services = lock(&services).clone();
    for service in services {
        if let Some(response) = service.answer(&mut call).await {
            let is_lost = call.loses_reply.load(Ordering::Relaxed);
            return if is_lost { call.error(500, "InternalFailure", "the lab lost the reply") } else { response };
        }
    }
    serve::reply(404, "text/plain", format!("no stand-in for {} {}", call.service, call.request.uri()))
}
