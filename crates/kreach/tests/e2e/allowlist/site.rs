//! One user's folder, clouds and address service.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, ensure};
use kreach_lab::aws::eks::Eks;
use kreach_lab::aws::{Cloud, Moto, NatGateways};
use kreach_lab::outscale::Outscale;
use kreach_lab::serve::{self, Server};
use kreach_lab::{Lab, Laptop, Outcome, Program, Tripwire, lock};

/// What the address service says, which is inside [`OFFICE`].
pub(super) const CALLER: &str = "81.2.69.142";
pub(super) const OFFICE: &str = "81.2.69.0/24";
/// The address of `nat-1`, the gateway of `vpc-1`.
pub(super) const NAT: &str = "52.0.0.10/32";
pub(super) const EVERYONE: &str = "0.0.0.0/0";

pub(super) const GROUP: &str = "outscale: { securityGroup: sg-1 }";
pub(super) const USUAL: &str = "from: [{ cidr: 81.2.69.0/24, description: office }, { ownNAT: {} }]";

pub(super) struct Site<'a> {
    pub lab: &'a Lab,
    pub folder: PathBuf,
    /// Starts with the Net `vpc-1`, its gateway `nat-1` and its empty group `sg-1`.
    pub outscale: Outscale,
    pub aws: Cloud,
    pub eks: Arc<Eks>,
    pub aws_gateways: Arc<NatGateways>,
    pub aws_tripwire: Arc<Tripwire>,
    address_service: Server,
    asked: Arc<AtomicUsize>,
}

impl<'a> Site<'a> {
    pub(super) fn new(lab: &'a Lab) -> Result<Self> {
        let outscale = Outscale::start(lab)?;
        outscale.resources().put_net("vpc-1", "10.0.0.0/16");
        outscale.resources().put_nat("nat-1", "vpc-1", "available", &["52.0.0.10"]);
        outscale.resources().put_group("sg-1", "vpc-1");
        let aws = Cloud::start(lab)?;
        let eks = Arc::<Eks>::default();
        let aws_gateways = Arc::<NatGateways>::default();
        let aws_tripwire = Arc::<Tripwire>::default();
        aws.serve(aws_gateways.clone());
        aws.serve(aws_tripwire.before(eks.clone()));
        let asked = Arc::<AtomicUsize>::default();
        let counter = asked.clone();
        let address_service = Server::public(lab, move |request| {
            counter.fetch_add(1, Ordering::Relaxed);
            let answer = if request.uri().path() == "/" { format!("{CALLER}\n") } else { "<html>".to_owned() };
            std::future::ready(serve::reply(200, "text/plain", answer))
        })?;
        let folder = lab.new_folder("site")?;
        Ok(Self { lab, folder, outscale, aws, eks, aws_gateways, aws_tripwire, address_service, asked })
    }

    /// Adds EC2 and load balancers. Tests that run at the same time share one moto, so names must be unique.
    pub(super) fn with_moto(&self) -> Result<Ec2<'a>> {
        static SHARED: Mutex<Weak<Moto>> = Mutex::new(Weak::new());
        let mut shared = lock(&SHARED);
        let moto = shared.upgrade().map_or_else(|| Moto::start(self.lab), Ok)?;
        *shared = Arc::downgrade(&moto);
        self.aws.serve(self.aws_tripwire.before(moto.clone()));
        Ok(Ec2 { lab: self.lab, moto })
    }

    pub(super) fn address_service(&self) -> String {
        self.address_service.https_url()
    }

    pub(super) fn times_asked_for_the_address(&self) -> usize {
        self.asked.load(Ordering::Relaxed)
    }

    /// Writes `edge.yaml`. `rest` is the other keys of `spec`, in flow style.
    pub(super) fn write(&self, target: &str, rest: &str) -> Result<()> {
        Ok(fs_err::write(self.folder.join("edge.yaml"), manifest("edge", target, rest))?)
    }

    /// A program that is logged in to both clouds, and knows only this site's address service.
    pub(super) fn program(&self, name: impl AsRef<std::path::Path>) -> Result<Program> {
        let logins = self.outscale.env().into_iter().chain(self.aws.env(&self.aws.admin));
        Ok(logins
            .fold(self.lab.program(name)?, |program, (name, value)| program.env(name, value))
            .env("KREACH_ADDRESS_SERVICE", self.address_service())
            .env("SSL_CERT_FILE", self.lab.authority_file())
            .env("REQUESTS_CA_BUNDLE", self.lab.authority_file())
            .env("KUBECONFIG", self.folder.join("kubeconfig"))
            .env("HOME", &self.folder)
            .current_dir(&self.folder))
    }

    /// `kreach allowlist LINE`, on `edge.yaml`.
    pub(super) fn kreach(&self, line: &str) -> Result<Program> {
        let mut words = line.split_whitespace();
        Ok(self.program(self.lab.kreach())?.arg("allowlist").args(words.next()).args(["-f", "edge.yaml"]).args(words))
    }

    pub(super) fn run(&self, line: &str, status: i32) -> Result<Outcome> {
        self.kreach(line)?.run()?.exited(status)
    }

    pub(super) fn apply(&self, target: &str, rest: &str, status: i32) -> Result<Outcome> {
        self.write(target, rest)?;
        self.run("apply --yes", status)
    }

    /// Runs a command that must write to no cloud.
    pub(super) fn run_without_writing(&self, line: &str, status: i32) -> Result<Outcome> {
        let writes = || self.outscale.tripwire().writes() + self.aws_tripwire.writes();
        let before = writes();
        let outcome = self.run(line, status)?;
        ensure!(writes() == before, "something was written by {outcome}");
        Ok(outcome)
    }

    /// What port 6443 of Outscale's `sg-1` admits.
    pub(super) fn admitted(&self) -> Vec<String> {
        self.outscale.resources().admitted("sg-1", 6443)
    }

    pub(super) fn marks(&self) -> usize {
        self.outscale.resources().tags("sg-1").map_or(0, |tags| tags.len())
    }
}

pub(super) fn manifest(name: &str, target: &str, rest: &str) -> String {
    let head = format!("apiVersion: kreach.dev/v1alpha1\nkind: APIAllowlist\nmetadata: {{ name: {name} }}");
    format!("{head}\nspec: {{ target: {{ {target} }}, {rest} }}\n")
}

/// `kreach allowlist LINE` on a laptop, for the allowlist `edge`.
pub(super) fn run_on(laptop: &Laptop, target: &str, rest: &str, line: &str) -> Result<Outcome> {
    laptop.write("edge.yaml", manifest("edge", target, rest))?;
    let caller = if line.starts_with("audit") { None } else { Some(format!("--caller={CALLER}")) };
    laptop.program(&format!("kreach allowlist {line} -f edge.yaml")).args(caller).run()
}

/// The word that follows `label` in a refusal.
pub(super) fn digest_in(text: &str, label: &str) -> Result<String> {
    let (_, rest) = text.split_once(label).with_context(|| format!("no {label:?} in {text}"))?;
    Ok(rest.chars().take_while(char::is_ascii_alphanumeric).collect())
}

/// Requires the same ranges, in any order.
pub(super) fn same(mut found: Vec<String>, expected: &[&str]) -> Result<()> {
    let mut expected = expected.to_vec();
    found.sort();
    expected.sort_unstable();
    ensure!(found == expected, "expected {expected:?}, found {found:?}");
    Ok(())
}

/// Arranges and reads moto's EC2 behind kreach's back.
pub(super) struct Ec2<'a> {
    lab: &'a Lab,
    moto: Arc<Moto>,
}

impl Ec2<'_> {
    pub(super) fn call(&self, action: &str, parameters: &str) -> Result<String> {
        self.moto.query(self.lab, "ec2", &format!("Version=2016-11-15 Action={action} {parameters}"))
    }

    fn create(&self, action: &str, parameters: &str, id: &str) -> Result<String> {
        elements(&self.call(action, parameters)?, id).pop().context("moto gave no id")
    }

    pub(super) fn vpc(&self) -> Result<String> {
        self.create("CreateVpc", "CidrBlock=10.0.0.0/16", "vpcId")
    }

    pub(super) fn group(&self, vpc: &str) -> Result<String> {
        let name = self.lab.unique("group");
        self.create("CreateSecurityGroup", &format!("GroupName={name} GroupDescription=api VpcId={vpc}"), "groupId")
    }

    pub(super) fn prefix_list(&self, ranges: &[&str]) -> Result<String> {
        let entries: String = (1..).zip(ranges).map(|(n, range)| format!(" Entry.{n}.Cidr={range}")).collect();
        let list = format!("PrefixListName={} AddressFamily=IPv4 MaxEntries=5{entries}", self.lab.unique("list"));
        self.create("CreateManagedPrefixList", &list, "prefixListId")
    }

    pub(super) fn tag(&self, id: &str, key: &str, value: &str) -> Result<()> {
        self.call("CreateTags", &format!("ResourceId.1={id} Tag.1.Key={key} Tag.1.Value={value}")).map(drop)
    }

    /// `verb` is Authorize or Revoke; `ports` is like `tcp 22 22`.
    pub(super) fn ingress(&self, verb: &str, group: &str, ports: &str, range: &str) -> Result<()> {
        let fields = ["IpProtocol", "FromPort", "ToPort"].into_iter().zip(ports.split(' '));
        let fields = fields.chain([("IpRanges.1.CidrIp", range)]);
        let rule: String = fields.map(|(name, value)| format!(" IpPermissions.1.{name}={value}")).collect();
        self.call(&format!("{verb}SecurityGroupIngress"), &format!("GroupId={group}{rule}")).map(drop)
    }

    /// A load balancer that listens on 6443: a network one, or a classic one.
    pub(super) fn balancer(&self, vpc: &str, groups: &[&str], classic: bool) -> Result<String> {
        let name = self.lab.unique("lb");
        let block = self.lab.unique("").parse::<u32>()? % 256;
        let subnet = self.create("CreateSubnet", &format!("VpcId={vpc} CidrBlock=10.0.{block}.0/24"), "subnetId")?;
        let groups: String = (1..).zip(groups).map(|(n, id)| format!(" SecurityGroups.member.{n}={id}")).collect();
        let create = format!("Action=CreateLoadBalancer Scheme=internet-facing Subnets.member.1={subnet}{groups}");
        let call = |parameters: String| self.moto.query(self.lab, "elasticloadbalancing", &parameters);
        if classic {
            let listener = ["Protocol=tcp", "LoadBalancerPort=6443", "InstancePort=6443"];
            let listener: String = listener.iter().map(|field| format!(" Listeners.member.1.{field}")).collect();
            call(format!("Version=2012-06-01 {create} LoadBalancerName={name}{listener}"))?;
        } else {
            let made = call(format!("Version=2015-12-01 {create} Name={name} Type=network"))?;
            let arn = elements(&made, "LoadBalancerArn").concat();
            call(format!("Version=2015-12-01 Action=CreateListener LoadBalancerArn={arn} Protocol=TCP Port=6443"))?;
        }
        Ok(name)
    }

    /// The ranges of the inbound rules whose first port is `port`.
    pub(super) fn admitted(&self, group: &str, port: u16) -> Result<Vec<String>> {
        let xml = self.call("DescribeSecurityGroups", &format!("GroupId.1={group}"))?;
        let inbound = elements(&xml, "ipPermissions").concat();
        let on_port = inbound.split("<ipProtocol>").filter(|rule| rule.contains(&format!("<fromPort>{port}<")));
        Ok(on_port.flat_map(|rule| [elements(rule, "cidrIp"), elements(rule, "cidrIpv6")].concat()).collect())
    }
}

fn elements(xml: &str, name: &str) -> Vec<String> {
    let open = format!("<{name}>");
    let close = format!("</{name}>");
    xml.split(&open).skip(1).filter_map(|rest| Some(rest.split_once(&close)?.0.to_owned())).collect()
}
