//! What is particular to the Lambda route. The suites that every route runs cover the rest.

mod exec;
mod faults;
mod logs;
mod package;
mod refusals;
mod requests;
mod terraform;
mod throttling;
mod vendor;
mod watches;

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kreach_lab::aws::Cloud;
use kreach_lab::aws::eks::Eks;
use kreach_lab::aws::lambda::{Function, Lambda};
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA, LAMBDA_UNSTREAMED, LambdaRoute};
use kreach_lab::{Lab, Program, Scene};
use serde_json::{Value, json};

const BOTH_WAYS: [Kind; 2] = [LAMBDA, LAMBDA_UNSTREAMED];
/// The relay keeps half a second of this for itself, so a slice lasts about one.
const SHORT_TIMEOUT: Duration = Duration::from_millis(1500);
const REQUEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/lambda/request.py");

pub(crate) fn tests() -> Vec<Test> {
    [
        exec::tests(),
        faults::tests(),
        logs::tests(),
        package::tests(),
        refusals::tests(),
        requests::tests(),
        terraform::tests(),
        throttling::tests(),
        vendor::tests(),
        watches::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A scene, with its far side at hand.
struct Setting {
    scene: Scene,
    cloud: Arc<Cloud>,
    eks: Arc<Eks>,
    lambda: Arc<Lambda>,
    function: Arc<Function>,
}

impl Deref for Setting {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Setting {
    fn new(lab: &Lab, kind: Kind) -> Result<Self> {
        let scene = Scene::new(lab, kind)?;
        let route = (&*scene.route as &dyn Any).downcast_ref().cloned();
        let LambdaRoute { cloud, eks, lambda, function } = route.context("not a Lambda route")?;
        Ok(Self { scene, cloud, eks, lambda, function })
    }

    /// Gives the hop these keys in place of its own.
    fn configure_hop(&self, keys: &Value) -> Result<()> {
        self.configure(&json!({ "via": [{ "lambda": keys }] }))
    }

    /// Makes `prod` a kubeconfig cluster with this user.
    fn log_in_as(&self, user: &Value) -> Result<()> {
        self.laptop.write("kubeconfig", self.cluster.kubeconfig(user))?;
        self.configure(&json!({ "eks": null, "kubeconfig": { "path": "kubeconfig" } }))
    }

    /// The path of this namespace's ConfigMaps.
    fn config_maps(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }

    /// Creates ConfigMaps behind kreach's back, in order.
    fn create(&self, names: impl IntoIterator<Item = String>, mut data: impl FnMut() -> String) -> Result<()> {
        let objects: String = names.into_iter().map(|name| config_map(&name, &data()).to_string()).collect();
        self.admin("create --validate=false -f -").input(objects).ok().map(drop)
    }

    /// A plain HTTP client through kreach; see request.py.
    fn request(&self, lab: &Lab, arguments: &[&str]) -> Program {
        self.run("").args(lab.tools().program("python")).arg(REQUEST).args(arguments)
    }

    /// The same client, straight to the API server.
    fn direct_request(&self, lab: &Lab, arguments: &[&str]) -> Result<Program> {
        let kubeconfig = self.cluster.direct_kubeconfig(&json!({ "token": self.cluster.admin_token }));
        let kubeconfig = self.laptop.write("direct.json", kubeconfig)?;
        Ok(lab.program("python")?.arg(REQUEST).args(arguments).env("KUBECONFIG", kubeconfig))
    }
}

fn config_map(name: &str, data: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": { "key": data } })
}
