//! What a way in should be. Each choice is the user's, else that of the way that exists, else worked out.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use kreach_cloud::aws::Aws;
use kreach_net::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::call::Call;
use crate::network;
use crate::observed::Observed;
use crate::site::Site;
use crate::way::{OWNER_TAG, Route, Tags, Way};

pub(crate) const DEFAULT_INSTANCE_TYPE: &str = "t4g.micro";
const DEFAULT_IDLE_MINUTES: u32 = 30;
/// Records the setting on the instance, whose user data would take another permission to read.
pub(crate) const IDLE_TAG: &str = "kreach.dev/idle-minutes";
const IMAGE_PARAMETER: &str = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default";

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub subnets: Vec<String>,
    /// Which of the cluster's security groups gains a rule.
    pub security_group: Option<String>,
    pub tags: Tags,
    pub permissions_boundary: Option<String>,
    /// The ARN of a role to use in place of a new one.
    pub role: Option<String>,
    /// The function's.
    pub architecture: Option<String>,
    pub instance_type: Option<String>,
    pub vpc_endpoints: Option<bool>,
    /// With 0, the bastion never stops itself.
    pub idle_minutes: Option<u32>,
}

pub struct Design {
    pub way: Way,
    pub(crate) site: Site,
    pub(crate) cluster_group: String,
    pub(crate) subnets: Vec<String>,
    /// The user's.
    pub(crate) tags: Tags,
    pub(crate) permissions_boundary: Option<String>,
    pub(crate) given_role: Option<String>,
    pub(crate) machine: Machine,
    /// Makes a repeated call of this run harmless. One from the way's name would outlive `down`, and spoil the next `up`.
    pub(crate) client_token: String,
}

pub(crate) enum Machine {
    Relay { architecture: String, package: Package },
    Bastion(Bastion),
}

pub(crate) struct Bastion {
    pub instance_type: String,
    pub image: String,
    /// If it needs endpoints of its own, the ranges that they admit.
    pub endpoint_clients: Option<Vec<String>>,
    pub idle_minutes: u32,
}

/// The relay's zip and its SHA-256, both in base64.
#[derive(Default)]
pub struct Package {
    pub(crate) zip: String,
    pub(crate) digest: String,
}

impl Package {
    pub fn new(zip: &[u8]) -> Self {
        Self { zip: BASE64_STANDARD.encode(zip), digest: BASE64_STANDARD.encode(digest(&SHA256, zip)) }
    }
}

impl Design {
    /// A relay has no code until [`Design::set_package`].
    pub async fn work_out(
        aws: &Aws,
        site: &Site,
        way: Way,
        options: Options,
        observed: &Observed,
    ) -> Result<Self, Failure> {
        check_site(site, observed)?;
        check_unchanged(&options, observed)?;
        if let Some(arn) = &options.role {
            check_role_exists(aws, arn).await?;
        }
        let (subnets, machine) = match way.route {
            Route::Lambda => relay(aws, site, &options, observed).await?,
            Route::Ssm => bastion(aws, site, &options, observed).await?,
        };
        let function_role = observed.function.as_ref().map(|function| &function.configuration.role);
        let profile_role = observed.profile.iter().flat_map(|profile| &profile.roles).map(|role| &role.arn);
        let role_in_use = profile_role.chain(function_role).find(|arn| **arn != way.role_arn());
        // A run that finishes another's work gives the rest the same tags.
        let earlier_tags = observed.log_group.as_ref().map(|it| &it.tags).or(observed.role.as_ref().map(|it| &it.tags));
        let mut tags = earlier_tags.or(observed.group.as_ref().map(|it| &it.tags)).cloned().unwrap_or_default();
        tags.retain(|key, _| key != OWNER_TAG && !key.starts_with("aws:"));
        tags.extend(options.tags);
        Ok(Self {
            cluster_group: cluster_group(site, options.security_group, observed)?,
            site: site.clone(),
            subnets,
            tags,
            permissions_boundary: options.permissions_boundary.or_else(|| observed.role.as_ref()?.boundary().cloned()),
            given_role: options.role.or(role_in_use.cloned()),
            machine,
            client_token: uuid::Uuid::new_v4().simple().to_string(),
            way,
        })
    }

    /// `None` unless it is a relay.
    pub fn architecture(&self) -> Option<&str> {
        match &self.machine {
            Machine::Relay { architecture, .. } => Some(architecture),
            Machine::Bastion(_) => None,
        }
    }

    pub fn set_package(&mut self, new: Package) {
        if let Machine::Relay { package, .. } = &mut self.machine {
            *package = new;
        }
    }

    /// The user's, and the one that says whose a resource is.
    pub(crate) fn all_tags(&self) -> Tags {
        self.tags.clone().into_iter().chain([(OWNER_TAG.to_owned(), self.way.owner())]).collect()
    }

    pub(crate) fn role_arn(&self) -> String {
        self.given_role.clone().unwrap_or_else(|| self.way.role_arn())
    }
}

fn check_site(site: &Site, observed: &Observed) -> Result<(), Failure> {
    if !site.network.endpoint_private_access {
        return Err(Failure::invalid(format!("{} has no private endpoint for a way in to lead to", site.name))
            .with_hint(
                "turn it on: `aws eks update-cluster-config --resources-vpc-config endpointPrivateAccess=true`",
            ));
    }
    match observed.groups().find(|group| group.vpc_id != site.network.vpc_id) {
        Some(group) => {
            Err(Failure::invalid(format!("the way in is in {}, and the cluster has left that VPC", group.vpc_id))
                .with_hint("remove it with `kreach down`, and then run this again"))
        }
        None => Ok(()),
    }
}

/// AWS would refuse it only halfway through, and with the words that it uses for a role that is too new.
async fn check_role_exists(aws: &Aws, arn: &str) -> Result<(), Failure> {
    let call = Call::iam("GetRole").with("RoleName", arn.rsplit('/').next().unwrap_or_default());
    let found = call.read::<IgnoredAny>(aws, arn).await?;
    found.map(drop).ok_or_else(|| Failure::invalid(format!("there is no role {arn}")).with_hint("check --role"))
}

/// These are set only when a resource is made, and an option that does nothing must not look as if it had.
fn check_unchanged(options: &Options, observed: &Observed) -> Result<(), Failure> {
    let differs = |wanted: Option<&String>, found: Option<&String>| wanted.is_some() && wanted != found;
    let role = observed.role.as_ref();
    let instance = observed.instances.first();
    let tagged = [
        role.map(|it| &it.tags),
        observed.log_group.as_ref().map(|it| &it.tags),
        observed.group.as_ref().map(|it| &it.tags),
    ];
    let lacks_a_tag = |tags: &Tags| options.tags.iter().any(|(key, value)| tags.get(key) != Some(value));
    let idle_minutes = options.idle_minutes.map(|minutes| minutes.to_string());
    let profile_role = observed.profile.as_ref().and_then(|profile| profile.roles.first());
    let changes = [
        ("--tag", tagged.into_iter().flatten().any(lacks_a_tag)),
        (
            "--permissions-boundary",
            role.is_some_and(|it| differs(options.permissions_boundary.as_ref(), it.boundary())),
        ),
        ("--role", role.or(profile_role).is_some_and(|it| differs(options.role.as_ref(), Some(&it.arn)))),
        ("--subnet", instance.is_some_and(|it| differs(options.subnets.first(), it.subnet_id.as_ref()))),
        (
            "--instance-type",
            instance.is_some_and(|it| differs(options.instance_type.as_ref(), it.instance_type.as_ref())),
        ),
        ("--idle-minutes", instance.is_some_and(|it| differs(idle_minutes.as_ref(), it.tags.get(IDLE_TAG)))),
        ("--vpc-endpoints", options.vpc_endpoints == Some(false) && observed.endpoints_group.is_some()),
    ];
    match changes.into_iter().find(|(_, is_changed)| *is_changed) {
        Some((option, _)) => Err(Failure::invalid(format!("{option} cannot change the way in that exists"))
            .with_hint("leave it out, or run `kreach down` first")),
        None => Ok(()),
    }
}

fn cluster_group(site: &Site, chosen: Option<String>, observed: &Observed) -> Result<String, Failure> {
    let groups = site.network.security_groups();
    let in_use = groups.iter().find(|id| observed.rules.iter().any(|rule| rule.group_id == ***id));
    match chosen {
        Some(id) if groups.contains(&&id) => Ok(id),
        Some(id) => Err(Failure::invalid(format!("{id} is not one of the cluster's security groups, {groups:?}"))),
        None => in_use
            .or(groups.first())
            .map(ToString::to_string)
            .ok_or_else(|| Failure::invalid("the cluster has no security group")),
    }
}

async fn relay(
    aws: &Aws,
    site: &Site,
    options: &Options,
    observed: &Observed,
) -> Result<(Vec<String>, Machine), Failure> {
    let existing = observed.function.as_ref().map(|function| &function.configuration).filter(|it| it.state != "Failed");
    let subnets = match (&options.subnets[..], existing) {
        ([], Some(function)) if !function.vpc_config.subnet_ids.is_empty() => function.vpc_config.subnet_ids.clone(),
        (chosen, _) => {
            let found = network::subnets(aws, site, chosen).await?;
            let found = if chosen.is_empty() { network::one_in_each_zone(found) } else { found };
            found.into_iter().map(|subnet| subnet.subnet_id).collect()
        }
    };
    let architecture = options.architecture.as_ref().or(existing.and_then(|function| function.architectures.first()));
    let architecture = architecture.map_or("x86_64", String::as_str).to_owned();
    Ok((subnets, Machine::Relay { architecture, package: Package::default() }))
}

async fn bastion(
    aws: &Aws,
    site: &Site,
    options: &Options,
    observed: &Observed,
) -> Result<(Vec<String>, Machine), Failure> {
    if options.subnets.len() > 1 {
        return Err(Failure::invalid("a bastion is in one subnet").with_hint("give --subnet once"));
    }
    let existing = observed.instances.first();
    let instance_type = options.instance_type.as_ref().or(existing.and_then(|it| it.instance_type.as_ref()));
    let instance_type = instance_type.map_or(DEFAULT_INSTANCE_TYPE, String::as_str).to_owned();
    // An endpoint takes an address, so a run that finishes another's work could otherwise prefer another subnet.
    let of_endpoint = observed.endpoints.first().and_then(|endpoint| endpoint.subnets.first());
    let chosen = existing.and_then(|it| it.subnet_id.as_ref()).or(options.subnets.first()).or(of_endpoint);
    let chosen = Vec::from_iter(chosen.cloned());
    let placement = network::place(aws, site, &network::subnets(aws, site, &chosen).await?, &instance_type).await?;
    let needs_endpoints = match options.vpc_endpoints {
        Some(wanted) => wanted,
        None if observed.endpoints_group.is_some() || existing.is_some() => observed.endpoints_group.is_some(),
        None => !placement.has_way_out && !network::has_agent_endpoints(aws, site).await?,
    };
    let idle_minutes = existing.and_then(|it| it.tags.get(IDLE_TAG)?.parse().ok());
    let bastion = Bastion {
        image: latest_image(aws, &instance_type).await?,
        instance_type,
        endpoint_clients: if needs_endpoints { Some(network::ranges(aws, site).await?) } else { None },
        idle_minutes: options.idle_minutes.or(idle_minutes).unwrap_or(DEFAULT_IDLE_MINUTES),
    };
    Ok((vec![placement.subnet], Machine::Bastion(bastion)))
}

/// Graviton's families have a `g` after their generation, as in `t4g` and `c7gn`.
pub(crate) fn is_arm(instance_type: &str) -> bool {
    let family = instance_type.split('.').next().unwrap_or_default();
    family == "a1" || family.split(|c: char| c.is_ascii_digit()).nth(1).is_some_and(|rest| rest.starts_with('g'))
}

async fn latest_image(aws: &Aws, instance_type: &str) -> Result<String, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Reply {
        parameter: Parameter,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Parameter {
        value: String,
    }
    let name = format!("{IMAGE_PARAMETER}-{}", if is_arm(instance_type) { "arm64" } else { "x86_64" });
    let reply = Call::ssm("GetParameter", json!({ "Name": name })).read::<Reply>(aws, &name).await?;
    reply.map(|reply| reply.parameter.value).ok_or_else(|| Failure::missing(format!("this region has no {name}")))
}
