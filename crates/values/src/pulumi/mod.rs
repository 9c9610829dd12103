//! A Pulumi stack's outputs, read straight from its back end. Nothing here writes to a stack or takes its lock.
//!
//! What kreach cannot read by itself, it asks the `pulumi` CLI for.

mod bucket;
mod cli;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod logins;
mod options;
mod secrets;
mod service;
mod state;
mod store;
mod values;
mod workspace;

use std::path::Path;
use std::sync::Arc;

use kreach_input::Ui;
use kreach_net::Failure;
use tokio::sync::OnceCell;

use self::secrets::Decrypter;
use self::service::Service;
use self::state::Deployment;
use self::store::Store;
use self::workspace::Address;
use super::clouds::Clouds;
use super::output::{Output, no_such_output};

/// Why a step gave no result.
#[derive(Debug, Clone)]
enum Error {
    /// Names what only the CLI understands.
    NeedsCli(String),
    Failed(Failure),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// One reading of a stack. Its key is derived or unwrapped once, and only if a secret output is wanted.
pub(super) struct Stack {
    address: Address,
    clouds: Arc<Clouds>,
    /// `Err` names what only the CLI understands.
    native: Result<(Deployment, Option<Service>), String>,
    decrypter: OnceCell<Result<Decrypter, Error>>,
    from_cli: OnceCell<Result<cli::Outputs, Failure>>,
}

impl Stack {
    /// `folder` is where Pulumi itself would be run.
    pub(super) async fn read(
        name: &str,
        backend: Option<&str>,
        folder: &Path,
        clouds: Arc<Clouds>,
    ) -> Result<Self, Failure> {
        let address = Address::find(name, backend, folder)?;
        let native = match fetch(&address, &clouds).await {
            Ok(found) => Ok(found),
            Err(Error::NeedsCli(what)) => Err(what),
            Err(Error::Failed(failure)) => return Err(failure),
        };
        Ok(Self { address, clouds, native, decrypter: OnceCell::new(), from_cli: OnceCell::new() })
    }

    /// Spares a second passphrase prompt, derivation or call to a key service.
    pub(super) fn keep_key_of(&mut self, previous: &Self) {
        if let (Ok((now, _)), Ok((before, _)), Some(Ok(key @ Decrypter::Key { .. }))) =
            (&self.native, &previous.native, previous.decrypter.get())
            && now.secrets == before.secrets
        {
            self.decrypter = OnceCell::from(Ok(key.clone()));
        }
    }

    pub(super) async fn get(&self, name: &str, ui: &dyn Ui) -> Result<Output, Failure> {
        match self.get_natively(name, ui).await {
            Ok(output) => Ok(output),
            Err(Error::Failed(failure)) => Err(failure),
            Err(Error::NeedsCli(what)) => {
                let outputs = self.from_cli.get_or_init(|| cli::Outputs::read(&self.address, &what)).await;
                let outputs = outputs.as_ref().map_err(Clone::clone)?;
                outputs.get(name).ok_or_else(|| self.lacks(name, outputs.names()))
            }
        }
    }

    async fn get_natively(&self, name: &str, ui: &dyn Ui) -> Result<Output, Error> {
        let (deployment, service) = self.native.as_ref().map_err(|what| Error::NeedsCli(what.clone()))?;
        let stored = deployment.outputs.get(name).ok_or_else(|| self.lacks(name, deployment.outputs.keys()))?;
        let stored = &super::output::parse_output("the Pulumi stack", stored)?;
        let mut plaintexts = values::Plaintexts::new();
        for ciphertext in values::ciphertexts(stored) {
            let open = || Decrypter::open(&deployment.secrets, service.as_ref(), &self.address.name, &self.clouds, ui);
            let decrypter = self.decrypter.get_or_init(open).await.as_ref().map_err(Clone::clone)?;
            plaintexts.insert(ciphertext, decrypter.decrypt(ciphertext).await?);
        }
        let value = values::plain(stored, Some(&plaintexts)).map_err(|problem| {
            Failure::invalid(format!("the output `{name}` of the stack {} {problem}", self.address.name))
                .with_hint("run `pulumi up` to finish deploying it")
        })?;
        Ok(Output { value, marked_secret: values::holds_secret(stored) })
    }

    fn lacks<'a>(&self, name: &str, existing: impl Iterator<Item = &'a String>) -> Failure {
        no_such_output(&format!("the stack {}", self.address.name), name, existing, "pulumi up")
    }
}

async fn fetch(address: &Address, clouds: &Clouds) -> Result<(Deployment, Option<Service>), Error> {
    let backend = address.backend.as_deref().ok_or_else(|| Error::NeedsCli(logins::ENCRYPTED.into()))?;
    let (bytes, service) = if backend.starts_with("https://") || backend.starts_with("http://") {
        let service = Service::new(address, backend, clouds.http()?)?;
        (service.export().await?, Some(service))
    } else {
        (Store::open(address, backend, clouds).await?.checkpoint(address).await?, None)
    };
    let name = format!("the state of the stack {}", address.name);
    Ok((blocking(move || Deployment::parse(&name, &bytes)).await?, service))
}

/// Runs work that takes long enough to hold up other connections.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Failure::unreachable("reading a stack was interrupted"))?
}
