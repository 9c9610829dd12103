//! `tls: local`, beyond what the client and fault suites prove over every route.

mod clients;
mod logins;
mod requests;
mod streams;

use anyhow::Result;
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, SSH};
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, Scene};

const LOCAL_SSH: Kind = SSH.with_local_tls();

pub(crate) fn tests() -> Vec<Test> {
    [clients::tests(), logins::tests(), requests::tests(), streams::tests()].into_iter().flatten().collect()
}

fn scene(lab: &Lab) -> Result<Scene> {
    Scene::new(lab, LOCAL_SSH)
}

fn proxy<'a>(scene: &'a Scene, options: &str) -> Result<RunningProxy<'a>> {
    RunningProxy::start(&scene.laptop, scene.laptop.program(&format!("kreach proxy {options}")))
}
