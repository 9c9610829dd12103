//! What a cluster's source and hops share: references, the user, and cloud credentials.

use std::collections::HashMap;
use std::sync::Arc;

use kreach_cloud::aws::{Aws, AwsSettings};
use kreach_net::proxy::EnvironmentProxy;
use kreach_net::{Dial, Failure};
use tokio::sync::Mutex;

use crate::Ui;
use crate::config::Value;
use crate::reference::Resolver;

/// The AWS keys of a cluster or a hop in kreach.yaml.
#[derive(Debug, Clone, Default)]
pub(crate) struct AwsChoice {
    pub region: Option<Value>,
    pub profile: Option<Value>,
    pub role_arn: Option<Value>,
}

pub(crate) struct Context {
    pub resolver: Resolver,
    pub ui: Arc<dyn Ui>,
    /// From this machine, honouring `HTTPS_PROXY`.
    pub internet: Arc<dyn Dial>,
    cluster_aws: AwsChoice,
    sessions: Mutex<HashMap<AwsSettings, Aws>>,
}

impl Context {
    pub(crate) fn new(resolver: Resolver, ui: Arc<dyn Ui>, cluster_aws: AwsChoice) -> Arc<Self> {
        let internet = Arc::new(EnvironmentProxy::from_env());
        Arc::new(Self { resolver, ui, internet, cluster_aws, sessions: Mutex::default() })
    }

    /// The caller that `own` describes. Its region and its credentials each default to the cluster's.
    pub(crate) async fn aws(&self, own: &AwsChoice) -> Result<Aws, Failure> {
        let login = if own.profile.is_some() || own.role_arn.is_some() { own } else { &self.cluster_aws };
        let (region, profile, role_arn) = tokio::try_join!(
            self.resolver.optional(own.region.as_ref().or(self.cluster_aws.region.as_ref())),
            self.resolver.optional(login.profile.as_ref().or(self.cluster_aws.profile.as_ref())),
            self.resolver.optional(login.role_arn.as_ref()),
        )?;
        let settings = AwsSettings { region, profile, role_arn };
        let mut sessions = self.sessions.lock().await;
        if let Some(aws) = sessions.get(&settings) {
            return Ok(aws.clone());
        }
        let aws = Aws::load(&settings, self.internet.clone()).await?;
        Ok(sessions.entry(settings).or_insert(aws).clone())
    }
}
