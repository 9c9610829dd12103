//! The kinds of exposure, each with its cause and its fix.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    OpenEndpoint,
    WideRange,
    GoogleCloud,
    DnsEndpoint,
    ConnectGateway,
    RunCommand,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub message: &'static str,
    pub fix: String,
    /// The reason that the file of accepted findings gives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
}

impl Finding {
    /// `cluster` is how gcloud names it, for the fixes that are commands.
    pub(crate) fn new(rule: Rule, cluster: &str) -> Self {
        Self { rule, message: rule.message(), fix: rule.fix().replace("NAME", cluster), accepted: None }
    }
}

impl Rule {
    pub(crate) const ALL: [Self; 6] = [
        Self::OpenEndpoint,
        Self::WideRange,
        Self::GoogleCloud,
        Self::DnsEndpoint,
        Self::ConnectGateway,
        Self::RunCommand,
    ];

    /// Whether strangers reach the API server itself. The other doors ask for a cloud login first.
    pub fn is_severe(self) -> bool {
        matches!(self, Self::OpenEndpoint | Self::WideRange | Self::GoogleCloud)
    }

    pub(crate) fn message(self) -> &'static str {
        match self {
            Self::OpenEndpoint => "The public endpoint admits the whole internet.",
            Self::WideRange => "The public endpoint admits a vast part of the internet, such as a whole /8.",
            Self::GoogleCloud => "The public endpoint admits anyone who has a machine in Google Cloud.",
            Self::DnsEndpoint => "The DNS endpoint takes a Google login from any address.",
            Self::ConnectGateway => "The fleet's Connect gateway takes a Google login from any address.",
            Self::RunCommand => "`az aks command invoke` reaches the API server from any address.",
        }
    }

    pub(crate) fn fix(self) -> &'static str {
        match self {
            Self::OpenEndpoint | Self::WideRange => "`kreach audit --fix DIR` writes an allowlist to review and apply.",
            Self::GoogleCloud => "Run `gcloud container clusters update NAME --no-enable-google-cloud-access`.",
            Self::DnsEndpoint => "Run `gcloud container clusters update NAME --no-enable-dns-access`, or accept it.",
            Self::ConnectGateway => "Review who has gkehub.gateway permissions and accept it, or leave the fleet.",
            Self::RunCommand => "Set the cluster's apiServerAccessProfile.disableRunCommand, or accept it.",
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
