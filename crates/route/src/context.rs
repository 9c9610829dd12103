//! What a route's hops share with each other and with its owner: references, the user, and cloud credentials.

use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, Weak};

use http::Extensions;
use kreach_cloud::aws::{Aws, AwsSettings};
use kreach_cloud::azure::{Azure, ResourceId};
use kreach_input::Ui;
use kreach_net::proxy::EnvironmentProxy;
use kreach_net::{Dial, Failure};
use kreach_os::lock;
use kreach_values::{Resolver, Value};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

/// The AWS keys of a cluster or a hop in kreach.yaml.
#[derive(Debug, Clone, Default)]
pub struct AwsChoice {
    pub region: Option<Value>,
    pub profile: Option<Value>,
    pub role_arn: Option<Value>,
}

/// The keys that name an Azure resource, in a cluster or a hop in kreach.yaml.
#[derive(Debug, Clone, Default)]
pub struct AzureChoice {
    pub name: Option<Value>,
    pub subscription: Option<Value>,
    pub resource_group: Option<Value>,
}

pub struct Context {
    pub resolver: Resolver,
    pub ui: Arc<dyn Ui>,
    /// From this machine, honouring `HTTPS_PROXY`.
    pub internet: Arc<dyn Dial>,
    /// Watches over the programs that hops have started.
    pub programs: TaskTracker,
    /// Counts what those programs have said to the user while they were connecting.
    pub program_messages: AtomicUsize,
    questions_held: watch::Sender<bool>,
    default_aws: AwsChoice,
    default_azure: AzureChoice,
    extensions: Mutex<Extensions>,
}

impl Context {
    pub fn new(root: &Path, ui: Arc<dyn Ui>, default_aws: AwsChoice, default_azure: AzureChoice) -> Arc<Self> {
        // Only what is written out can be a default for references: the rest are references themselves.
        let written = |value: &Option<Value>| Some(value.as_ref()?.literal()?.to_owned());
        let AwsChoice { region, profile, role_arn } = &default_aws;
        let aws = AwsSettings { region: written(region), profile: written(profile), role_arn: written(role_arn) };
        let resolver = Resolver::new(root, ui.clone(), aws);
        let internet = Arc::new(EnvironmentProxy::from_env());
        Arc::new(Self {
            resolver,
            ui,
            internet,
            programs: TaskTracker::new(),
            program_messages: AtomicUsize::new(0),
            extensions: Mutex::default(),
            questions_held: watch::Sender::new(false),
            default_aws,
            default_azure,
        })
    }

    /// Offers a value of the owner's to the hops that know its type. It replaces any other of that type.
    pub fn set_extension<T: Send + Sync + 'static>(&self, value: &Arc<T>) {
        // The value may hold this context in turn, so its owner alone keeps it alive.
        lock(&self.extensions).insert(Arc::downgrade(value));
    }

    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        lock(&self.extensions).get().and_then(Weak::upgrade)
    }

    /// Keeps hops off the terminal until `work` has succeeded. It may need the terminal itself, and if it fails, no
    /// prompt must be left open beside the error.
    pub async fn before_questions<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        self.questions_held.send_replace(true);
        let done = work.await?;
        self.questions_held.send_replace(false);
        Ok(done)
    }

    /// For when that work turns out to need the route itself.
    pub fn allow_questions(&self) {
        self.questions_held.send_if_modified(std::mem::take);
    }

    /// A hop waits for this before it asks anything, or starts a program that might.
    pub async fn turn_to_ask(&self) -> &dyn Ui {
        let _ = self.questions_held.subscribe().wait_for(|held| !held).await;
        &*self.ui
    }

    /// A hop's caller, which `own` describes. Its region and its credentials each default to the cluster's.
    pub async fn aws(&self, own: &AwsChoice) -> Result<Aws, Failure> {
        let aws = self.aws_caller(own).await?;
        if aws.may_ask_for_code() {
            // The cluster's exec plugin may be asking for the same code, and then leaves its session in the cache.
            self.turn_to_ask().await;
        }
        Ok(aws)
    }

    pub async fn default_aws(&self) -> Result<Aws, Failure> {
        self.aws_caller(&AwsChoice::default()).await
    }

    async fn aws_caller(&self, own: &AwsChoice) -> Result<Aws, Failure> {
        self.resolver.clouds().aws(self.aws_settings(own).await?).await
    }

    pub async fn aws_settings(&self, own: &AwsChoice) -> Result<AwsSettings, Failure> {
        let login = if own.profile.is_some() || own.role_arn.is_some() { own } else { &self.default_aws };
        let (region, profile, role_arn) = tokio::try_join!(
            self.resolver.optional(own.region.as_ref().or(self.default_aws.region.as_ref())),
            self.resolver.optional(login.profile.as_ref().or(self.default_aws.profile.as_ref())),
            self.resolver.optional(login.role_arn.as_ref()),
        )?;
        Ok(AwsSettings { region, profile, role_arn })
    }

    pub fn azure(&self) -> Result<Azure, Failure> {
        self.resolver.clouds().azure()
    }

    /// The resource of this `kind` that `own` names. Each key that it leaves out defaults to the cluster's.
    pub async fn azure_resource(&self, kind: &str, own: &AzureChoice) -> Result<ResourceId, Failure> {
        let (own, cluster) = tokio::try_join!(self.azure_keys(own), self.azure_keys(&self.default_azure))?;
        let [name, subscription, group] = std::array::from_fn(|key| own[key].clone().or(cluster[key].clone()));
        let name = name.unwrap_or_default();
        if name.starts_with('/') {
            let id = name.parse::<ResourceId>()?;
            return if id.is_a(kind) { Ok(id) } else { Err(Failure::invalid(format!("{id} is not one of {kind}"))) };
        }
        let group = group.ok_or_else(|| {
            Failure::invalid("an Azure resource has no `resource-group`")
                .with_hint("give one, or its whole id as `name`")
        })?;
        let subscription = match subscription {
            Some(subscription) => subscription,
            None => self.azure()?.default_subscription().await?,
        };
        ResourceId::new(&subscription, &group, kind, &name)
    }

    /// The name, subscription and resource group. A name that is a whole id gives the other two.
    async fn azure_keys(&self, choice: &AzureChoice) -> Result<[Option<String>; 3], Failure> {
        let (name, subscription, group) = tokio::try_join!(
            self.resolver.optional(choice.name.as_ref()),
            self.resolver.optional(choice.subscription.as_ref()),
            self.resolver.optional(choice.resource_group.as_ref()),
        )?;
        Ok(match name.as_ref().and_then(|name| name.parse::<ResourceId>().ok()) {
            Some(id) => [id.to_string(), id.subscription().to_owned(), id.group().to_owned()].map(Some),
            None => [name, subscription, group],
        })
    }
}
