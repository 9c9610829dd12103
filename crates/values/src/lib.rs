//! References: values that kreach.yaml points at instead of holding. This crate reads how they are written;
//! [`Resolver`] fetches them.

mod cache;
mod clouds;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod output;
mod project;
pub mod pulumi;
mod reading;
mod resolver;
pub mod spec;
mod terraform;
mod value;

use std::fmt;

pub use clouds::{Clouds, mfa_prompt};
pub use reading::{input_failure, read_file};
pub use resolver::Resolver;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use value::Value;

const KINDS: &str =
    "`file`, `env`, `pulumi`, `terraform`, `aws-secret`, `aws-parameter`, `azure-secret` and `gcp-secret`";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Reference {
    source: Source,
    /// Given for a stack or a state, and for nothing else.
    output: Option<String>,
    /// Picks from a JSON value.
    field: Option<String>,
}

/// What is read once, however many values come from it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Source {
    File(String),
    Env(String),
    Pulumi { stack: String, backend: Option<String> },
    Terraform(String),
    AwsSecret(AwsItem),
    AwsParameter(AwsItem),
    AzureSecret(String),
    GcpSecret(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct AwsItem {
    id: String,
    settings: kreach_cloud::aws::AwsSettings,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(
    rename = "Reference",
    description = "A value that is fetched when it is first needed, from exactly one source."
)]
struct Written {
    /// Read this file, relative to kreach.yaml.
    file: Option<String>,
    /// Read this variable.
    env: Option<String>,
    /// Read an `output` of this Pulumi stack.
    pulumi: Option<String>,
    /// Read an `output` of this Terraform state file or folder.
    terraform: Option<String>,
    /// Read this secret from Secrets Manager, by name or ARN.
    aws_secret: Option<String>,
    /// Read this parameter from Parameter Store, by name or ARN.
    aws_parameter: Option<String>,
    /// Read the Key Vault secret at this URL.
    azure_secret: Option<String>,
    /// Read this secret from Google's Secret Manager: NAME in the cluster's project, or projects/P/secrets/NAME.
    gcp_secret: Option<String>,
    /// With `pulumi` or `terraform`: the output's name.
    output: Option<String>,
    /// With `pulumi`, optional: its back end's URL.
    backend: Option<String>,
    /// With an AWS source. The ARN's wins; without either: the `eks` cluster's, else your environment's.
    region: Option<String>,
    /// With an AWS source. Without it: the cluster's profile and role.
    profile: Option<String>,
    /// With any source: pick this field of a JSON object.
    field: Option<String>,
}

impl TryFrom<Written> for Reference {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let Written { output, backend, region, profile, field, .. } = written;
        let settings = kreach_cloud::aws::AwsSettings { region, profile, role_arn: None };
        let in_aws = |id| AwsItem { id, settings: settings.clone() };
        let sources = [
            written.file.map(Source::File),
            written.env.map(Source::Env),
            written.pulumi.map(|stack| Source::Pulumi { stack, backend: backend.clone() }),
            written.terraform.map(Source::Terraform),
            written.aws_secret.map(in_aws).map(Source::AwsSecret),
            written.aws_parameter.map(in_aws).map(Source::AwsParameter),
            written.azure_secret.map(Source::AzureSecret),
            written.gcp_secret.map(Source::GcpSecret),
        ];
        let mut sources = sources.into_iter().flatten();
        let (Some(source), None) = (sources.next(), sources.next()) else {
            return Err(format!("a reference has exactly one of {KINDS}"));
        };
        let is_stack = matches!(source, Source::Pulumi { .. });
        let has_outputs = is_stack || matches!(source, Source::Terraform(_));
        let is_aws = matches!(source, Source::AwsSecret(_) | Source::AwsParameter(_));
        let rules = [
            (has_outputs && output.is_none(), "this reference needs `output`, the name of the output to read"),
            (!has_outputs && output.is_some(), "`output` is for `pulumi` and `terraform`; `field` picks from JSON"),
            (!is_stack && backend.is_some(), "`backend` is for `pulumi`"),
            (
                !is_aws && settings != Default::default(),
                "`region` and `profile` are for `aws-secret` and `aws-parameter`",
            ),
        ];
        match rules.into_iter().find(|(broken, _)| *broken) {
            Some((_, rule)) => Err(rule.to_owned()),
            None => Ok(Self { source, output, field }),
        }
    }
}

impl From<Reference> for Written {
    fn from(Reference { source, output, field }: Reference) -> Self {
        let common = Self { output, field, ..Self::default() };
        match source {
            Source::File(path) => Self { file: Some(path), ..common },
            Source::Env(name) => Self { env: Some(name), ..common },
            Source::Pulumi { stack, backend } => Self { pulumi: Some(stack), backend, ..common },
            Source::Terraform(path) => Self { terraform: Some(path), ..common },
            Source::AwsSecret(AwsItem { id, settings }) => {
                Self { aws_secret: Some(id), region: settings.region, profile: settings.profile, ..common }
            }
            Source::AwsParameter(AwsItem { id, settings }) => {
                Self { aws_parameter: Some(id), region: settings.region, profile: settings.profile, ..common }
            }
            Source::AzureSecret(url) => Self { azure_secret: Some(url), ..common },
            Source::GcpSecret(name) => Self { gcp_secret: Some(name), ..common },
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(output) = &self.output {
            write!(f, "the output `{output}` of ")?;
        }
        match &self.source {
            Source::File(path) => write!(f, "the file {path}"),
            Source::Env(name) => write!(f, "the variable {name}"),
            Source::Pulumi { stack, .. } => write!(f, "the stack {stack}"),
            Source::Terraform(path) => write!(f, "the Terraform state of {path}"),
            Source::AwsSecret(item) => write!(f, "the AWS secret {}", item.id),
            Source::AwsParameter(item) => write!(f, "the AWS parameter {}", item.id),
            Source::AzureSecret(name) | Source::GcpSecret(name) => write!(f, "the secret {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use kreach_input::Text;

    use super::Reference;

    #[test]
    fn a_key_that_does_not_belong_to_its_source_is_refused() {
        for (written, rule) in [
            ("{pulumi: prod}", "needs `output`"),
            ("{aws-secret: a, output: b}", "`field` picks from JSON"),
            ("{terraform: a, output: b, backend: c}", "`backend` is for `pulumi`"),
            ("{azure-secret: a, region: b}", "are for `aws-secret`"),
            ("{file: a, env: b}", "exactly one of"),
        ] {
            let error = Text::from_bytes("f", written.as_bytes()).unwrap().yaml::<Reference>().unwrap_err();
            assert!(error.to_string().contains(rule), "{error}");
        }
    }
}
