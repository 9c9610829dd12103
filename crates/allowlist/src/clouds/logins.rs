//! Opens each cloud account, and the management cluster, when it is first needed, and keeps it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use kreach_cloud::aws::{Aws, AwsSettings, MfaPrompt};
use kreach_cloud::azure::Azure;
use kreach_cloud::outscale::{Outscale, Profile};
use kreach_google::Google;
use kreach_net::proxy::EnvironmentProxy;
use kreach_net::{Dial, Failure, causes};
use kube::Client;
use tokio::sync::OnceCell;

use super::Cloud;

#[derive(Debug, Clone)]
pub(crate) enum Login {
    Aws(AwsSettings),
    Outscale { region: Option<String>, profile: Option<String> },
}

pub struct Clouds {
    dial: Arc<dyn Dial>,
    kubernetes: OnceCell<Client>,
    mfa_prompt: Option<MfaPrompt>,
    aws: RefCell<HashMap<AwsSettings, Aws>>,
    azure: OnceCell<Azure>,
    google: OnceCell<Google>,
    /// Kept across runs: a client remembers that its keys were refused, and retrying them would lock the account.
    outscale: RefCell<Vec<Outscale>>,
}

impl Clouds {
    /// Without a client, Cluster API objects are read through the current context.
    pub fn new(kubernetes: Option<Client>) -> Self {
        let dial = Arc::new(EnvironmentProxy::from_env());
        let kubernetes = OnceCell::new_with(kubernetes);
        Self {
            dial,
            kubernetes,
            mfa_prompt: None,
            aws: RefCell::default(),
            azure: OnceCell::new(),
            google: OnceCell::new(),
            outscale: RefCell::default(),
        }
    }

    #[must_use]
    pub fn with_mfa_prompt(self, prompt: MfaPrompt) -> Self {
        Self { mfa_prompt: Some(prompt), ..self }
    }

    pub(crate) fn dial(&self) -> Arc<dyn Dial> {
        self.dial.clone()
    }

    pub(crate) async fn open(&self, login: &Login) -> Result<Rc<dyn Cloud>, Failure> {
        match login {
            Login::Aws(settings) => Ok(Rc::new(self.aws(settings).await?)),
            Login::Outscale { region, profile } => {
                let mut profile = Profile::load(profile.as_deref())?;
                profile.region = region.clone().or(profile.region);
                Ok(Rc::new(self.outscale(&profile)?))
            }
        }
    }

    pub(crate) async fn aws(&self, settings: &AwsSettings) -> Result<Aws, Failure> {
        if let Some(known) = self.aws.borrow().get(settings) {
            return Ok(known.clone());
        }
        let aws = Aws::load_with_prompt(settings, self.dial(), self.mfa_prompt.clone()).await?;
        self.aws.borrow_mut().insert(settings.clone(), aws.clone());
        Ok(aws)
    }

    pub(crate) async fn azure(&self) -> Result<Azure, Failure> {
        self.azure.get_or_try_init(async || Azure::load(self.dial())).await.cloned()
    }

    pub(crate) async fn google(&self) -> Result<Google, Failure> {
        self.google.get_or_try_init(async || Google::load(self.dial())).await.cloned()
    }

    pub(crate) fn outscale(&self, profile: &Profile) -> Result<Outscale, Failure> {
        let fresh = Outscale::new(profile, self.dial())?;
        let mut known = self.outscale.borrow_mut();
        if let Some(same) = known.iter().find(|client| client.is_same_login(&fresh)) {
            return Ok(same.clone());
        }
        known.push(fresh.clone());
        Ok(fresh)
    }

    pub(crate) async fn kubernetes(&self) -> Result<Client, Failure> {
        let client = self.kubernetes.get_or_try_init(kreach_k8s::default_client).await.map_err(|error| {
            Failure::invalid(format!("cannot reach the management cluster: {}", causes(&error)))
                .with_hint("a clusterAPI target is read through the current context of KUBECONFIG")
        });
        client.cloned()
    }
}
