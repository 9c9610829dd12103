//! Each block of code, by its kind. A block of no known kind fails, so none goes unchecked.

use anyhow::{Result, bail, ensure};
use kreach_access::identity::load_mappings;
use kreach_audit::Accepted;
use kreach_input::Text;
use kreach_lab::harness::Test;
use kreach_lab::manual::{Example, check_all, examples};
use kreach_lab::{Lab, Laptop, tests};
use kreach_reach::config::Config;
use serde_json::Value;

pub(super) fn tests() -> Vec<Test> {
    tests![every_example_is_of_a_known_kind_and_is_accepted]
}

fn every_example_is_of_a_known_kind_and_is_accepted(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let examples = examples()?;
    check_all(examples.iter().map(|example| (&example.place, check(&laptop, example))))
}

fn check(laptop: &Laptop, example: &Example) -> Result<()> {
    if let Some(script) = example.script() {
        return laptop.program("shellcheck --shell=bash --severity=warning -").input(script).ok().map(drop);
    }
    match example.language.as_str() {
        "yaml" => yaml(laptop, &example.text),
        "json" => policy(&serde_json::from_str(&example.text)?),
        // `terraform` validates it too.
        "hcl" => laptop.program("terraform fmt -check -diff -").input(&*example.text).ok().map(drop),
        // A diagram, or what a program prints.
        "text" => Ok(()),
        other => bail!("no test knows this kind of `{other}` block; use sh, console, yaml, json, hcl or text"),
    }
}

fn yaml(laptop: &Laptop, example: &str) -> Result<()> {
    let path = laptop.write("example.yaml", example)?;
    let first = Text::read(&path)?.yaml_documents::<Value>()?.into_iter().next().unwrap_or_default();
    match first["kind"].as_str() {
        None if first.get("clusters").is_some() => drop(Config::load(&path)?),
        None if first.get("accepted").is_some() => drop(Accepted::read(&path)?),
        Some("IAMIdentityMapping") => drop(load_mappings(&[path])?),
        Some("ConfigMap") => drop(laptop.program("kreach identity lint -f example.yaml").ok()?),
        Some("APIAllowlist") => {
            // The file is checked whole before any cloud is called, and this laptop has no login with which to call one.
            let outcome = laptop.program("kreach allowlist plan -f example.yaml").run()?;
            ensure!(outcome.contains("credentials were found") || outcome.contains("management cluster"), "{outcome}");
        }
        _ => bail!("no test knows this YAML; give a whole kreach.yaml, manifest or pipeline"),
    }
    Ok(())
}

/// The shape of an IAM policy. `names` checks its actions.
fn policy(policy: &Value) -> Result<()> {
    let (true, Some(statements)) = (policy["Version"] == "2012-10-17", policy["Statement"].as_array()) else {
        bail!("no test knows this JSON; only IAM policies are known");
    };
    for statement in statements {
        let has_effect = statement["Effect"] == "Allow" || statement["Effect"] == "Deny";
        ensure!(has_effect && statement.get("Action").and(statement.get("Resource")).is_some(), "in {statement}");
        let mut keys = statement.as_object().into_iter().flat_map(|statement| statement.keys());
        ensure!(
            keys.all(|key| ["Sid", "Effect", "Action", "Resource", "Condition"].contains(&&**key)),
            "in {statement}"
        );
    }
    Ok(())
}
