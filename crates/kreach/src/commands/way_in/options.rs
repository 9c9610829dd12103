//! The options of `up` that override what it would work out.

use std::io::Read;
use std::path::PathBuf;

use clap::ValueEnum;
use kreach_provision::{Options, Package, Route};

use crate::relay_zip::{self, Architecture};
use kreach_console::error::{Error, Result};

/// Lambda's limit on a zip that is sent with the call.
const MAX_ZIP_BYTES: u64 = 50 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "What to make")]
pub(super) struct Overrides {
    /// A subnet of the cluster's VPC; for `lambda`, may be repeated [default: the cluster's own]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    subnet: Vec<String>,
    /// Which of the cluster's security groups gains a rule [default: the one that EKS made]
    #[arg(long, value_name = "ID")]
    security_group: Option<String>,
    /// A tag for everything that is made; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = tag)]
    tag: Vec<(String, String)>,
    /// A permissions boundary for the new role
    #[arg(long, value_name = "ARN", value_parser = iam_arn, conflicts_with = "role")]
    permissions_boundary: Option<String>,
    /// A role for the function or the instance, in place of a new one. kreach never changes or removes it
    #[arg(long, value_name = "ARN", value_parser = iam_arn)]
    pub role: Option<String>,
    /// For `lambda`: the function's architecture [default: x86_64]
    #[arg(long, value_enum)]
    architecture: Option<Architecture>,
    /// For `lambda`: a zip from `kreach relay package` [default: the relay of this kreach]
    #[arg(long, value_name = "FILE.zip")]
    package: Option<PathBuf>,
    /// For `ssm`: the instance's type [default: t4g.micro]
    #[arg(long, value_name = "TYPE")]
    instance_type: Option<String>,
    /// For `ssm`: whether to make the endpoints of Session Manager [default: only if there is no other way to it]
    #[arg(long, value_name = "BOOL")]
    vpc_endpoints: Option<bool>,
    /// For `ssm`: the bastion stops itself after this long with no session, or with 0 never [default: 30]
    #[arg(long, value_name = "N", value_parser = idle_minutes)]
    idle_minutes: Option<u32>,
}

impl Overrides {
    /// Fails if one is for the other route.
    pub(super) fn options(&self, route: Route) -> Result<Options> {
        let for_one_route = [
            ("--architecture", Route::Lambda, self.architecture.is_some()),
            ("--package", Route::Lambda, self.package.is_some()),
            ("--instance-type", Route::Ssm, self.instance_type.is_some()),
            ("--vpc-endpoints", Route::Ssm, self.vpc_endpoints.is_some()),
            ("--idle-minutes", Route::Ssm, self.idle_minutes.is_some()),
        ];
        if let Some((option, its, _)) = for_one_route.into_iter().find(|(_, its, is_given)| *is_given && *its != route)
        {
            return Err(
                Error::usage(format!("{option} is for the `{its}` route")).with_hint(format!("add `--route {its}`"))
            );
        }
        Ok(Options {
            subnets: self.subnet.clone(),
            security_group: self.security_group.clone(),
            tags: self.tag.iter().cloned().collect(),
            permissions_boundary: self.permissions_boundary.clone(),
            role: self.role.clone(),
            architecture: self.architecture.map(|architecture| architecture.to_string()),
            instance_type: self.instance_type.clone(),
            vpc_endpoints: self.vpc_endpoints,
            idle_minutes: self.idle_minutes,
        })
    }

    pub(super) fn package(&self, architecture: &str) -> Result<Package> {
        let architecture = Architecture::from_str(architecture, false).map_err(Error::failed)?;
        let Some(path) = &self.package else { return Ok(Package::new(&relay_zip::own(architecture)?)) };
        let mut zip = Vec::new();
        fs_err::File::open(path)
            .and_then(|file| file.take(MAX_ZIP_BYTES).read_to_end(&mut zip))
            .map_err(Error::usage)?;
        relay_zip::check(&zip, architecture).map_err(|why| {
            Error::usage(format!("Lambda could not start {}: {why}", path.display()))
                .with_hint("write it with `kreach relay package`")
        })?;
        Ok(Package::new(&zip))
    }
}

fn tag(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    if key == "Name" || key.starts_with("kreach.dev/") || key.starts_with("aws:") {
        return Err("kreach or AWS sets that tag itself");
    }
    Ok((key.to_owned(), value.to_owned()))
}

fn iam_arn(text: &str) -> std::result::Result<String, &'static str> {
    let is_arn = text.starts_with("arn:") && text.split(':').nth(2) == Some("iam") && text.contains('/');
    if is_arn { Ok(text.to_owned()) } else { Err("give the whole ARN, as in arn:aws:iam::123456789012:role/NAME") }
}

/// A bastion that stopped sooner might never get to take a session.
fn idle_minutes(text: &str) -> std::result::Result<u32, &'static str> {
    text.parse().ok().filter(|minutes| *minutes == 0 || (5..=10_080).contains(minutes)).ok_or("give 0, or 5 to 10080")
}
