//! Fetches references when they are first needed, reading each source once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use kreach_input::Text;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OnceCell;

use super::{Reference, Source};
use crate::config::Value;
use crate::{lock, paths};

pub(crate) struct Resolver {
    root: PathBuf,
    read: Mutex<HashMap<Source, Arc<OnceCell<SecretString>>>>,
}

impl Resolver {
    pub(crate) fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), read: Mutex::default() }
    }

    /// The folder of kreach.yaml.
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The whole value, for a key or a document.
    pub(crate) async fn secret(&self, value: &Value) -> Result<SecretString, Failure> {
        let reference = match value {
            Value::Text(text) => return Ok(text.as_str().into()),
            Value::Reference(reference) => reference,
        };
        let slot = lock(&self.read).entry(reference.source.clone()).or_default().clone();
        let whole = slot.get_or_try_init(|| async { self.read(&reference.source) }).await?;
        match &reference.field {
            Some(field) => pick(whole, field, reference),
            None => Ok(whole.clone()),
        }
    }

    /// A name or an address, without the line end that a file adds.
    pub(crate) async fn text(&self, value: &Value) -> Result<String, Failure> {
        match value {
            Value::Text(text) => Ok(text.clone()),
            Value::Reference(_) => Ok(self.secret(value).await?.expose_secret().trim_end_matches('\n').to_owned()),
        }
    }

    pub(crate) async fn optional(&self, value: Option<&Value>) -> Result<Option<String>, Failure> {
        match value {
            Some(value) => self.text(value).await.map(Some),
            None => Ok(None),
        }
    }

    /// The file that a value comes from, if it is a whole file.
    pub(crate) fn path_of(&self, value: &Value) -> Option<PathBuf> {
        let Value::Reference(reference) = value else { return None };
        match (&reference.source, &reference.field) {
            (Source::File(path), None) => Some(paths::resolve(&self.root, path)),
            _ => None,
        }
    }

    /// Makes the next use of every reference read its source again.
    pub(crate) fn forget(&self) {
        lock(&self.read).clear();
    }

    fn read(&self, source: &Source) -> Result<SecretString, Failure> {
        match source {
            Source::File(path) => read_file(&paths::resolve(&self.root, path)),
            Source::Env(name) => std::env::var(name).map(Into::into).map_err(|_| {
                Failure::invalid(format!("the variable {name} is not set, or is not UTF-8")).with_hint("export it")
            }),
        }
    }
}

/// A file that is not there is `Missing`, not `Invalid`: under `--lazy` the child may be about to write it.
pub(crate) fn read_file(path: &Path) -> Result<SecretString, Failure> {
    if !path.exists() {
        return Err(Failure::missing(format!("{} does not exist", path.display())).with_hint("check the path"));
    }
    let text = Text::read(path).map_err(input_failure)?;
    Ok(text.as_str().into())
}

pub(crate) fn input_failure(error: kreach_input::InputError) -> Failure {
    Failure { hint: error.hint().map(str::to_owned), ..Failure::invalid(error.to_string()) }
}

fn pick(whole: &SecretString, field: &str, reference: &Reference) -> Result<SecretString, Failure> {
    let object: serde_json::Map<_, _> = serde_json::from_str(whole.expose_secret()).map_err(|_| {
        Failure::invalid(format!("{reference} is not a JSON object")).with_hint("remove `field` to use all of it")
    })?;
    match object.get(field) {
        Some(serde_json::Value::String(text)) => Ok(text.as_str().into()),
        Some(other) => Ok(other.to_string().into()),
        None => Err(Failure::invalid(format!("{reference} has no field `{field}`"))
            .with_hint(format!("it has: {}", object.keys().cloned().collect::<Vec<_>>().join(", ")))),
    }
}
