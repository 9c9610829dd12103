//! The cloud logins that references use, made when first needed and shared, so that each costs one login.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use kreach_cloud::aws::{Aws, AwsSettings, MfaPrompt};
use kreach_cloud::azure::Azure;
use kreach_google::Google;
use kreach_input::Ui;
use kreach_net::http::{Connector, HttpClient};
use kreach_net::tls::Trust;
use kreach_net::{Dial, Failure};
use tokio::sync::Mutex;

/// Asks `ui` for the codes of AWS profiles that want one.
pub fn mfa_prompt(ui: Arc<dyn Ui>) -> MfaPrompt {
    Arc::new(move |prompt| {
        let ui = ui.clone();
        Box::pin(async move { ui.passphrase(&prompt).await })
    })
}

pub struct Clouds {
    dial: Arc<dyn Dial>,
    prompt: MfaPrompt,
    aws: Mutex<HashMap<AwsSettings, Aws>>,
    azure: OnceLock<Result<Azure, Failure>>,
    google: OnceLock<Google>,
}

impl Clouds {
    pub fn new(dial: Arc<dyn Dial>, ui: Arc<dyn Ui>) -> Self {
        Self { dial, prompt: mfa_prompt(ui), aws: Mutex::default(), azure: OnceLock::new(), google: OnceLock::new() }
    }

    pub fn aws(&self, settings: AwsSettings) -> BoxFuture<'_, Result<Aws, Failure>> {
        Box::pin(async move {
            let mut loaded = self.aws.lock().await;
            if let Some(aws) = loaded.get(&settings) {
                return Ok(aws.clone());
            }
            let aws = Aws::load_with_prompt(&settings, self.dial.clone(), Some(self.prompt.clone())).await?;
            Ok(loaded.entry(settings).or_insert(aws).clone())
        })
    }

    pub fn azure(&self) -> Result<Azure, Failure> {
        self.azure.get_or_init(|| Azure::load(self.dial.clone())).clone()
    }

    pub fn google(&self) -> Result<Google, Failure> {
        let google = self.google.get().cloned().map_or_else(|| Google::load(self.dial.clone()), Ok)?;
        Ok(self.google.get_or_init(|| google).clone())
    }

    pub fn http(&self) -> Result<HttpClient, Failure> {
        Ok(HttpClient::new(Connector::new(self.dial.clone(), Trust::System.client_config()?)))
    }
}
