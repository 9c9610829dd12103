//! One reading of one source, and the values that can be taken from it.

use std::path::Path;
use std::sync::Arc;

use kreach_cloud::aws::secrets;
use kreach_cloud::azure::vault;
use kreach_input::{Text, Ui};
use kreach_net::Failure;
use kreach_os::paths;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::clouds::Clouds;
use super::{Reference, Source, pulumi, terraform};

pub(super) enum Reading {
    Whole(SecretString),
    Stack(Box<pulumi::Stack>),
    State(terraform::Outputs),
}

#[derive(Clone)]
pub(super) struct Taken {
    pub text: SecretString,
    /// It is an output that its tool shows in plans and logs.
    pub exposed: bool,
}

impl Reading {
    /// `previous` is the reading that this one replaces.
    pub(super) async fn of(
        source: &Source,
        root: &Path,
        clouds: &Arc<Clouds>,
        previous: Option<&Self>,
    ) -> Result<Self, Failure> {
        Ok(Self::Whole(match source {
            Source::File(path) => read_file(&paths::resolve(root, path))?,
            Source::Env(name) => std::env::var(name).map(Into::into).map_err(|_| {
                Failure::invalid(format!("the variable {name} is not set, or is not UTF-8")).with_hint("export it")
            })?,
            Source::AwsSecret(item) => {
                let bytes = secrets::secret_value(&clouds.aws(item.settings.clone()).await?, &item.id).await?;
                let text = Text::from_bytes(&format!("the AWS secret {}", item.id), bytes.expose_secret());
                text.map_err(input_failure)?.as_str().into()
            }
            Source::AwsParameter(item) => {
                secrets::parameter(&clouds.aws(item.settings.clone()).await?, &item.id).await?
            }
            Source::AzureSecret(url) => vault::secret(&clouds.azure()?, url).await?,
            Source::GcpSecret(name) => {
                let bytes = kreach_google::secrets::access(&clouds.google()?, name).await?;
                Text::from_bytes(&format!("the secret {name}"), bytes.expose_secret())
                    .map_err(input_failure)?
                    .as_str()
                    .into()
            }
            Source::Terraform(path) => {
                return terraform::Outputs::read(&paths::resolve(root, path)).await.map(Self::State);
            }
            Source::Pulumi { stack, backend } => {
                let mut stack = pulumi::Stack::read(stack, backend.as_deref(), root, clouds.clone()).await?;
                if let Some(Self::Stack(previous)) = previous {
                    stack.keep_key_of(previous);
                }
                return Ok(Self::Stack(stack.into()));
            }
        }))
    }

    pub(super) async fn take(&self, reference: &Reference, ui: &dyn Ui) -> Result<Taken, Failure> {
        let name = reference.output.as_deref().unwrap_or_default();
        let (whole, exposed) = match self {
            Self::Whole(text) => (text.clone(), false),
            Self::Stack(stack) => stack.get(name, ui).await.and_then(|output| output.into_text(reference))?,
            Self::State(outputs) => outputs.get(name)?.into_text(reference)?,
        };
        let text = match &reference.field {
            Some(field) => pick(&whole, field, reference)?,
            None => whole,
        };
        Ok(Taken { text, exposed })
    }
}

impl super::output::Output {
    fn into_text(self, reference: &Reference) -> Result<(SecretString, bool), Failure> {
        let text = text_of(&self.value).ok_or_else(|| Failure::missing(format!("{reference} is null")))?;
        Ok((text, !self.marked_secret))
    }
}

/// A file that is not there is `Missing`, not `Invalid`: under `--lazy` the child may be about to write it.
pub fn read_file(path: &Path) -> Result<SecretString, Failure> {
    if !path.exists() {
        return Err(Failure::missing(format!("{} does not exist", path.display())).with_hint("check the path"));
    }
    let text = Text::read(path).map_err(input_failure)?;
    Ok(text.as_str().into())
}

pub fn input_failure(error: kreach_input::InputError) -> Failure {
    Failure { hint: error.hint().map(str::to_owned), ..Failure::invalid(error.to_string()) }
}

fn pick(whole: &SecretString, field: &str, reference: &Reference) -> Result<SecretString, Failure> {
    let json = whole.expose_secret().trim_start_matches('\u{feff}');
    let object: serde_json::Map<_, _> = serde_json::from_str(json).map_err(|_| {
        Failure::invalid(format!("{reference} is not a JSON object")).with_hint("remove `field` to use all of it")
    })?;
    let value = object.get(field).ok_or_else(|| {
        Failure::invalid(format!("{reference} has no field `{field}`"))
            .with_hint(format!("it has: {}", object.keys().cloned().collect::<Vec<_>>().join(", ")))
    })?;
    text_of(value).ok_or_else(|| Failure::missing(format!("the field `{field}` of {reference} is null")))
}

/// A string as itself, and anything else but null as JSON.
fn text_of(value: &Value) -> Option<SecretString> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.as_str().into()),
        other => Some(other.to_string().into()),
    }
}
