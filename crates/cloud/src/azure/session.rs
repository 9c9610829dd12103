//! One caller in one cloud.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use kreach_net::http::{Connector, HttpClient};
use kreach_net::tls::Trust;
use kreach_net::{Dial, Failure};

use super::cloud::Cloud;
use super::login::Login;
use super::{Account, Token};

/// Cheap to clone; clones share tokens.
#[derive(Clone)]
pub struct Azure {
    pub(super) cloud: Arc<Cloud>,
    pub(super) login: Arc<Login>,
    pub(super) http: HttpClient,
}

impl Azure {
    /// Reads settings only: tokens are fetched when a call needs them.
    pub fn load(dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        let cloud = Cloud::from_env()?;
        let http = client(dial)?;
        let login = Arc::new(Login::from_env(&cloud.authority, http.clone()));
        Ok(Self { cloud: Arc::new(cloud), login, http })
    }

    /// The same caller, whose service calls go through `dial`.
    pub fn through(&self, dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        Ok(Self { http: client(dial)?, ..self.clone() })
    }

    /// A token for `audience`, which is an application's id or URL. It lasts for some minutes at least.
    pub fn token<'a>(&'a self, audience: &'a str, account: &'a Account) -> BoxFuture<'a, Result<Token, Failure>> {
        Box::pin(self.login.token(audience, account))
    }

    pub async fn has_login(&self) -> bool {
        self.login.exists(self.cloud.resource_manager_audience()).await
    }

    /// The subscription to use when none is given.
    pub async fn default_subscription(&self) -> Result<String, Failure> {
        match ["AZURE_SUBSCRIPTION_ID", "ARM_SUBSCRIPTION_ID"].into_iter().find_map(crate::variable) {
            Some(subscription) => Ok(subscription),
            None => self.login.subscription(self.cloud.resource_manager_audience()).await?.ok_or_else(|| {
                Failure::invalid("no Azure subscription is set")
                    .with_hint("give `subscription`, or set AZURE_SUBSCRIPTION_ID")
            }),
        }
    }
}

fn client(dial: Arc<dyn Dial>) -> Result<HttpClient, Failure> {
    Ok(HttpClient::new(Connector::new(dial, Trust::System.client_config()?)))
}
