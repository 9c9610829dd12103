//! moto, behind the stand-in's signature check, for the services that it models well.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use serde_json::Value;

use super::{Call, REGION, Service};
use crate::serve::{self, Response};
use crate::{Lab, Process, free_port};

pub struct Moto {
    pub address: SocketAddr,
    _process: Process,
}

impl Moto {
    /// Takes several seconds, so let one test make several checks.
    pub fn start(lab: &Lab) -> Result<Arc<Self>> {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut process = lab
            .program("moto_server")?
            .args(["--host", "127.0.0.1", "--port", &address.port().to_string()])
            .env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true")
            .start()?;
        process.wait_until("moto listens", |_| TcpStream::connect(address).ok())?;
        Ok(Arc::new(Self { address, _process: process }))
    }

    /// Makes a query-protocol call behind kreach's back, faster than the CLI can, and returns the XML. `parameters` are
    /// `Name=value` pairs between spaces, with `+` for a space in a value.
    pub fn query(&self, lab: &Lab, service: &str, parameters: &str) -> Result<String> {
        lab.runtime().block_on(self.ask(service, parameters))
    }

    pub(super) async fn ask(&self, service: &str, parameters: &str) -> Result<String> {
        let pairs = parameters.split_whitespace().filter_map(|pair| pair.split_once('='));
        let pairs = pairs.map(|(name, value)| (name, value.replace('+', " ")));
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let request = http::Request::post("/").header("content-type", "application/x-www-form-urlencoded");
        self.send(service, request, form).await
    }

    pub(super) async fn ask_logs(&self, action: &str, input: Value) -> Result<Value> {
        let request = http::Request::post("/")
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", format!("Logs_20140328.{action}"));
        Ok(serde_json::from_str(&self.send("logs", request, input.to_string()).await?)?)
    }

    async fn send(&self, service: &str, request: http::request::Builder, input: String) -> Result<String> {
        // moto takes the service and the region from here, and checks nothing.
        let scope = format!("AWS4-HMAC-SHA256 Credential=lab/20200101/{REGION}/{service}/aws4_request, Signature=0");
        let request = request.header("host", self.address.to_string()).header("authorization", scope);
        let (head, body) = serve::forward(request.body(input.clone().into())?, self.address).await?.into_parts();
        let reply = String::from_utf8(body.collect().await?.to_bytes().into())?;
        ensure!(head.status.is_success(), "moto refused {input}: {reply}");
        Ok(reply)
    }
}

impl Service for Moto {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            let mut request = call.request.clone();
            request.headers_mut().remove(http::header::EXPECT);
            let forwarded = serve::forward(request, self.address).await;
            Some(forwarded.unwrap_or_else(|error| call.error(500, "InternalFailure", &format!("moto: {error}"))))
        })
    }
}
