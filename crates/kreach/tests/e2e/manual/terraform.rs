//! The HCL examples, against the real providers and the modules in deploy/.

use anyhow::{Context, Result, ensure};
use fs_err::os::unix::fs::symlink;
use kreach_lab::harness::Test;
use kreach_lab::manual::{Example, examples, repository};
use kreach_lab::{Lab, Laptop, tests};

pub(super) fn tests() -> Vec<Test> {
    tests![every_hcl_example_validates]
}

/// An example may leave these out. Every one may also use the cluster and network of the example roots.
const IMPLIED: [(&str, &str); 3] = [
    ("required_providers", "terraform {\nrequired_providers { kreach = { source = \"kreach/kreach\" } }\n}"),
    ("module \"relay\"", r#"module "relay" { source = "../empty" }"#),
    ("module \"bastion\"", r#"module "bastion" { source = "../empty" }"#),
];

/// Each example is a module of one root, named after its place, so that the providers are loaded once.
fn every_hcl_example_validates(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let mut root = String::new();
    use_providers_in_place(lab, &laptop)?;
    laptop.write("empty/main.tf", "output \"instance_id\" { value = \"\" }")?;
    for example in examples()?.iter().filter(|example| example.language == "hcl") {
        let name = example.place.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        write_module(&laptop, &name, example)?;
        root += &format!("module \"{name}\" {{ source = \"./{name}\" }}\n");
    }
    ensure!(!root.is_empty(), "the manual has no HCL");
    laptop.write("main.tf", root)?;
    laptop.program("terraform get").ok()?;
    laptop.program("terraform validate").ok().map(drop)
}

fn write_module(laptop: &Laptop, name: &str, example: &Example) -> Result<()> {
    let folder = laptop.write(format!("{name}/main.tf"), &example.text)?.with_file_name("");
    symlink(repository().join("deploy"), folder.join("deploy"))?;
    symlink(repository().join("deploy/terraform/examples/lambda/cluster.tf"), folder.join("cluster.tf"))?;
    let implied = IMPLIED.iter().filter(|(sign, _)| !example.text.contains(sign)).map(|(_, block)| *block);
    let blocks: Vec<_> = implied.chain([r#"locals { name = "prod" }"#, r#"locals { region = "eu-west-1" }"#]).collect();
    laptop.write(folder.join("implied.tf"), blocks.join("\n")).map(drop)
}

/// Overrides need no `terraform init`, which would hash over a gigabyte of providers.
fn use_providers_in_place(lab: &Lab, laptop: &Laptop) -> Result<()> {
    symlink(lab.kreach(), laptop.bin().join("terraform-provider-kreach"))?;
    let mut overrides = format!("\"kreach/kreach\" = {:?}\n", laptop.bin());
    for name in ["aws", "helm", "kubernetes"] {
        let versions = lab.tools().prefix().join("plugins/registry.terraform.io/hashicorp").join(name);
        let version = fs_err::read_dir(versions)?.next().context("the lab has no such provider")??;
        overrides += &format!("\"hashicorp/{name}\" = {:?}\n", version.path().join("linux_amd64"));
    }
    let settings = format!("provider_installation {{\ndev_overrides {{\n{overrides}}}\n}}\n");
    laptop.set_env("TF_CLI_CONFIG_FILE", laptop.write("overrides.tfrc", settings)?);
    Ok(())
}
