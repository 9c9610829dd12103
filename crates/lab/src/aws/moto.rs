//! moto, behind the stand-in's signature check, for the services that it models well.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::{Call, Service};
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
