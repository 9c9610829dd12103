//! `aks` clusters: the kubeconfig from Resource Manager, with Entra tokens fetched in process where it asks for kubelogin.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_cloud::azure::{Account, ResourceId, aks};
use kreach_input::Text;
use kreach_net::Failure;
use kreach_route::context::{AzureChoice, Context};
use kreach_values::spec::Problem;
use kreach_values::{Value, input_failure};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::kubeconfig::Selection;
use super::{ApiServer, Credential, Source, SourceSpec, Way};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct AksSpec {
    /// The cluster's name, or its whole resource id, which then gives the next two.
    name: Value,
    /// Without it: `AZURE_SUBSCRIPTION_ID`, `ARM_SUBSCRIPTION_ID` or the current one of `az`.
    subscription: Option<Value>,
    /// Needed unless `name` is a resource id.
    resource_group: Option<Value>,
    /// With `true`, use the cluster's local admin account.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    admin: bool,
}

impl SourceSpec for AksSpec {
    fn label(&self) -> String {
        super::label("aks", [&self.name])
    }

    fn check(&self) -> Result<(), Problem> {
        match self.name.literal() {
            Some(name) if name.starts_with('/') => self.name.check(str::parse::<ResourceId>),
            Some(_) if self.resource_group.is_none() => {
                Err(Problem::new("`aks` has no `resource-group`", "give one, or the cluster's whole id as `name`"))
            }
            _ => Ok(()),
        }
    }

    fn azure(&self) -> AzureChoice {
        let subscription = self.subscription.clone();
        let resource_group = self.resource_group.clone();
        AzureChoice { name: Some(self.name.clone()), subscription, resource_group }
    }

    fn build(&self, context: &Arc<Context>, _: Way) -> Box<dyn Source> {
        Box::new(Aks { admin: self.admin, context: context.clone(), latest: Mutex::default() })
    }
}

struct Aks {
    admin: bool,
    context: Arc<Context>,
    latest: Mutex<Option<Arc<Found>>>,
}

struct Found {
    id: ResourceId,
    kubeconfig: Selection,
}

impl Aks {
    async fn fetch(&self) -> Result<Arc<Found>, Failure> {
        let id = self.context.azure_resource(aks::KIND, &AzureChoice::default()).await?;
        let yaml = aks::kubeconfig(&self.context.azure()?, &id, self.admin).await?;
        let text = Text::from_bytes("the kubeconfig from AKS", yaml.expose_secret()).map_err(input_failure)?;
        Ok(Arc::new(Found { id, kubeconfig: Selection::current(&text.secret())? }))
    }
}

#[async_trait]
impl Source for Aks {
    async fn server(&self) -> Result<ApiServer, Failure> {
        let mut latest = self.latest.lock().await;
        Ok(latest.insert(self.fetch().await?).kubeconfig.server.clone())
    }

    async fn credential(&self) -> Result<Option<Credential>, Failure> {
        let found = match &mut *self.latest.lock().await {
            Some(found) => found.clone(),
            nothing => nothing.insert(self.fetch().await?).clone(),
        };
        let Found { id, kubeconfig } = &*found;
        let Some(arguments) = kubeconfig.plugin_arguments() else {
            return kubeconfig.credential(&*self.context.ui).await;
        };
        let mut after_flag = arguments.iter().skip_while(|argument| *argument != "--server-id").skip(1);
        let audience = after_flag.next().map_or(aks::SERVER_APPLICATION, String::as_str);
        let token = self.context.azure()?.token(audience, &Account::Subscription(id.subscription().to_owned())).await?;
        Ok(Credential::new(Some(token.secret), None, Some(token.expires.into())))
    }
}
