//! A stand-in for Lambda: both invoke APIs in front, and behind them the Runtime API and real processes, started from
//! a function's zip on the private side. It knows nothing of what the relay says.

mod environment;
mod event_stream;
mod function;
mod invoke;
mod package;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use base64::prelude::*;
pub use function::{Fault, Function, Settings, State, Usage};
use futures_util::future::BoxFuture;
pub use package::{relay_binary, relay_zip};
use serde_json::json;

use super::{ACCOUNT, Call, Cloud, REGION, Service};
use crate::serve::{self, Response};
use crate::{Cluster, Lab, lock};

pub struct Lambda {
    functions: Mutex<HashMap<String, Arc<Function>>>,
    folder: PathBuf,
    /// Whether the region offers InvokeWithResponseStream.
    streaming: bool,
    /// What a process needs in order to resolve the private names.
    private_env: Vec<(OsString, OsString)>,
}

impl Lambda {
    /// Start it before moto, which then sees the calls that manage functions, as this does.
    pub fn start(lab: &Lab, cloud: &Cloud, streaming: bool) -> Result<Arc<Self>> {
        let mut private_env = Vec::new();
        let _ = lab.private_program("/bootstrap")?.with(|command| {
            private_env.extend(command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))));
            command
        });
        let lambda =
            Arc::new(Self { functions: Mutex::default(), folder: lab.new_folder("lambda")?, private_env, streaming });
        cloud.serve(lambda.clone());
        Ok(lambda)
    }

    /// Makes or replaces a function.
    pub fn deploy(&self, name: &str, zip: &[u8], variables: &[(&str, &str)]) -> Result<Arc<Function>> {
        let code = package::unpack(zip, &self.folder)?;
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
        let function = Arc::new(Function::new(code, self.private_env.iter().cloned().chain(variables).collect()));
        lock(&self.functions).insert(name.to_owned(), function.clone());
        Ok(function)
    }

    /// The real relay, from the real zip, pointed at `cluster`.
    pub fn deploy_relay(&self, lab: &Lab, name: &str, cluster: &Cluster) -> Result<Arc<Function>> {
        let variables = [("KREACH_ENDPOINT", &*cluster.url()), ("KREACH_CA", &*cluster.ca_base64())];
        self.deploy(name, &fs_err::read(relay_zip(lab)?)?, &variables)
    }

    pub fn function(&self, name: &str) -> Option<Arc<Function>> {
        lock(&self.functions).get(name).cloned()
    }

    pub fn delete(&self, name: &str) {
        lock(&self.functions).remove(name);
    }

    /// CreateFunction, as Terraform sends it.
    fn create(&self, call: &Call) -> Result<()> {
        let input = call.json();
        let zip = BASE64_STANDARD.decode(input["Code"]["ZipFile"].as_str().context("no Code.ZipFile")?)?;
        let variables = input["Environment"]["Variables"].as_object().into_iter().flatten();
        let variables: Vec<_> = variables.filter_map(|(name, value)| Some((&**name, value.as_str()?))).collect();
        let function = self.deploy(input["FunctionName"].as_str().context("no FunctionName")?, &zip, &variables)?;
        function.configure(|settings| {
            settings.timeout = std::time::Duration::from_secs(input["Timeout"].as_u64().unwrap_or(3));
        });
        Ok(())
    }

    fn update_code(&self, call: &Call, name: &str) -> Result<()> {
        let zip = BASE64_STANDARD.decode(call.json()["ZipFile"].as_str().context("no ZipFile")?)?;
        let code = package::unpack(&zip, &self.folder)?;
        if let Some(function) = lock(&self.functions).get_mut(name) {
            *function = Arc::new(Function::new(code, function.variables.clone()));
        }
        Ok(())
    }

    async fn invoke(&self, call: &Call, name: &str, streamed: bool) -> Response {
        let name = name.strip_prefix(&function_arn("")).unwrap_or(name);
        if let Some(refusal) = call.authorize("InvokeFunction", &function_arn(name)) {
            return refusal;
        }
        match self.function(name).filter(|_| call.region == REGION) {
            _ if streamed && !self.streaming => serve::json(404, &json!({ "message": "Unknown operation" })),
            Some(function) => invoke::invoke(function, call, streamed).await,
            None => {
                call.error(404, "ResourceNotFoundException", &format!("Function not found: {}", function_arn(name)))
            }
        }
    }
}

pub fn function_arn(name: &str) -> String {
    format!("arn:aws:lambda:{REGION}:{ACCOUNT}:function:{name}")
}

impl Service for Lambda {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            let segments = call.segments();
            let segments: Vec<_> = segments.iter().map(String::as_str).collect();
            match (&*call.service, call.request.method().as_str(), &segments[..]) {
                ("lambda", "POST", ["2015-03-31", "functions", name, "invocations"]) => {
                    Some(self.invoke(call, name, false).await)
                }
                ("lambda", "POST", ["2021-11-15", "functions", name, "response-streaming-invocations"]) => {
                    Some(self.invoke(call, name, true).await)
                }
                ("lambda", "POST", ["2015-03-31", "functions"]) => {
                    let error = self.create(call).err()?;
                    Some(call.error(400, "InvalidParameterValueException", &error.to_string()))
                }
                ("lambda", "PUT", ["2015-03-31", "functions", name, "code"]) => {
                    let error = self.update_code(call, name).err()?;
                    Some(call.error(400, "InvalidParameterValueException", &error.to_string()))
                }
                ("lambda", "DELETE", ["2015-03-31", "functions", name]) => {
                    self.delete(name);
                    None
                }
                _ => None,
            }
        })
    }
}
