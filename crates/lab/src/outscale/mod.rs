//! A stand-in for Outscale's API: it verifies both of the signatures that Outscale's SDKs make, and injects faults.

mod resources;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
pub use resources::{Resources, Rule};
use serde_json::{Value, json};

use crate::aws::sigv4::{Claim, Dialect};
use crate::aws::{Account, Keys, Verdict};
use crate::serve::{self, Request, Response, Server, header};
use crate::{Authority, Lab, Tripwire, lock};

pub const REGION: &str = "eu-west-2";
const OSC4: Dialect = Dialect { name: "OSC4", date_header: "x-osc-date" };

/// HTTP status, Outscale's code, and its type.
type Refusal = (u16, u32, &'static str);

pub struct Outscale {
    pub keys: Keys,
    shared: Arc<Shared>,
    server: Server,
}

#[derive(Default)]
struct Shared {
    account: Account,
    tripwire: Tripwire,
    resources: Mutex<Resources>,
    refused_logins: AtomicUsize,
}

impl Outscale {
    pub fn start(lab: &Lab) -> Result<Self> {
        Self::requiring_certificate(lab, None)
    }

    /// For an account whose access rules ask for a client certificate from `authority`.
    pub fn requiring_certificate(lab: &Lab, authority: Option<&Authority>) -> Result<Self> {
        let tls = lab.authority().server(&[&lab.public_address().to_string()])?.server_config(authority)?;
        let shared = Arc::new(Shared::default());
        let for_server = shared.clone();
        let server = Server::http(lab, lab.public_address(), Some(tls), move |request| {
            std::future::ready(for_server.answer(request))
        })?;
        Ok(Self { keys: shared.account.issue_keys("root", None), shared, server })
    }

    /// Denies, throttles and counts calls, by names such as `ReadNatServices`.
    pub fn account(&self) -> &Account {
        &self.shared.account
    }

    pub fn tripwire(&self) -> &Tripwire {
        &self.shared.tripwire
    }

    pub fn resources(&self) -> MutexGuard<'_, Resources> {
        lock(&self.shared.resources)
    }

    pub fn refused_logins(&self) -> usize {
        self.shared.refused_logins.load(Ordering::Relaxed)
    }

    pub fn endpoint(&self) -> String {
        format!("{}/api/v1", self.server.https_url())
    }

    /// The variables that point Outscale's clients here.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("OSC_ENDPOINT_API", self.endpoint()),
            ("OSC_ACCESS_KEY", self.keys.id.clone()),
            ("OSC_SECRET_KEY", self.keys.secret.clone()),
        ]
    }
}

impl Shared {
    fn answer(&self, request: Request) -> Response {
        let (status, mut body) = match self.outcome(request) {
            Ok(body) => (200, body),
            Err((status, code, kind)) => {
                (status, json!({ "Errors": [{ "Code": code.to_string(), "Type": kind, "Details": "" }] }))
            }
        };
        body["ResponseContext"] = json!({ "RequestId": uuid::Uuid::new_v4().to_string() });
        serve::json(status, &body)
    }

    fn outcome(&self, mut request: Request) -> Result<Value, Refusal> {
        const INJECTED: Refusal = (400, 2000, "InjectedFailure");
        if self.verify(&mut request).is_none() {
            self.refused_logins.fetch_add(1, Ordering::Relaxed);
            return Err((401, 1, "AccessDenied"));
        }
        let action = request.uri().path().strip_prefix("/api/v1/").filter(|_| request.method() == "POST");
        let action = action.ok_or((404, 12_000, "InvalidAction"))?;
        match self.account.judge(action) {
            // Outscale's table of errors has two codes for a missing permission, and gives both the status 401.
            Verdict::Denied => return Err((401, if action.starts_with("Read") { 4 } else { 5 }, "AccessDenied")),
            Verdict::Throttled => return Err((503, 6, "RequestLimitExceeded")),
            Verdict::Allowed if self.tripwire.has_tripped() => return Err(INJECTED),
            Verdict::Allowed => {}
        }
        let input = serde_json::from_slice(request.body()).map_err(|_| (400, 3003, "InvalidParameter"))?;
        let output = lock(&self.resources).call(action, &input);
        if !action.starts_with("Read") {
            self.tripwire.count_write();
        }
        if self.tripwire.has_tripped() { Err(INJECTED) } else { output }
    }

    fn verify(&self, request: &mut Request) -> Option<Keys> {
        let claim = match Claim::of(request) {
            Some(claim) => Some(claim).filter(|claim| claim.service == "oapi")?,
            None => {
                // The Python SDK signs the host without its port, which the real endpoint does not have.
                let host = header(request, "host")?.split(':').next()?.parse().ok()?;
                request.headers_mut().insert(http::header::HOST, host);
                Claim::in_dialect(request, OSC4).filter(|claim| claim.service == "api")?
            }
        };
        claim.verify(request, &self.account).ok().filter(|_| claim.region == REGION)
    }
}
