//! One module per command, each with its arguments beside its code.

mod allowlist;
mod check;
mod identity;
mod init;
mod kubeconfig;
mod on_demand;
mod operator;
pub(crate) mod provider;
mod proxy;
mod relay;
mod run;
mod schema;
mod shell;
mod status;
mod stop;
mod token;

use crate::child::guard;
use crate::error::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run one command with the route up
    ///
    /// Exits with the command's status, or 125 if kreach itself failed or the route was lost.
    Run(run::Args),
    /// Start your shell with the route up
    Shell(shell::Args),
    /// Keep a local proxy to a cluster in the foreground
    Proxy(proxy::Args),
    /// Test each hop, then TLS, then the login, with timings
    Check(check::Args),
    /// Print a credential for a cluster, as an ExecCredential
    Token(token::Args),
    /// Package the Lambda function that a `lambda` hop calls
    #[command(subcommand)]
    Relay(relay::Command),
    /// Print or merge a context that connects on demand, for plain kubectl, k9s and editors
    Kubeconfig(kubeconfig::Args),
    /// List the on-demand contexts and their tunnels
    Status(status::Args),
    /// End on-demand tunnels
    Stop(stop::Args),
    /// Write a kreach.yaml from your kubeconfig
    Init(init::Args),
    /// Print the JSON Schema of kreach.yaml, for editors
    Schema,
    #[command(name = "__on-demand", hide = true)]
    OnDemand(on_demand::PluginArgs),
    #[command(name = "__tunnel", hide = true)]
    Tunnel(on_demand::TunnelArgs),
    #[command(name = "__credential", hide = true)]
    Credential(token::PluginArgs),
    #[command(name = "__guard", hide = true)]
    Guard(guard::Args),
    /// Use kreach as a Terraform or OpenTofu provider, with no wrapper
    #[command(subcommand)]
    Provider(provider::Command),
    /// Check and change who may log in: IAM principals, in aws-auth or as EKS access entries
    #[command(subcommand)]
    Identity(identity::Command),
    /// Keep a cluster in line with its kreach objects, or print the manifests that install this
    Operator(operator::Args),
    /// Keep the list of who may connect to an API endpoint right
    #[command(subcommand)]
    Allowlist(allowlist::Command),
}

impl Command {
    pub(crate) async fn run(self) -> Result {
        match self {
            Self::Run(args) => args.run().await,
            Self::Shell(args) => args.run().await,
            Self::Proxy(args) => args.run().await,
            Self::Check(args) => args.run().await,
            Self::Token(args) => args.run().await,
            Self::Relay(command) => command.run(),
            Self::Kubeconfig(args) => args.run().await,
            Self::Status(args) => args.run().await,
            Self::Stop(args) => args.run().await,
            Self::Init(args) => args.run().await,
            Self::OnDemand(args) => args.run().await,
            Self::Tunnel(args) => args.run().await,
            Self::Schema => schema::run(),
            Self::Credential(args) => args.run().await,
            Self::Guard(args) => args.run().await,
            Self::Provider(command) => command.run().await,
            Self::Identity(command) => command.run().await,
            Self::Operator(args) => args.run().await,
            Self::Allowlist(command) => command.run().await,
        }
    }
}
