//! The main job, shown on real programs: a cluster that plain kubectl cannot reach, and kreach reaching it.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use kreach_lab::{Kubelet, Lab, Program, Scene, Toolset, routes};

const STEPS: [&str; 6] = [
    "kreach check",
    "kreach run -- kubectl get namespaces",
    "kreach run -- helm install greeting ./chart",
    "terraform init > /dev/null",
    "kreach run -- terraform apply -auto-approve",
    "kreach run -- helm list",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The route to show.
    #[arg(default_value = "ssh", value_parser = PossibleValuesParser::new(routes::ALL.iter().map(|kind| kind.name)))]
    route: String,
    /// Show this kreach, in place of a fresh build.
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let Some(binary) = self.binary else { return crate::again_with_built_binary("debug", Toolset::Demo) };
        let kind = routes::ALL.iter().find(|kind| kind.name == self.route).context("no such route")?;
        let lab = Lab::start(&fs_err::canonicalize(binary)?, Toolset::Demo)?;
        println!("Starting etcd and kube-apiserver on a private network, and the `{}` route to them.", kind.name);
        println!("Any cloud service is a local stand-in.");
        let scene = Scene::new(&lab, *kind)?;
        let laptop = &scene.laptop;
        println!("\n$ cat kreach.yaml\n{}", laptop.read("kreach.yaml")?.trim_end());

        laptop.write(
            "plain.kubeconfig",
            scene.cluster.kubeconfig(&serde_json::json!({ "token": scene.cluster.admin_token })),
        )?;
        let show = |line: &str| {
            println!("\n$ {line}");
            succeeds(laptop.shell(line))
        };
        ensure!(!show("kubectl --kubeconfig plain.kubeconfig get --raw /version")?, "the cluster is not private");
        for line in STEPS {
            ensure!(show(line)?, "`{line}` failed");
        }
        println!("\nkubectl, helm and Terraform all worked through kreach.");

        if std::io::stdin().is_terminal() {
            print!("Open a shell to play in? [Y/n] ");
            std::io::stdout().flush()?;
            if std::io::stdin()
                .lines()
                .next()
                .transpose()?
                .is_some_and(|answer| !answer.trim().to_lowercase().starts_with('n'))
            {
                let kubelet = Kubelet::start(&lab, &scene.cluster, "default")?;
                kubelet.log("Hello from a private cluster.");
                println!("Try `kubectl logs app`, `helm list` or `terraform destroy`.");
                let term = std::env::var_os("TERM").unwrap_or_default();
                succeeds(laptop.program("kreach shell").env("TERM", term).env("SHELL", "/bin/bash"))?;
            }
        }
        Ok(())
    }
}

fn succeeds(program: Program) -> Result<bool> {
    Ok(program.spawn()?.wait()?.success())
}
