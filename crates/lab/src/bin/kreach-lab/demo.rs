//! The main job, shown on real programs: a cluster that plain kubectl cannot reach, and kreach reaching it.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use kreach_lab::manual::{Tutorial, picture, typed};
use kreach_lab::{Kubelet, Lab, Program, Scene, Toolset, routes};

use crate::build::Variant;

const STEPS: [&str; 6] = [
    "kreach check",
    "kreach run -- kubectl get namespaces",
    "kreach run -- helm install greeting ./chart",
    "terraform init > /dev/null",
    "kreach run -- terraform apply -auto-approve",
    "kreach run -- helm list",
];

/// Few enough to fit a picture. The first fails, because the cluster is private.
const RECORDED_STEPS: [&str; 5] = [
    "kubectl get --raw /readyz",
    "kreach init --via ssh://ops@bastion.example.com",
    "kreach check prod",
    "kreach run prod -- kubectl logs app",
    "kreach run prod -- helm install greeting ./chart",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The route to show.
    #[arg(default_value = "ssh", value_parser = PossibleValuesParser::new(routes::ALL.iter().map(|kind| kind.name)))]
    route: String,
    /// Show this kreach, in place of a fresh build.
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Run nothing, and open a shell in which to follow docs/tutorial.md.
    #[arg(long, conflicts_with = "route")]
    tutorial: bool,
    /// Run a few commands of the tutorial, and draw their output into this SVG file.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["route", "tutorial"])]
    record: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let Some(binary) = self.binary else { return crate::again_with_built_binary(Variant::Demo, Toolset::Demo) };
        let kind = routes::ALL.iter().find(|kind| kind.name == self.route).context("no such route")?;
        let lab = Lab::start(&fs_err::canonicalize(binary)?, Toolset::Demo)?;
        if self.tutorial {
            return open_tutorial(&lab);
        } else if let Some(file) = &self.record {
            return record(&lab, file);
        }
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

fn open_tutorial(lab: &Lab) -> Result<()> {
    println!("Starting etcd and kube-apiserver on a private network, and an SSH bastion in front of them.");
    let tutorial = Tutorial::start(lab)?;
    println!(
        "This shell is on a laptop that can reach only the bastion. Follow docs/tutorial.md, and then type `exit`."
    );
    let shell = tutorial.scene.laptop.program("bash --norc").env("PS1", "$ ").env("SHELL", "/bin/bash");
    succeeds(shell.env("TERM", std::env::var_os("TERM").unwrap_or_default())).map(drop)
}

fn record(lab: &Lab, file: &Path) -> Result<()> {
    let tutorial = Tutorial::start(lab)?;
    let laptop = &tutorial.scene.laptop;
    let mut run = Vec::new();
    for line in RECORDED_STEPS {
        let (status, printed) = typed(laptop, line)?;
        ensure!((status != 0) == run.is_empty(), "`{line}` exited with {status}:\n{printed}");
        // The lab's folder means nothing to a reader.
        run.push((line, printed.replace(&format!("{}/", laptop.project().display()), "")));
    }
    Ok(fs_err::write(file, picture(&run))?)
}

fn succeeds(program: Program) -> Result<bool> {
    Ok(program.spawn()?.wait()?.success())
}
