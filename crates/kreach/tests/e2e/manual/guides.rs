//! The tutorial and the guides, followed command by command as they stand in their pages.

use std::sync::Arc;

use anyhow::{Context, Result};
use kreach_lab::aws::eks::{Eks, everyone_is_admin};
use kreach_lab::aws::lambda::{Lambda, relay_zip};
use kreach_lab::aws::ssm::Ssm;
use kreach_lab::aws::{Cloud, Moto, REGION, Strict, element};
use kreach_lab::azure::SUBSCRIPTION;
use kreach_lab::google::{Google, PROJECT};
use kreach_lab::harness::Test;
use kreach_lab::manual::{Tutorial, Walk, behind_a_bastion};
use kreach_lab::operator::{Operator, Replica, list, role_arn, role_mapping};
use kreach_lab::routes::{AzureRoute, IapRoute, SSH, SsmRoute};
use kreach_lab::{Cluster, Lab, Laptop, Scene, lock, tests, wait_for};
use serde_json::json;

pub(super) fn tests() -> Vec<Test> {
    tests![tutorial, ssh, eks, aks, gke, terraform, coveo, close_an_endpoint]
}

fn tutorial(lab: &Lab) -> Result<()> {
    let tutorial = Tutorial::start(lab)?;
    Walk::new("tutorial.md", &tutorial.scene.laptop)?.finish()
}

fn ssh(lab: &Lab) -> Result<()> {
    let scene = behind_a_bastion(lab, lab.cluster()?)?;
    Walk::new("guides/ssh.md", &scene.laptop)?
        .replacing("api.lab.internal:6443", &scene.cluster.host_and_port())
        .finish()
}

fn eks(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let _cloud = account_with_no_way_in(lab, &laptop, &cluster)?;
    // kreach refuses a relay that was built on a Linux newer than Lambda's, so the lab packs its own.
    let up = format!("up --eks prod --package {}", relay_zip(lab)?.display());
    let mut walk = Walk::new("guides/eks.md", &laptop)?.replacing("up --eks prod", &up);
    walk.until("kreach check")?;
    let _account_with_a_bastion = SsmRoute::start(lab, &laptop, &cluster)?;
    walk.finish()
}

fn account_with_no_way_in(lab: &Lab, laptop: &Laptop, cluster: &Cluster) -> Result<Cloud> {
    let cloud = Cloud::start(lab)?;
    let moto = Moto::start(lab)?;
    let eks = Eks::start(&cloud);
    Lambda::start(lab, &cloud, true)?;
    cloud.serve(Strict::new(moto.clone(), Ssm::start(&cloud)));
    eks.add_cluster("prod", cluster);
    eks.accept_tokens(&cloud, "prod", cluster, everyone_is_admin);
    cloud.log_in(laptop, &cloud.admin);

    let create = |call: &str, id: &str| {
        let reply = moto.query(lab, "ec2", &format!("Action=Create{call}"))?;
        anyhow::Ok(element(&reply, id).with_context(|| format!("no {id} in {reply}"))?.to_owned())
    };
    let vpc = create("Vpc CidrBlock=10.0.0.0/16", "vpcId")?;
    let subnet = create(&format!("Subnet VpcId={vpc} CidrBlock=10.0.0.0/24 AvailabilityZone={REGION}a"), "subnetId")?;
    let group = create(&format!("SecurityGroup VpcId={vpc} GroupName=eks GroupDescription=EKS"), "groupId")?;
    for cluster in lock(&eks.clusters).values_mut() {
        let network = &mut cluster["resourcesVpcConfig"];
        network["vpcId"] = json!(vpc);
        network["subnetIds"] = json!([subnet]);
        network["clusterSecurityGroupId"] = json!(group);
    }
    Ok(cloud)
}

fn aks(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let route = AzureRoute::start(lab, &cluster)?.with_jumpbox(lab)?;
    route.azure.log_in_with_az(&laptop)?;
    laptop.write(laptop.home().join(".ssh/jumpbox"), route.jumpbox()?.key.private()?)?;
    Walk::new("guides/aks.md", &laptop)?.replacing("00000000-0000-0000-0000-000000000000", SUBSCRIPTION).finish()
}

fn gke(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let _route = IapRoute::start(lab, &laptop, &cluster)?;
    Walk::new("guides/gke.md", &laptop)?.finish()
}

fn terraform(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let namespace = format!("{:?}", scene.namespace);
    let mut walk = Walk::new("guides/terraform.md", &scene.laptop)?.replacing("\"apps\"", &namespace);
    walk.until("# exits 125")?;
    scene.route.take_down()?;
    walk.finish()
}

fn coveo(lab: &Lab) -> Result<()> {
    let scene = Scene::with_cluster(lab, SSH, Arc::new(Cluster::start(lab)?))?;
    let cluster = &scene.cluster;
    let apply = |manifest: &str| cluster.kubectl("apply --filename -").input(manifest).ok();
    apply(include_str!("../identity/coveo.yaml"))?;
    cluster.kubectl("wait --for condition=Established --timeout 120s crd --all").ok()?;
    let mapped = [("admins", "system:masters"), ("developers", "developers")];
    apply(&list(mapped.map(|(name, group)| role_mapping(name, name, &[group]))))?;
    let entry = |(name, group): (&str, &str)| {
        format!("- {{rolearn: '{}', username: {name}, groups: ['{group}']}}\n", role_arn(name))
    };
    let roles = mapped.map(entry).concat() + &entry(("former-team", "developers"));
    cluster.kubectl("create configmap aws-auth -n kube-system").arg(format!("--from-literal=mapRoles={roles}")).ok()?;

    let mut walk = Walk::new("guides/coveo.md", &scene.laptop)?;
    walk.until("kubectl wait")?;
    // No kubelet runs the new Deployment.
    let _replica = Replica::start(Operator::as_account(lab, cluster, "kube-system", "auth-operator")?.program(lab)?)?;
    walk.until("reason=Orphan")?;
    let orphans = || cluster.kubectl("get events -n kube-system --field-selector reason=Orphan -o name").ok();
    wait_for("the orphan to be reported", || Ok(orphans()?.lines().next().map(drop)))?;
    walk.finish()
}

fn close_an_endpoint(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    laptop.script("az", "echo \"ERROR: Please run 'az login' to setup account.\" >&2; exit 1")?;
    let google = Google::start(lab)?;
    google.log_in(&laptop)?;
    google.gke.change(PROJECT, "web", |_| {});
    lock(&google.compute.0).routers.insert("out".into(), ("main".into(), vec!["34.0.0.1".into()]));
    Walk::new("guides/close-an-endpoint.md", &laptop)?.finish()
}
