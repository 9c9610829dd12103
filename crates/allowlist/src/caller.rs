//! The address that this machine's connections seem to come from.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use kreach_net::http::{Connector, HttpClient};
use kreach_net::tls::Trust;
use kreach_net::{Dial, Failure};

pub const DEFAULT_ADDRESS_SERVICE: &str = "https://checkip.amazonaws.com";
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone)]
pub enum Caller {
    At(IpAddr),
    /// The URL of a service that answers with the bare address of whoever asks.
    Ask(String),
}

impl Caller {
    pub async fn address(&self, dial: Arc<dyn Dial>) -> Result<IpAddr, Failure> {
        let url = match self {
            Self::At(address) => return Ok(address.to_canonical()),
            Self::Ask(url) => url,
        };
        let request = Request::get(url).header(http::header::ACCEPT, "text/plain").body(Bytes::new()).ok();
        let request = request.filter(|request| matches!(request.uri().scheme_str(), Some("http" | "https")));
        let request = request.ok_or_else(|| Failure::invalid("the address service is not an http or https URL"))?;
        let host = request.uri().host().unwrap_or_default().to_owned();
        let http = HttpClient::new(Connector::new(dial, Trust::System.client_config()?));
        let unhelpful = |what: &str| Failure::unreachable(format!("the address service {host} {what}"));
        let reply = tokio::time::timeout(PATIENCE, http.fetch(request)).await.map_err(|_| unhelpful("is silent"))??;
        if !reply.status().is_success() {
            return Err(unhelpful(&format!("answered {}", reply.status())));
        }
        let address = String::from_utf8_lossy(reply.body()).trim().parse::<IpAddr>();
        Ok(address.map_err(|_| unhelpful("did not answer with a bare address"))?.to_canonical())
    }
}
