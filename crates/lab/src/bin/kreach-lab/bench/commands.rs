//! Everyday commands from start to end, with a new tunnel each time, on each route and with no tunnel.

use std::any::Any;

use anyhow::Result;
use kreach_lab::Scene;
use kreach_lab::routes::{self, AzureRoute, SSH};

use super::Bench;
use super::measure::{ROUND_TRIP, finish, milliseconds};
use super::peers::PublicApi;

const RESOURCES: &str = include_str!("resources.tf");

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let lab = bench.lab;
    let cluster = bench.lab.cluster()?;
    let api = PublicApi::start(lab, &cluster)?;
    let mut ways = Vec::new();
    for kind in routes::ALL.iter().copied().map(Some).chain([None]) {
        let scene = Scene::new(lab, kind.unwrap_or(SSH))?;
        // The provider keeps a connection for each call that it has made, and each is a Bastion session.
        if let Some(route) = (&*scene.route as &dyn Any).downcast_ref::<AzureRoute>() {
            route.azure.arm.update(&route.bastion.id, |bastion| bastion["properties"]["scaleUnits"] = 10.into());
        }
        scene.laptop.write("main.tf", RESOURCES)?;
        scene.laptop.set_env("TF_VAR_config_maps", bench.size(50).to_string());
        scene.laptop.program("terraform init").ok()?;
        scene.laptop.wire()?.set_round_trip(ROUND_TRIP);
        ways.push((kind, scene));
    }

    for line in ["helm install hello ./chart", "terraform apply -auto-approve"] {
        let times = bench.compare(3, &ways, |(kind, scene)| {
            let program = if kind.is_some() { scene.run(line) } else { api.program(&scene.laptop, line) };
            // With a namespace and a state of its own, each run creates everything.
            let namespace = cluster.new_namespace(lab)?;
            let program = program.env("HELM_NAMESPACE", &namespace).env("TF_VAR_namespace", &namespace);
            let program = program.env("TF_CLI_ARGS_apply", format!("-state={namespace}.tfstate"));
            milliseconds(|| finish(program))
        })?;
        for (kind, took) in routes::ALL.iter().zip(&times) {
            let name = format!("{}: {line}, ms", kind.name);
            bench.report.beside(&name, &[*took, times[routes::ALL.len()]], &[("no tunnel", &[])]);
        }
    }
    Ok(())
}
