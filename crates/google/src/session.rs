//! One caller, with its endpoints.

use std::sync::Arc;

use kreach_cloud::variable;
use kreach_net::http::{Connector, HttpClient};
use kreach_net::proxy::{Proxy, ProxyUrl};
use kreach_net::tls::Trust;
use kreach_net::{Dial, Direct, Failure};

use crate::login::{Login, Token};
use crate::properties;

/// Cheap to clone; clones share tokens and connections.
#[derive(Clone)]
pub struct Google {
    pub(crate) login: Arc<Login>,
    pub(crate) http: HttpClient,
    trust: Trust,
}

impl Google {
    /// Reads settings only: a token is fetched when a call needs one. gcloud's own proxy takes the place of `dial`.
    pub fn load(dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        let proxy = properties::proxy()?.map(|url| ProxyUrl::parse(&url)).transpose()?;
        let dial = proxy.map_or(dial, |url| Arc::new(Proxy::new(url, Arc::new(Direct))));
        let bundle = properties::get("core", "custom_ca_certs_file")?;
        let trust = bundle.map_or(Ok(Trust::System), |path| Trust::from_file(path.as_ref()))?;
        let http = HttpClient::new(Connector::new(dial.clone(), trust.client_config()?));
        Ok(Self { login: Arc::new(Login::find(http.clone(), dial)?), http, trust })
    }

    /// The same caller, whose service calls go through `dial`.
    pub fn through(&self, dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        Ok(Self { http: HttpClient::new(Connector::new(dial, self.trust.client_config()?)), ..self.clone() })
    }

    pub fn has_login(&self) -> bool {
        self.login.exists()
    }

    /// It lasts for some minutes at least.
    pub async fn token(&self) -> Result<Token, Failure> {
        self.login.token().await
    }

    /// A service has refused the last token, so the next is fetched anew.
    pub async fn forget_token(&self) {
        self.login.forget(None).await;
    }

    /// Connects to a service while the first login is under way.
    pub(crate) fn open_ahead(&self, url: &str) {
        if self.login.is_starting() {
            self.http.connector().open_ahead(url);
        }
    }

    /// The project to use when none is given.
    pub fn default_project(&self) -> Result<String, Failure> {
        let of_others = || ["GOOGLE_CLOUD_PROJECT", "GOOGLE_PROJECT"].into_iter().find_map(variable);
        let project = variable("CLOUDSDK_CORE_PROJECT").or_else(of_others).or(properties::get("core", "project")?);
        project.ok_or_else(|| {
            Failure::invalid("no Google Cloud project is set").with_hint("give `project`, or set GOOGLE_CLOUD_PROJECT")
        })
    }
}
