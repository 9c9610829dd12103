//! The operator's Helm chart: deploy/chart, around the objects that `kreach operator manifests` prints.

use anyhow::Result;
use serde_json::{Value, json};

use super::archive::{self, Member};
use super::platform::VERSION;
use super::release::Release;
use crate::{read, workspace};

const FILES: [&str; 3] = ["values.yaml", "values.schema.json", "templates/operator.yaml"];

pub(super) fn write(release: &Release) -> Result<()> {
    let chart = json!({
        "apiVersion": "v2",
        "name": "kreach-operator",
        "description": "Keeps IAM identity mappings and API allowlists as they are declared",
        "version": VERSION,
        "appVersion": VERSION,
    });
    let mut members = vec![Member::file("Chart.yaml", serde_saphyr::to_string(&chart)?)];
    for file in FILES {
        members.push(Member::file(file, fs_err::read(workspace().join("deploy/chart").join(file))?));
    }
    for (file, option) in [("objects.json", ""), ("objects-cluster-api.json", "--cluster-api")] {
        let manifests = String::from_utf8(read(&mut release.kreach(&format!("operator manifests {option}")))?)?;
        let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests)?;
        members.push(Member::file(file, serde_json::to_vec(&objects)?));
    }
    let members: Vec<_> = members.iter().map(|member| member.within("kreach-operator")).collect();
    release.write(&format!("kreach-operator-{VERSION}.tgz"), &archive::gzip(&archive::tar(&members)?)?)
}
