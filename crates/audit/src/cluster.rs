//! A cluster and its doors, in the same terms for every cloud.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use kreach_allowlist::{Coverage, parse_range};
use kreach_net::Failure;
use serde::Serialize;
use serde_json::Value;

use crate::finding::{Finding, Rule};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cloud {
    Aws,
    Azure,
    Google,
}

impl Cloud {
    pub const ALL: [Self; 3] = [Self::Aws, Self::Azure, Self::Google];

    /// Its Kubernetes service, as an allowlist's target names it.
    pub fn service(self) -> &'static str {
        match self {
            Self::Aws => "eks",
            Self::Azure => "aks",
            Self::Google => "gke",
        }
    }
}

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Cloud {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|cloud| cloud.to_string() == name).ok_or("write aws, azure or google")
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Cluster {
    /// Its ARN, resource id or whole name.
    pub id: String,
    pub cloud: Cloud,
    /// Its account, subscription or project.
    pub account: String,
    pub location: String,
    pub name: String,
    /// Only those that are open.
    pub doors: Vec<Door>,
    /// On EKS, where principals are mapped: `aws-auth`, `access entries`, or both.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub logins: Vec<&'static str>,
    pub findings: Vec<Finding>,
    /// What names it as an allowlist's target.
    #[serde(skip)]
    pub(crate) target: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "door", rename_all = "kebab-case")]
pub enum Door {
    PublicEndpoint {
        ranges: Vec<IpNet>,
    },
    PrivateEndpoint,
    /// The public endpoint admits every address of Google Cloud's customers, besides its ranges.
    GoogleCloud,
    DnsEndpoint,
    ConnectGateway,
    RunCommand,
}

impl Door {
    /// An empty list admits everyone. An entry that is no range could mean anything, so it is an error.
    pub(crate) fn public<'a>(listed: impl IntoIterator<Item = &'a str>) -> Result<Self, Failure> {
        let parse = |text| {
            parse_range(text).ok_or_else(|| Failure::invalid(format!("it lists {text:?}, which is not a CIDR range")))
        };
        let ranges: Vec<_> = listed.into_iter().map(|text| Ok(parse(text)?.trunc())).collect::<Result<_, Failure>>()?;
        Ok(Self::PublicEndpoint { ranges: if ranges.is_empty() { vec![IpNet::default()] } else { ranges } })
    }

    /// Ranges are judged together: two halves of the internet are all of it.
    pub(crate) fn broken_rule(&self) -> Option<Rule> {
        match self {
            Self::PublicEndpoint { ranges } => match ranges.iter().copied().collect::<Coverage>() {
                admitted if admitted.admits_everyone() => Some(Rule::OpenEndpoint),
                admitted => admitted.is_vast().then_some(Rule::WideRange),
            },
            Self::PrivateEndpoint => None,
            Self::GoogleCloud => Some(Rule::GoogleCloud),
            Self::DnsEndpoint => Some(Rule::DnsEndpoint),
            Self::ConnectGateway => Some(Rule::ConnectGateway),
            Self::RunCommand => Some(Rule::RunCommand),
        }
    }
}

/// Who can connect by it, in a few words.
impl fmt::Display for Door {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PublicEndpoint { .. } if self.broken_rule() == Some(Rule::OpenEndpoint) => f.write_str("everyone"),
            Self::PublicEndpoint { ranges } => match &ranges[..] {
                [only] => write!(f, "{only}"),
                [first, second] => write!(f, "{first}, {second}"),
                more => write!(f, "{} ranges", more.len()),
            },
            Self::PrivateEndpoint => f.write_str("its network"),
            Self::GoogleCloud => f.write_str("all of Google Cloud"),
            Self::DnsEndpoint => f.write_str("DNS endpoint"),
            Self::ConnectGateway => f.write_str("Connect gateway"),
            Self::RunCommand => f.write_str("run command"),
        }
    }
}

impl Cluster {
    pub(crate) fn with_doors(self, doors: Vec<Door>) -> Self {
        let for_gcloud = format!("{} --location {} --project {}", self.name, self.location, self.account);
        let findings = doors.iter().filter_map(Door::broken_rule).map(|rule| Finding::new(rule, &for_gcloud)).collect();
        Self { doors, findings, ..self }
    }

    pub(crate) fn new(cloud: Cloud, id: String, [account, location, name]: [&str; 3], target: Value) -> Self {
        Self {
            id,
            cloud,
            account: account.to_owned(),
            location: location.to_owned(),
            name: name.to_owned(),
            doors: Vec::new(),
            logins: Vec::new(),
            findings: Vec::new(),
            target,
        }
    }

    /// Those of its public endpoint.
    pub fn ranges(&self) -> &[IpNet] {
        let public = self.doors.iter().find_map(|door| match door {
            Door::PublicEndpoint { ranges } => Some(&ranges[..]),
            _ => None,
        });
        public.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_judged_together() {
        let rule = |listed: &str| Door::public(listed.split_whitespace()).unwrap().broken_rule();
        for open in ["", "0.0.0.0/0", "0.0.0.0/1 128.0.0.0/1", "81.2.69.0/24 ::/0", "9.9.9.9/0"] {
            assert_eq!(rule(open), Some(Rule::OpenEndpoint), "{open}");
        }
        for wide in ["0.0.0.0/1", "9.0.0.0/8", "9.0.0.0/9 11.0.0.0/9", "2600::/12"] {
            assert_eq!(rule(wide), Some(Rule::WideRange), "{wide}");
        }
        for narrow in ["0.0.0.0/32", "81.2.69.7", "10.0.0.0/8 172.16.0.0/12", "9.0.0.0/9", "2001:db8::/32"] {
            assert_eq!(rule(narrow), None, "{narrow}");
        }
        assert!(Door::public(["AzureCloud"]).is_err());
    }
}
