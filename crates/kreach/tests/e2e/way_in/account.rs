//! An AWS account with a private cluster called `prod`, and no way in to it.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::process::ChildStdin;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kreach_lab::aws::eks::{Eks, everyone_is_admin};
use kreach_lab::aws::lambda::{Lambda, relay_zip};
use kreach_lab::aws::ssm::Ssm;
use kreach_lab::aws::{Cloud, Moto, REGION, Strict, element};
use kreach_lab::{Cluster, Lab, Laptop, Outcome, Process, Program, lock};
use serde_json::{Value, json};

pub(super) struct Account<'a> {
    pub lab: &'a Lab,
    pub laptop: Laptop,
    pub cluster: Arc<Cluster>,
    pub cloud: Cloud,
    pub eks: Arc<Eks>,
    pub strict: Arc<Strict>,
    pub subnets: Vec<String>,
    moto: Arc<Moto>,
    lister: RefCell<(Process, ChildStdin)>,
    listings: Cell<usize>,
}

impl<'a> Account<'a> {
    pub(super) fn new(lab: &'a Lab) -> Result<Self> {
        let cluster = lab.cluster()?;
        let cloud = Cloud::start(lab)?;
        let moto = Moto::start(lab)?;
        let eks = Eks::start(&cloud);
        Lambda::start(lab, &cloud, true)?;
        let strict = Strict::new(moto.clone(), Ssm::start(&cloud));
        cloud.serve(strict.clone());
        eks.add_cluster("prod", &cluster);
        eks.accept_tokens(&cloud, "prod", &cluster, everyone_is_admin);
        let laptop = Laptop::new(lab)?;
        cloud.log_in(&laptop, &cloud.admin);

        let lister = lab.program("python")?.args(["-c", include_str!("inventory.py")]);
        let lister =
            cloud.env(&cloud.admin).into_iter().fold(lister, |program, (name, value)| program.env(name, value));
        let mut lister = lister.env("AWS_ENDPOINT_URL", format!("http://{}", moto.address)).start()?;
        let input = lister.stdin()?;
        let lister = RefCell::new((lister, input));
        let mut account =
            Self { lab, laptop, cluster, cloud, eks, strict, subnets: Vec::new(), moto, lister, listings: 0.into() };

        let vpc = account.create("CreateVpc CidrBlock=10.0.0.0/16", "vpcId")?;
        for (index, zone) in ["a", "a", "b"].into_iter().enumerate() {
            let subnet =
                format!("CreateSubnet VpcId={vpc} CidrBlock=10.0.{index}.0/24 AvailabilityZone={REGION}{zone}");
            account.subnets.push(account.create(&subnet, "subnetId")?);
        }
        let group = account
            .create(&format!("CreateSecurityGroup VpcId={vpc} GroupName=eks GroupDescription=EKS"), "groupId")?;
        account.change_network(&json!({ "vpcId": vpc, "subnetIds": account.subnets, "clusterSecurityGroupId": group }));
        Ok(account)
    }

    /// Calls EC2 behind kreach's back, and gives one element of the reply.
    pub(super) fn create(&self, call: &str, wanted: &str) -> Result<String> {
        let reply = self.moto.query(self.lab, "ec2", &format!("Action={call}"))?;
        Ok(element(&reply, wanted).with_context(|| format!("no {wanted} in {reply}"))?.to_owned())
    }

    pub(super) fn change_network(&self, keys: &Value) {
        for cluster in lock(&self.eks.clusters).values_mut() {
            for (key, value) in keys.as_object().into_iter().flatten() {
                cluster["resourcesVpcConfig"][key] = value.clone();
            }
        }
    }

    pub(super) fn kreach(&self, arguments: &str) -> Program {
        self.laptop.program(&format!("kreach {arguments}"))
    }

    pub(super) fn up(&self, route: &str, options: &str) -> Result<Program> {
        let up = self.kreach(&format!("up --eks prod --yes --route {route} {options}"));
        Ok(if route == "lambda" { up.arg("--package").arg(relay_zip(self.lab)?) } else { up })
    }

    pub(super) fn aws(&self, arguments: &str) -> Result<Outcome> {
        self.laptop.program(&format!("aws {arguments}")).run()
    }

    /// Everything in it, as boto3 sees it.
    pub(super) fn inventory(&self) -> Result<Value> {
        let (lister, input) = &mut *self.lister.borrow_mut();
        writeln!(input)?;
        let index = self.listings.replace(self.listings.get() + 1);
        lister.wait_until("the inventory", |outcome| serde_json::from_str(outcome.stdout.lines().nth(index)?).ok())
    }

    pub(super) fn holds(&self, expected: &Value) -> Result<()> {
        let found = self.inventory()?;
        for (kind, items) in expected.as_object().into_iter().flatten() {
            ensure!(found[kind] == *items, "the {kind} are\n{}\nand not\n{items}", found[kind]);
        }
        Ok(())
    }

    /// Kills it just after AWS has carried out one more write than `answered`. False if it succeeded before that.
    pub(super) fn kill_after(&self, answered: usize, program: Program) -> Result<bool> {
        self.strict.hold_reply_after(Some(answered));
        let mut process = program.start()?;
        let is_killed = process.wait_until("the write", |outcome| match outcome.status {
            None => self.strict.is_holding().then_some(true),
            Some(status) => (status == 0).then_some(false),
        });
        drop(process);
        self.strict.hold_reply_after(None);
        is_killed
    }
}
