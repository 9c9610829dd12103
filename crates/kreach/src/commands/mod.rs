//! One module per command, each with its arguments beside its code.

#[cfg(feature = "full")]
mod allowlist;
#[cfg(feature = "full")]
mod audit;
mod check;
pub(crate) mod completions;
mod each;
#[cfg(feature = "full")]
mod identity;
mod init;
mod kubeconfig;
mod list;
mod manual;
mod on_demand;
#[cfg(feature = "full")]
mod operator;
pub(crate) mod provider;
mod proxy;
mod relay;
mod run;
mod schema;
mod shell;
mod ssh;
mod status;
mod stop;
mod token;
#[cfg(feature = "full")]
mod validate;
#[cfg(feature = "full")]
mod way_in;

use kreach_console::error::Result;
use kreach_supervisor::child::guard;

/// In the order of `kreach --help`: getting there, staying there, who may, and setting up.
#[derive(clap::Subcommand)]
pub(crate) enum Public {
    /// Run one command, such as kubectl, helm or terraform, with access to a cluster
    ///
    /// kreach tests the route and the login, starts the command with a temporary KUBECONFIG, and closes the route when
    /// it ends. Your own kubeconfig is not changed.
    ///
    /// Exits with the command's status, or 125 if kreach itself failed or the route was lost.
    Run(run::Args),
    /// Start your shell with access to a cluster, until you exit it
    Shell(shell::Args),
    /// Run a command once for each of several clusters, in parallel
    ///
    /// Each line of output starts with its cluster's name, and a summary follows. The commands get no input.
    ///
    /// Exits with the highest status of any command. That is 0 only if all of them succeeded.
    Each(each::Args),
    /// Open a shell, or run a command, on the SSH host of a cluster's route
    ///
    /// It logs in as the route does, so a key that is never on disk works too. Exits with the command's status, or 125
    /// if kreach itself failed or the connection was lost.
    Ssh(ssh::Args),
    /// List the clusters of kreach.yaml, with the source, route and on-demand tunnel of each
    List(list::Args),
    /// Test each hop, then TLS, then the login, and say who you are
    Check(check::Args),
    /// Make a way in to a private EKS cluster, test it, and write it to kreach.yaml
    ///
    /// It first offers any way in that exists. Otherwise it shows a plan and its cost, and asks. It keeps no state, so
    /// running it again finishes an interrupted run, upgrades the relay, or changes nothing.
    #[cfg(feature = "full")]
    Up(Box<way_in::up::Args>),
    /// Remove what `kreach up` made for a cluster, and nothing else
    #[cfg(feature = "full")]
    Down(way_in::down::Args),
    /// Write kreach.yaml, or add to it, from your kubeconfig or a cloud account
    Init(init::Args),
    /// Print, merge or remove a context that connects on demand, for plain kubectl, k9s and editors
    Kubeconfig(kubeconfig::Args),
    /// Show the state of every on-demand context and background proxy
    Status(status::Args),
    /// End on-demand tunnels and background proxies; the next use of a context starts its tunnel again
    Stop(stop::Args),
    /// Run a local proxy to a cluster, for programs that kreach does not start
    ///
    /// Prints the KUBECONFIG, KREACH_PROXY and KREACH_SOCKS_PROXY to export. It runs until Ctrl-C, or with --background
    /// until `kreach stop`.
    Proxy(proxy::Args),
    /// Print a cluster's credential, as the ExecCredential that kubectl expects of a plugin
    Token(token::Args),
    /// List every EKS, AKS and GKE cluster that your logins can see, and say who can connect to each
    ///
    /// It needs no file, and only reads. A region, subscription or project that it cannot read whole is
    /// reported as unknown, and never as clean.
    ///
    /// Exits 3 if there is a finding. Otherwise it exits 1 if anything is unknown or nothing was read.
    #[cfg(feature = "full")]
    Audit(audit::Args),
    /// Check and change who may log in: IAM principals, in aws-auth or as EKS access entries
    #[command(subcommand)]
    #[cfg(feature = "full")]
    Identity(identity::Command),
    /// Check and change who may connect: the address ranges that an API endpoint admits
    #[command(subcommand)]
    #[cfg(feature = "full")]
    Allowlist(Box<allowlist::Command>),
    /// Check kreach.yaml, mappings and allowlists, with no network and no credentials
    ///
    /// Reports every fault that it finds, and runs no program. Exits 3 if there is an error, and 0 if there are only
    /// warnings.
    #[cfg(feature = "full")]
    Validate(validate::Args),
    /// Keep applying a cluster's IAMIdentityMapping and APIAllowlist objects
    ///
    /// This is what the operator's pods run; `kreach operator manifests` prints what installs them. Outside a pod it
    /// starts work at once on the current context of your kubeconfig.
    #[cfg(feature = "full")]
    Operator(operator::Args),
    /// Package the Lambda function that a `lambda` hop calls
    #[command(subcommand)]
    Relay(relay::Command),
    /// Install kreach as a Terraform or OpenTofu provider, for runs that `kreach run` cannot wrap
    #[command(subcommand)]
    Provider(provider::Command),
    /// Print the JSON Schema of kreach.yaml, for editors
    Schema,
    /// Print a script that completes kreach's commands, options and cluster names in your shell
    Completions(completions::Args),
    /// Write kreach's man pages into a folder
    Man(manual::ManArgs),
}

/// Adds the commands that no user types. They are kept apart because completion scripts list even hidden commands.
#[derive(clap::Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Public(Box<Public>),
    #[command(name = "__on-demand", hide = true)]
    OnDemand(on_demand::PluginArgs),
    #[command(name = "__tunnel", hide = true)]
    Tunnel(on_demand::TunnelArgs),
    #[command(name = "__credential", hide = true)]
    Credential(token::PluginArgs),
    #[command(name = "__guard", hide = true)]
    Guard(guard::Args),
    #[command(name = "__reference", hide = true, subcommand)]
    Reference(manual::Reference),
}

impl Public {
    async fn run(self, definition: fn() -> clap::Command) -> Result {
        match self {
            Self::Run(args) => args.run().await,
            Self::Shell(args) => args.run().await,
            Self::Each(args) => args.run().await,
            Self::Ssh(args) => args.run().await,
            Self::List(args) => args.run().await,
            Self::Check(args) => args.run().await,
            #[cfg(feature = "full")]
            Self::Up(args) => args.run().await,
            #[cfg(feature = "full")]
            Self::Down(args) => args.run().await,
            Self::Init(args) => args.run().await,
            Self::Kubeconfig(args) => args.run().await,
            Self::Status(args) => args.run().await,
            Self::Stop(args) => args.run().await,
            Self::Proxy(args) => args.run().await,
            Self::Token(args) => args.run().await,
            #[cfg(feature = "full")]
            Self::Audit(args) => args.run().await,
            #[cfg(feature = "full")]
            Self::Identity(command) => command.run().await,
            #[cfg(feature = "full")]
            Self::Allowlist(command) => command.run().await,
            #[cfg(feature = "full")]
            Self::Validate(args) => args.run(),
            #[cfg(feature = "full")]
            Self::Operator(args) => args.run().await,
            Self::Relay(command) => command.run(),
            Self::Provider(command) => command.run().await,
            Self::Schema => schema::run(),
            Self::Completions(args) => args.run(),
            Self::Man(args) => args.run(definition()),
        }
    }
}

impl Command {
    /// `definition` makes the public command line, for the commands that describe it.
    pub(crate) async fn run(self, definition: fn() -> clap::Command) -> Result {
        match self {
            Self::Public(command) => command.run(definition).await,
            Self::OnDemand(args) => args.run().await,
            Self::Tunnel(args) => args.run().await,
            Self::Credential(args) => args.run().await,
            Self::Guard(args) => args.run().await,
            Self::Reference(reference) => reference.run(definition()),
        }
    }
}
