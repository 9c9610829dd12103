//! `kreach operator`: runs the reconcilers in a cluster, or prints what installs them.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use kreach_access::allowlist::AllowlistReconciler;
use kreach_access::identity::{Backend, EksCluster, IdentityReconciler, owner_name};
use kreach_access::operator::{self, Election, Installation, Reconciler, Settings};
use kreach_cloud::aws::{Aws, AwsSettings};
use kreach_net::causes;
use kreach_net::proxy::EnvironmentProxy;
use kreach_os::signal::{Caught, Signal};

use super::allowlist::CallerArgs;
use kreach_console::error::{Error, Result};
use kreach_console::output;

const OWNER: &str = "operator";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(clap::Args)]
struct RunArgs {
    #[command(flatten)]
    duties: Duties,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    /// The same as --listen, in the form that coveo's aws-auth operator takes: `http://0.0.0.0:8080/healthz`
    #[arg(long, value_name = "URL", value_parser = liveness_url, conflicts_with = "listen")]
    liveness: Option<(SocketAddr, String)>,
    /// Work without electing a leader; only for a single replica
    #[arg(long)]
    standalone: bool,
    /// How long other replicas wait for a silent leader
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u64).range(2..=3600))]
    lease_duration: u64,
    /// Do not report the aws-auth entries of these usernames for having no IAMIdentityMapping
    #[arg(long, value_name = "NAME,…", env = "IGNORED_CM_IDENTITIES", value_delimiter = ',')]
    ignored_usernames: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the operator, as `kreach operator` alone does
    Run(Box<RunArgs>),
    /// Print the CRDs, RBAC and Deployment, for `kubectl apply`
    Manifests {
        #[command(flatten)]
        duties: Duties,
        /// The container image. The default is published nowhere: push the release's image to your registry, and name it here
        #[arg(long, default_value = concat!("kreach:", env!("CARGO_PKG_VERSION")), value_parser = clap::builder::NonEmptyStringValueParser::new())]
        image: String,
        /// Use the names of coveo's aws-auth operator, so that applying replaces it in place
        #[arg(long)]
        replace_coveo: bool,
        /// Add the rights that allowlists with a clusterAPI target need, which include reading Secrets
        #[arg(long)]
        cluster_api: bool,
        /// Give its rights on aws-auth, its history and the Lease in every namespace, so that kustomize can move it
        #[arg(long)]
        any_namespace: bool,
    },
}

/// What the operator looks after. `manifests` passes these on to the Deployment.
#[derive(clap::Args)]
struct Duties {
    /// The cluster's name in EKS. With it the operator sees access entries, and needs AWS credentials
    #[arg(long, value_name = "NAME")]
    eks: Option<String>,
    /// Where mappings go: aws-auth or access-entries [default: aws-auth, unless the cluster's mode is API]
    #[arg(long, requires = "eks")]
    backend: Option<Backend>,
    /// The name under which it records its entries; it removes no entry of another owner
    #[arg(long, value_name = "NAME", default_value = OWNER, value_parser = owner_name)]
    owner: String,
    /// Report in statuses and events what would change, and write nothing to aws-auth or to a cloud
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    caller: CallerArgs,
}

impl Duties {
    fn reconcilers(
        &self,
        eks: Option<EksCluster>,
        ignored_usernames: Vec<String>,
        cluster_api: bool,
    ) -> Vec<Box<dyn Reconciler>> {
        vec![
            Box::new(IdentityReconciler { owner: self.owner.clone(), eks, backend: self.backend, ignored_usernames }),
            Box::new(AllowlistReconciler { caller: self.caller.caller(), cluster_api }),
        ]
    }

    fn arguments(&self) -> Vec<String> {
        let arguments = [
            self.eks.as_ref().map(|name| format!("--eks={name}")),
            self.backend.map(|backend| format!("--backend={}", backend.name())),
            (self.owner != OWNER).then(|| format!("--owner={}", self.owner)),
            self.dry_run.then(|| "--dry-run".to_owned()),
            self.caller.argument(),
        ];
        arguments.into_iter().flatten().collect()
    }
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        match self.command {
            None => self.run.run().await,
            Some(Command::Run(args)) => args.run().await,
            Some(Command::Manifests { duties, image, replace_coveo, cluster_api, any_namespace }) => {
                let installation = Installation { image, arguments: duties.arguments(), replace_coveo };
                let manifests = if any_namespace { operator::movable_manifests } else { operator::manifests };
                output::yaml(&manifests(&installation, &duties.reconcilers(None, Vec::new(), cluster_api)))?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

impl RunArgs {
    async fn run(self) -> Result {
        output::start_service_logging();
        let mut signals = Caught::these([Signal::TERMINATE, Signal::INTERRUPT])?;
        let client = kreach_access::default_client().await.map_err(|error| {
            Error::usage(format!("cannot find a cluster: {}", causes(&error)))
                .with_hint("run in a pod, or set KUBECONFIG")
        })?;
        let eks = match self.duties.eks.clone() {
            Some(name) => Some(EksCluster {
                aws: Aws::load(&AwsSettings::default(), Arc::new(EnvironmentProxy::from_env())).await?,
                name,
            }),
            None => None,
        };
        let ignored_usernames = self.ignored_usernames.iter().map(|name| name.trim().to_owned()).collect();
        let (listen, liveness_path) = self.liveness.unwrap_or((self.listen, "/healthz".to_owned()));
        let election =
            (!self.standalone).then(|| Election { lease_duration: Duration::from_secs(self.lease_duration) });
        let stop = async {
            signals.next().await;
        };
        let reconcilers = self.duties.reconcilers(eks, ignored_usernames, false);
        let settings = Settings { listen, liveness_path, election };
        if self.duties.dry_run {
            operator::dry_run(client, settings, &reconcilers, stop).await?;
        } else {
            operator::run(client, settings, &reconcilers, stop).await?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn liveness_url(url: &str) -> std::result::Result<(SocketAddr, String), &'static str> {
    let parts = url.strip_prefix("http://").map(|rest| rest.split_at(rest.find('/').unwrap_or(rest.len())));
    let parsed = parts.and_then(|(address, path)| Some((address.parse().ok()?, path.to_owned())));
    parsed.ok_or("write it as http://0.0.0.0:8080/healthz")
}
