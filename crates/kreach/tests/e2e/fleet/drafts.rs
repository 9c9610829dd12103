//! `kreach init` for a team: from a cloud account, into a file that exists, and with what is personal kept apart.

use anyhow::{Result, ensure};
use kreach_lab::aws::{ACCOUNT, Cloud, Member, Organization, REGION};
use kreach_lab::azure::{Azure, SUBSCRIPTION, resource_id};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Laptop, lock, tests};
use serde_json::{Value, json};

pub(super) fn tests() -> Vec<Test> {
    tests![clouds_are_listed_into_one_file, a_colleague_gets_their_own_context_for_the_teams_entry]
}

fn read(laptop: &Laptop, file: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str::<Value>(laptop.read(file)?.trim_start_matches('\u{feff}'))?["clusters"].take())
}

fn clouds_are_listed_into_one_file(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let cloud = Cloud::start(lab)?;
    cloud.log_in(&laptop, &cloud.admin);
    let mut member = Member { denied_regions: vec!["us-east-2".into()], ..Member::in_regions(&[]) };
    for (region, name) in [(REGION, "a"), (REGION, "b"), (REGION, "prod"), ("us-east-2", "prod")] {
        member = member.with_cluster(region, name, &json!({}));
    }
    let organization = Organization::start(&cloud, [(ACCOUNT.to_owned(), member)]);
    laptop.program("kreach init --from aws --yes").run()?.exited(1)?.says("us-east-2")?.says("may be missing")?;

    let first = format!("\u{feff}{}", laptop.read("kreach.yaml")?.replace('\n', "\r\n"));
    laptop.write("kreach.yaml", &first)?;
    lock(&organization.members).values_mut().for_each(|member| member.denied_regions.clear());
    laptop.program("kreach init --from aws --add --via lease://").run()?.exited(0)?.says("already: a, b, prod")?;
    let azure = Azure::start(lab)?;
    azure.log_in(&laptop);
    for name in ["data", "web"] {
        azure.arm.update_cluster(&resource_id("g", "Microsoft.ContainerService/managedClusters", name), |_| {});
    }
    for _ in 0..2 {
        laptop.program("kreach init web --from azure --add --yes").ok()?;
    }

    let clusters = read(&laptop, "kreach.yaml")?;
    let names: Vec<_> = clusters.as_object().into_iter().flat_map(|entries| entries.keys()).collect();
    ensure!(
        names == ["a", "b", "prod", "prod-2", "web"] && laptop.read("kreach.yaml")?.starts_with(&first),
        "{names:?}"
    );
    ensure!(clusters["prod-2"]["server"] == "https://prod.gr7.us-east-2.eks.amazonaws.com");
    ensure!(clusters["web"]["aks"] == json!({ "name": "web", "resource-group": "g", "subscription": SUBSCRIPTION }));
    laptop.program("kreach validate").ok().map(drop)
}

fn a_colleague_gets_their_own_context_for_the_teams_entry(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let kubeconfig = |name: &str, current: &str| {
        let context = |name, cluster, user| json!({ "name": name, "context": { "cluster": cluster, "user": user } });
        json!({
            "current-context": current,
            "clusters": [
                { "name": "edge", "cluster": { "server": "https://127.0.0.1:1" } },
                { "name": "staging", "cluster": { "server": "https://127.0.0.1:2" } },
            ],
            "users": [
                { "name": "me", "user": { "token": format!("token-of-{name}") } },
                { "name": "old", "user": { "auth-provider": { "name": "gcp" } } },
            ],
            "contexts": [
                context(name, "edge", "me"), context("staging", "staging", "me"),
                context("legacy", "edge", "old"), context("dangling", "gone", "me"),
            ],
        })
        .to_string()
    };
    let k3s = laptop.write("k3s.yaml", kubeconfig("edge", "staging"))?;
    let outcome = laptop.program("kreach init --yes").env("KUBECONFIG", "k3s.yaml").run()?.exited(0)?;
    outcome.says("left out legacy")?.says("left out dangling")?.says(".gitignore")?;
    ensure!(read(&laptop, "kreach.local.yaml")?["edge"] == json!({ "kubeconfig": { "context": "edge", "path": k3s } }));
    laptop.program("kreach token edge").run()?.says("token-of-edge")?;

    let shared = laptop.read("kreach.yaml")?;
    ensure!(!shared.contains("k3s"));
    fs_err::remove_file(laptop.project().join("kreach.local.yaml"))?;
    laptop.write(laptop.home().join(".kube/config"), kubeconfig("mine", "staging"))?;
    laptop.program("kreach check edge").run()?.exited(2)?.says("but `server` is")?;
    laptop.program("kreach init --add mine").run()?.exited(0)?.says("already: edge")?;
    laptop.program("kreach token edge").run()?.says("token-of-mine")?;
    ensure!(laptop.read("kreach.yaml")? == shared);
    Ok(())
}
