//! A user with a project, a cluster called `prod`, a namespace in it, and a route between.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::routes::{Kind, Route};
use crate::{Cluster, Lab, Laptop, Program};

const PROJECT: [(&str, &str); 3] = [
    ("chart/Chart.yaml", include_str!("../fixtures/chart/Chart.yaml")),
    ("chart/templates/objects.yaml", include_str!("../fixtures/chart/templates/objects.yaml")),
    ("main.tf", include_str!("../fixtures/main.tf")),
];

pub struct Scene {
    pub laptop: Laptop,
    pub cluster: Arc<Cluster>,
    pub route: Box<dyn Route>,
    pub namespace: String,
    pub local_tls: bool,
}

impl Scene {
    /// The project holds kreach.yaml, a chart, and a Terraform root that installs it through empty provider blocks.
    pub fn new(lab: &Lab, kind: Kind) -> Result<Self> {
        Self::with_cluster(lab, kind, lab.cluster()?)
    }

    pub fn with_cluster(lab: &Lab, kind: Kind, cluster: Arc<Cluster>) -> Result<Self> {
        let laptop = Laptop::new(lab)?;
        let scene = Self {
            route: (kind.start)(lab, &laptop, &cluster)?,
            namespace: cluster.new_namespace(lab)?,
            laptop,
            cluster,
            local_tls: kind.local_tls,
        };
        scene.configure(&json!({}))?;
        scene.laptop.set_env("TF_VAR_namespace", &scene.namespace);
        scene.laptop.set_env("HELM_NAMESPACE", &scene.namespace);
        for (name, content) in PROJECT {
            scene.laptop.write(name, content)?;
        }
        Ok(scene)
    }

    /// Rewrites kreach.yaml with these keys laid over the route's own.
    pub fn configure(&self, keys: &Value) -> Result<()> {
        let mut entry = self.route.entry();
        if self.local_tls {
            entry["tls"] = "local".into();
        }
        configure(&self.laptop, entry, keys)
    }

    /// `kreach run prod -- LINE`.
    pub fn run(&self, line: &str) -> Program {
        self.laptop.program(&format!("kreach run prod -- {line}"))
    }

    /// kubectl through kreach, in this scene's namespace.
    pub fn kubectl(&self, arguments: &str) -> Program {
        self.run(&format!("kubectl -n {} {arguments}", self.namespace))
    }

    /// kubectl behind kreach's back, in this scene's namespace.
    pub fn admin(&self, arguments: &str) -> Program {
        self.cluster.kubectl(&format!("-n {} {arguments}", self.namespace))
    }

    /// Whether Helm's record of the `hello` release says that it is deployed.
    pub fn has_release(&self) -> Result<bool> {
        Ok(!self.admin("get secrets -o name -l name=hello,status=deployed").ok()?.is_empty())
    }
}

/// Writes a kreach.yaml whose one cluster, `prod`, is `entry` with these keys laid over it.
pub fn configure(laptop: &Laptop, mut entry: Value, keys: &Value) -> Result<()> {
    for (key, value) in keys.as_object().into_iter().flatten() {
        entry[key] = value.clone();
    }
    laptop.write("kreach.yaml", serde_saphyr::to_string(&json!({ "clusters": { "prod": entry } }))?).map(drop)
}
