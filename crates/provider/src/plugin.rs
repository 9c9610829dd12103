//! The life of a plugin process, as HashiCorp's go-plugin expects it: announce a port, serve it, and end with Terraform.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use kreach_os::process;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::resource::Host;
use crate::service::Service;
use crate::{Observer, Protection, grpc, tls};

const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);

/// Whether Terraform started this process as a plugin. What other providers run inherits the cookie, but has arguments.
pub fn is_requested() -> bool {
    std::env::args_os().len() == 1 && std::env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_some_and(|cookie| cookie == COOKIE)
}

/// Returns when Terraform asks, or has gone, or `signalled` completes, with every tunnel closed.
pub async fn serve(protection: Protection, signalled: impl Future<Output = ()>) -> io::Result<()> {
    serve_with(protection, Arc::new(()), signalled).await
}

/// The same, telling `observer` what Terraform asks.
pub async fn serve_with(
    protection: Protection,
    observer: Arc<dyn Observer>,
    signalled: impl Future<Output = ()>,
) -> io::Result<()> {
    let host = Host { terraform: process::parent(), program: std::env::current_exe()?, protection, observer };
    let client = std::env::var("PLUGIN_CLIENT_CERT").map_err(|_| {
        io::Error::other("this provider hands out credentials, and only over TLS; unset TF_DISABLE_PLUGIN_TLS")
    })?;
    let (certificate, acceptor) = tls::acceptor(&client).map_err(io::Error::other)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let certificate = BASE64_STANDARD_NO_PAD.encode(certificate);
    writeln!(io::stdout(), "1|6|tcp|{address}|grpc|{certificate}")?;

    let terraform = host.terraform;
    let service = Arc::new(Service::new(host));
    let orphaned = async {
        while process::parent() == terraform {
            sleep(POLL).await;
        }
    };
    let mut connections = JoinSet::new();
    let signalled = tokio::select! {
        () = accept(listener, acceptor, &service, &mut connections) => false,
        () = service.dismissed() => false,
        () = orphaned => false,
        () = signalled => true,
    };
    if signalled && service.has_tunnels() {
        (protection.stop_client)(terraform, None);
    }
    service.close_all().await;
    Ok(())
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, service: &Arc<Service>, connections: &mut JoinSet<()>) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(POLL).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let _ = socket.set_nodelay(true);
        let handshake = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket));
        let service = service.clone();
        connections.spawn(async move {
            if let Ok(Ok(stream)) = handshake.await {
                grpc::serve(stream, move |call| service.clone().answer(call)).await;
            }
        });
    }
}
