//! Stand-ins for Google Cloud: logins, projects, GKE, Compute Engine, OS Login, IAP and Secret Manager.
//!
//! They answer under their real host names, behind a proxy that gcloud's own settings point at. So kreach and gcloud
//! both use the URLs that they would use for real.

mod call;
mod compute;
mod gke;
mod iap;
mod oauth;
mod projects;
mod secrets;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use call::{Call, error};
pub use compute::{Compute, INSTANCE, ZONE};
pub use gke::Gke;
pub use iap::Iap;
pub use oauth::{OAuth, ROBOT, USER};
pub use projects::Projects;
pub use secrets::Secrets;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::serve::{Request, Response, Server, handler, header, serve_http};
use crate::{Lab, Laptop};

pub const PROJECT: &str = "acme";
pub const REGION: &str = "europe-west1";
const TUNNEL_HOST: &str = "tunnel.cloudproxy.app";

pub struct Google {
    pub services: Arc<Services>,
    authority_file: PathBuf,
    folder: PathBuf,
    proxy: Server,
}

#[derive(Default)]
pub struct Services {
    pub oauth: OAuth,
    pub projects: Projects,
    pub gke: Gke,
    pub compute: Compute,
    pub iap: Iap,
    pub secrets: Secrets,
}

impl std::ops::Deref for Google {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl Google {
    pub fn start(lab: &Lab) -> Result<Self> {
        let services = Arc::<Services>::default();
        services.projects.add(PROJECT);
        let tls = TlsAcceptor::from(lab.authority().server(&["*.googleapis.com", TUNNEL_HOST])?.server_config(None)?);
        let served = services.clone();
        let proxy = Server::tcp(lab, lab.public_address(), move |client| serve(client, tls.clone(), served.clone()))?;
        Ok(Self { services, authority_file: lab.authority_file(), folder: lab.new_folder("google")?, proxy })
    }

    /// Points a laptop at these services, with no credentials.
    pub fn introduce(&self, laptop: &Laptop) {
        laptop.set_env("CLOUDSDK_PROXY_TYPE", "http");
        laptop.set_env("CLOUDSDK_PROXY_ADDRESS", self.proxy.address.ip().to_string());
        laptop.set_env("CLOUDSDK_PROXY_PORT", self.proxy.address.port().to_string());
        laptop.set_env("CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", &self.authority_file);
        laptop.set_env("CLOUDSDK_CORE_CHECK_GCE_METADATA", "false");
        laptop.set_env("CLOUDSDK_CORE_DISABLE_PROMPTS", "true");
        laptop.set_env("CLOUDSDK_CORE_DISABLE_USAGE_REPORTING", "true");
        laptop.set_env("CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK", "true");
    }

    /// Logs a laptop in as [`USER`], with application defaults that are kept off the laptop.
    pub fn log_in(&self, laptop: &Laptop) -> Result<()> {
        self.introduce(laptop);
        let file = self.folder.join("user.json");
        fs_err::write(&file, self.oauth.user_credentials().to_string())?;
        laptop.set_env("GOOGLE_APPLICATION_CREDENTIALS", file);
        Ok(())
    }

    /// Installs the real gcloud, and logs it in as [`ROBOT`].
    pub fn log_in_with_gcloud(&self, laptop: &Laptop) -> Result<()> {
        self.introduce(laptop);
        laptop.install("gcloud")?;
        laptop.set_env("CLOUDSDK_CORE_PROJECT", PROJECT);
        let file = self.folder.join("robot.json");
        fs_err::write(&file, self.oauth.new_robot_key()?.to_string())?;
        laptop.program("gcloud auth activate-service-account --key-file").arg(file).ok().map(drop)
    }
}

async fn serve(client: TcpStream, tls: TlsAcceptor, services: Arc<Services>) -> Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()).context("not a CONNECT")?;
    let own = client.get_ref().local_addr()?.ip();
    let neighbour = target.parse::<SocketAddr>().ok().filter(|address| address.ip() == own);
    let is_google = target.ends_with(".googleapis.com:443") || target.strip_suffix(":443") == Some(TUNNEL_HOST);
    ensure!(is_google || neighbour.is_some(), "only Google and the lab are served");
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    if let Some(address) = neighbour {
        return Ok(tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(address).await?)
            .await
            .map(drop)?);
    }
    let answer = move |request| std::future::ready(services.answer(request));
    serve_http(tls.accept(client).await?, handler(answer)).await
}

impl Services {
    fn answer(self: &Arc<Self>, request: Request) -> Response {
        let host = header(&request, "host").unwrap_or_default().trim_end_matches(":443").to_owned();
        let api = host.trim_end_matches(".googleapis.com");
        let caller = self.oauth.caller(&request);
        if host == TUNNEL_HOST {
            return iap::answer(self, request, caller);
        } else if let "oauth2" | "sts" = api {
            return self.oauth.grant(&request);
        }
        let Some(caller) = caller else {
            return error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.");
        };
        let call = Call::new(&request, caller);
        let answer = match api {
            "iamcredentials" => self.oauth.impersonate(&call),
            "cloudresourcemanager" => self.projects.answer(&call),
            "container" => self.gke.answer(&call, &self.projects),
            "compute" => self.compute.answer(&call),
            "oslogin" => self.compute.os_login(&call),
            "secretmanager" => self.secrets.answer(&call),
            _ => None,
        };
        answer.unwrap_or_else(|| error(404, "NOT_FOUND", &format!("{} was not found.", request.uri().path())))
    }
}

fn random() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
