//! The commands that only read: `lint`, `who` and `import`, on a cluster or on a file.

use std::path::PathBuf;
use std::process::ExitCode;

use kreach_access::identity::{AwsAuth, Backend, Observed, Principal, Severity};
use kreach_input::Text;
use serde_json::json;

use super::{Target, show};
use kreach_console::error::{Result, found_if};
use kreach_console::output;

#[derive(clap::Args)]
struct Subject {
    /// Read the aws-auth ConfigMap from this manifest, or `-` for standard input, in place of a cluster
    #[arg(long, short, conflicts_with_all = ["cluster", "eks", "gke", "via"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

impl Subject {
    async fn observe(&self, backend: Option<Backend>) -> Result<Observed> {
        let observed = match &self.file {
            Some(file) => AwsAuth::from_manifest(&Text::read_or_stdin(file)?)?.into(),
            None => self.target.with_cluster(async |cluster| Ok(cluster.observe(backend).await?)).await?,
        };
        observed.warnings.iter().for_each(output::warning);
        Ok(observed)
    }
}

#[derive(clap::Args)]
pub(crate) struct Lint {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    subject: Subject,
}

impl Lint {
    pub(super) async fn run(self) -> Result {
        let observed = self.subject.observe(None).await?;
        let findings = observed.lint();
        if self.json {
            output::json(&json!({ "findings": findings }))?;
        } else if !findings.is_empty() {
            show::lines(findings.iter().map(show::finding))?;
        } else if observed.ignores_aws_auth() {
            output::note("this cluster ignores aws-auth: its authentication mode is API");
        } else {
            output::note("aws-auth has no faults");
        }
        Ok(found_if(findings.iter().any(|finding| finding.severity == Severity::Error)))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach identity who arn:aws:iam::111122223333:role/admin prod
  kreach identity who arn:aws:iam::111122223333:user/ana -f aws-auth.yaml")]
pub(crate) struct Who {
    /// The ARN of an IAM role, of one of its sessions, or of a user
    arn: Principal,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    subject: Subject,
}

impl Who {
    pub(super) async fn run(self) -> Result {
        let observed = self.subject.observe(None).await?;
        observed.dead_entry(&self.arn).iter().for_each(output::warning);
        let Some(login) = observed.who(&self.arn) else {
            if self.json {
                output::json(&json!({ "username": null, "groups": [] }))?;
            } else {
                output::data(format_args!("{} is not mapped", self.arn))?;
            }
            observed.near_misses(&self.arn).iter().map(show::finding).for_each(output::note);
            return Ok(found_if(true));
        };
        if login.lacks_instance(&self.arn) {
            output::warning("this login is denied: {{EC2PrivateDNSName}} needs a session named after an EC2 instance");
        }
        for rival in &login.rivals {
            output::warning(format_args!("{rival} differs only in case, and may be picked instead for any request"));
        }
        if self.json {
            output::json(&login)?;
        } else {
            show::lines([format!("{} becomes {}", self.arn, login.access), format!("by {}", login.source)])?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub(crate) struct Import {
    /// What to read: aws-auth or access-entries [default: aws-auth, unless the cluster's mode is API]
    #[arg(long)]
    backend: Option<Backend>,
    /// Print one JSON List
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    subject: Subject,
}

impl Import {
    pub(super) async fn run(self) -> Result {
        let import = self.subject.observe(self.backend).await?.import(self.backend)?;
        import.left_out.iter().for_each(|what| output::warning(format_args!("left out: {what}")));
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": import.manifests });
        match &import.manifests[..] {
            _ if self.json => output::json(&list)?,
            [] => output::yaml(&[list])?,
            manifests => output::yaml(manifests)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
