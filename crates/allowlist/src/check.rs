//! Turns a spec into choices that cannot be ambiguous, or says what is wrong with it. No cloud is asked.

use ipnet::IpNet;
use kreach_cloud::aws::AwsSettings;
use kreach_k8s::digest;
use kreach_net::Failure;

use super::clouds::{Login, Selector};
use super::ranges;
use super::schema::{CLUSTER_API_KINDS, MAX_NAME, MAX_SOURCES, OSC_CLUSTER};
use super::spec::{
    AksTarget, Allowlist, ClusterApiTarget, EksTarget, GkeTarget, GroupTarget, Nat, Source, Tags, TargetSpec,
};

#[derive(Debug, Clone)]
pub(super) struct CheckedAllowlist {
    pub name: String,
    pub place: CheckedTarget,
    pub port: Option<u16>,
    /// Those that are sound.
    pub sources: Vec<CheckedSource>,
    /// What is wrong with the others. Nothing can be planned then, but the target can still be read.
    pub source_fault: Option<Failure>,
    pub exclusive: bool,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone)]
pub(super) enum CheckedTarget {
    Group(Login, GroupChoice),
    Eks(AwsSettings, String),
    Aks(AksTarget),
    Gke(GkeTarget),
    ClusterApi(ClusterApiTarget),
}

#[derive(Debug, Clone, Default)]
pub(super) struct GroupChoice {
    pub group: Selector,
    pub balancer: Option<String>,
    pub max_rules: Option<usize>,
}

#[derive(Debug, Clone)]
pub(super) struct CheckedSource {
    pub origin: SourceKind,
    pub description: Option<String>,
    pub nodes: bool,
}

#[derive(Debug, Clone)]
pub(super) enum SourceKind {
    Range(IpNet),
    OwnNat,
    Nat { login: Login, network: Selector, gateways: Selector },
}

impl CheckedTarget {
    pub(super) fn is_on_outscale(&self) -> bool {
        match self {
            Self::Group(login, _) => matches!(login, Login::Outscale { .. }),
            Self::Eks(..) | Self::Aks(_) | Self::Gke(_) => false,
            Self::ClusterApi(object) => object.kind == OSC_CLUSTER,
        }
    }
}

impl SourceKind {
    /// Stays the same while the source does, whichever login reads it. It is stored in claims.
    pub(super) fn id(&self) -> String {
        match self {
            Self::Range(range) => digest(range),
            Self::OwnNat => digest(&"ownNAT"),
            Self::Nat { network, gateways, .. } => digest(&[network.to_string(), gateways.to_string()]),
        }
    }
}

pub(super) fn check(list: &Allowlist) -> Result<CheckedAllowlist, Failure> {
    let checked = check_all_but_sources(list)?;
    checked.source_fault.clone().map_or(Ok(checked), Err)
}

/// Leaves a fault of the sources in [`CheckedAllowlist::source_fault`].
pub(super) fn check_all_but_sources(list: &Allowlist) -> Result<CheckedAllowlist, Failure> {
    let spec = &list.spec;
    let name = list.metadata.name.clone().unwrap_or_default();
    check_name(&name)?;
    check_port(spec.port)?;
    let mut checked = CheckedAllowlist {
        name,
        place: check_target(&spec.target).map_err(|failure| failure.in_step("spec.target"))?,
        port: spec.port,
        sources: Vec::new(),
        source_fault: check_source_count(spec.from.len()).err(),
        exclusive: spec.exclusive,
        warnings: Vec::new(),
    };
    for (index, source) in spec.from.iter().enumerate().take(MAX_SOURCES) {
        match check_source(source, &mut checked.warnings) {
            Ok(source) => checked.sources.push(source),
            Err(failure) => drop(checked.source_fault.get_or_insert(failure.in_step(&format!("spec.from[{index}]")))),
        }
    }
    Ok(checked)
}

pub(super) fn check_name(name: &str) -> Result<(), Failure> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    if !(1..=MAX_NAME).contains(&name.len()) || !name.chars().all(plain) {
        return Err(Failure::invalid(format!("metadata.name must be 1 to {MAX_NAME} of a-z, 0-9, `-` and `.`"))
            .with_hint("the name marks the rules that this allowlist made"));
    }
    Ok(())
}

pub(super) fn check_port(port: Option<u16>) -> Result<(), Failure> {
    if port == Some(0) {
        return Err(Failure::invalid("spec.port must be from 1 to 65535"));
    }
    Ok(())
}

pub(super) fn check_source_count(count: usize) -> Result<(), Failure> {
    if !(1..=MAX_SOURCES).contains(&count) {
        return Err(Failure::invalid(format!("spec.from must have 1 to {MAX_SOURCES} sources"))
            .with_hint("most clusters need `- ownNAT: {}` at least"));
    }
    Ok(())
}

pub(super) fn check_target(target: &TargetSpec) -> Result<CheckedTarget, Failure> {
    let TargetSpec { aws, outscale, eks, aks, gke, cluster_api } = target;
    let given = [
        aws.as_ref().map(check_aws),
        outscale.as_ref().map(check_outscale),
        eks.as_ref().map(check_eks),
        aks.as_ref().map(check_aks),
        gke.as_ref().map(check_gke),
        cluster_api.as_ref().map(check_cluster_api),
    ];
    match <[_; 1]>::try_from(given.into_iter().flatten().collect::<Vec<_>>()) {
        Ok([only]) => only,
        Err(_) => Err(Failure::invalid("give exactly one of aws, outscale, eks, aks, gke and clusterAPI")),
    }
}

fn check_aws(target: &GroupTarget) -> Result<CheckedTarget, Failure> {
    let login = Login::Aws(aws_settings(&target.region, &target.profile, &target.role_arn));
    Ok(CheckedTarget::Group(login, group_choice(target)?))
}

fn check_outscale(target: &GroupTarget) -> Result<CheckedTarget, Failure> {
    if target.role_arn.is_some() {
        return Err(Failure::invalid("Outscale has no `roleARN`").with_hint("choose the account with `profile`"));
    }
    let login = Login::Outscale { region: target.region.clone(), profile: target.profile.clone() };
    Ok(CheckedTarget::Group(login, group_choice(target)?))
}

fn check_eks(target: &EksTarget) -> Result<CheckedTarget, Failure> {
    Ok(CheckedTarget::Eks(aws_settings(&target.region, &target.profile, &target.role_arn), filled(&target.name)?))
}

fn check_aks(target: &AksTarget) -> Result<CheckedTarget, Failure> {
    Ok(CheckedTarget::Aks(AksTarget {
        subscription: target.subscription.as_deref().map(filled).transpose()?,
        resource_group: filled(&target.resource_group)?,
        name: filled(&target.name)?,
    }))
}

fn check_gke(target: &GkeTarget) -> Result<CheckedTarget, Failure> {
    Ok(CheckedTarget::Gke(GkeTarget {
        project: target.project.as_deref().map(filled).transpose()?,
        location: filled(&target.location)?,
        name: filled(&target.name)?,
    }))
}

fn check_cluster_api(target: &ClusterApiTarget) -> Result<CheckedTarget, Failure> {
    let kind = &target.kind;
    if !CLUSTER_API_KINDS.contains(&kind.as_str()) {
        return Err(Failure::invalid(format!("clusterAPI.kind is {}, not `{kind}`", CLUSTER_API_KINDS.join(" or "))));
    }
    filled(&target.namespace)?;
    filled(&target.name)?;
    Ok(CheckedTarget::ClusterApi(target.clone()))
}

fn group_choice(target: &GroupTarget) -> Result<GroupChoice, Failure> {
    let group = selector(target.security_group.as_slice(), target.security_group_tags.as_ref())?;
    let balancer = target.load_balancer.as_deref().map(filled).transpose()?;
    if group.is_empty() && balancer.is_none() {
        return Err(Failure::invalid("give securityGroup, securityGroupTags or loadBalancer"));
    }
    Ok(GroupChoice { group, balancer, max_rules: target.max_rules.map(Into::into) })
}

pub(super) fn check_source(source: &Source, warnings: &mut Vec<String>) -> Result<CheckedSource, Failure> {
    let origin = match (&source.cidr, &source.own_nat, &source.nat) {
        (Some(text), None, None) => SourceKind::Range(check_range(text, warnings)?),
        (None, Some(_), None) => SourceKind::OwnNat,
        (None, None, Some(nat)) => check_nat(nat)?,
        _ => return Err(Failure::invalid("give exactly one of `cidr: RANGE`, `ownNAT: {}` and `nat: {…}`")),
    };
    let description = source.description.as_ref().map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
    Ok(CheckedSource { origin, description: description.filter(|text| !text.is_empty()), nodes: source.nodes })
}

fn check_range(text: &str, warnings: &mut Vec<String>) -> Result<IpNet, Failure> {
    let written = ranges::parse(text).ok_or_else(|| {
        Failure::invalid(format!("{text:?} is not an address or a CIDR"))
            .with_hint("write one like 198.51.100.7, 198.51.100.0/24 or 2001:db8::/48")
    })?;
    let range = written.trunc();
    if ranges::lacks_a_digit(&written) {
        let one = IpNet::from(written.addr());
        let block = ranges::private_block(written.addr()).map(|block| format!("for the private block write {block}; "));
        let block = block.unwrap_or_default();
        return Err(Failure::invalid(format!("{written} would admit all of {range}, {}", ranges::size(&range)))
            .with_hint(format!(
                "{block}for that one address write {one}; if the whole range is meant, write {range}"
            )));
    }
    if written != range {
        warnings.push(format!("{written} has host bits set, and is taken as {range}"));
    }
    if range.addr().is_unspecified() && range.prefix_len() == range.max_prefix_len() {
        warnings.push(format!("{range} admits nobody; to admit everyone, write {}/0", range.addr()));
    }
    if ranges::is_vast(&range) {
        warnings.push(format!("{range} admits {}", ranges::size(&range)));
    }
    Ok(range)
}

fn check_nat(nat: &Nat) -> Result<SourceKind, Failure> {
    let (login, network, network_tags, gateways, gateway_tags) = match (&nat.aws, &nat.outscale) {
        (Some(nat), None) => {
            let login = Login::Aws(aws_settings(&nat.region, &nat.profile, &nat.role_arn));
            (login, &nat.vpc, &nat.vpc_tags, &nat.gateways, &nat.gateway_tags)
        }
        (None, Some(nat)) => {
            let login = Login::Outscale { region: nat.region.clone(), profile: nat.profile.clone() };
            (login, &nat.net, &nat.net_tags, &nat.gateways, &nat.gateway_tags)
        }
        _ => return Err(Failure::invalid("`nat` takes exactly one of aws and outscale")),
    };
    let network = selector(network.as_slice(), network_tags.as_ref())?;
    let gateways = selector(gateways.as_deref().unwrap_or_default(), gateway_tags.as_ref())?;
    if network.is_empty() && gateways.is_empty() {
        return Err(Failure::invalid("`nat` names no network and no gateway")
            .with_hint("give vpc or vpcTags (net or netTags on Outscale), gateways or gatewayTags"));
    }
    Ok(SourceKind::Nat { login, network, gateways })
}

fn selector(ids: &[String], tags: Option<&Tags>) -> Result<Selector, Failure> {
    let ids = ids.iter().map(|id| filled(id)).collect::<Result<_, _>>()?;
    Ok(Selector { ids, tags: tags.cloned().unwrap_or_default() })
}

/// An empty filter would match everything.
fn filled(text: &str) -> Result<String, Failure> {
    let name = Some(text.trim().to_owned()).filter(|name| !name.is_empty());
    name.ok_or_else(|| Failure::invalid("a name or id is empty").with_hint("look for a variable that was not set"))
}

fn aws_settings(region: &Option<String>, profile: &Option<String>, role_arn: &Option<String>) -> AwsSettings {
    AwsSettings { region: region.clone(), profile: profile.clone(), role_arn: role_arn.clone() }
}
