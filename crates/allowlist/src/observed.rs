//! What stands in front of the port now, in the same terms for every target.

use std::collections::BTreeSet;
use std::fmt;

use ipnet::IpNet;
use kreach_net::Failure;
use serde::{Serialize, Serializer};

use super::claim::Claim;

/// Whom an entry admits.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Peer {
    Range(IpNet),
    /// The members of a security group.
    Group(String),
    /// A prefix list. Its ranges are side doors.
    PrefixList(String),
    /// Whoever a service of the cloud lets through, from any address.
    Service(&'static str),
}

impl Peer {
    pub(super) fn range(&self) -> Option<IpNet> {
        if let Self::Range(range) = self { Some(*range) } else { None }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(range) => f.pad(&range.to_string()),
            Self::Group(id) | Self::PrefixList(id) => f.pad(id),
            Self::Service(name) => f.pad(name),
        }
    }
}

impl Serialize for Peer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// An entry for exactly this port, in the list that kreach edits.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub peer: Peer,
    pub claims: Vec<Claim>,
    /// What the target calls it when asked to change it.
    pub handle: String,
    pub description: Option<String>,
}

/// Something else that admits the port. kreach reports it and never edits it.
#[derive(Debug, Clone, Serialize)]
pub struct SideDoor {
    pub source: Peer,
    pub why: String,
    #[serde(skip)]
    pub(super) permanence: Permanence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Permanence {
    Lasting,
    /// A Cluster API provider keeps it there by itself.
    Supplied,
    /// A Cluster API provider removes it when it next looks.
    Passing,
    /// It counts as exposure, but not as access that anyone can rely on: its load balancer may not be the API's, a
    /// provider keeps it only temporarily, or it takes a machine in the cloud.
    Uncertain,
}

#[derive(Debug, Clone)]
pub(super) struct Quota {
    pub limit: usize,
    /// Entries in use, on any port: IPv4, then IPv6.
    pub used: [usize; 2],
    /// Whether each family has the limit to itself.
    pub per_family: bool,
    pub hint: &'static str,
}

impl Quota {
    /// That of a managed cluster's one list.
    pub(super) fn of_list(limit: usize, entries: &[Entry]) -> Self {
        Self { limit, used: [entries.len(), 0], per_family: false, hint: "merge or remove some ranges" }
    }
}

/// How the cluster's own nodes come to the port.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum NodePath {
    #[default]
    ThroughNat,
    /// From their own addresses, to an internal load balancer.
    Inside,
    /// By one or the other: the load balancers are of both kinds, or cannot be read.
    Either,
    /// They use another endpoint.
    Elsewhere,
}

/// What is known of the load balancers that the entries filter. All of it is false or empty where there is none.
#[derive(Debug, Clone, Default)]
pub(super) struct Balancers {
    /// Their listeners.
    pub ports: Vec<u16>,
    pub are_public: bool,
    pub are_ipv4_only: bool,
    /// Those that listen on the port and share the group, when there is more than the one that the target names.
    pub sharing: Vec<String>,
    /// The target names one load balancer, so those in `sharing` were not meant to be restricted.
    pub is_one_meant: bool,
}

#[derive(Debug, Clone)]
pub(super) struct PortClaim {
    pub port: u16,
    pub range: IpNet,
    pub claim: Claim,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Observed {
    /// The target, for people.
    pub title: String,
    pub port: u16,
    pub entries: Vec<Entry>,
    /// Claims whose entry is not there, as an interrupted run leaves them.
    pub leftovers: Vec<(IpNet, Claim)>,
    /// Claims on the group's rules for other ports, as a change of `port` leaves them.
    pub on_other_ports: Vec<PortClaim>,
    pub side_doors: Vec<SideDoor>,
    /// Entries that are listed, but that a provider has yet to put in force.
    pub not_in_force: Vec<IpNet>,
    pub quota: Option<Quota>,
    pub node_path: NodePath,
    /// Some nodes are outside the cloud, and come from addresses that it does not know.
    pub has_hybrid_nodes: bool,
    pub balancers: Balancers,
    /// Why the port, which the allowlist does not give, is too doubtful to act on.
    pub unclear_port: Option<Failure>,
    /// Other ports that admit everyone, and that are likelier to be the API's than this one.
    pub open_rivals: Vec<u16>,
    /// The list filters a private endpoint too, which sees callers under their private addresses.
    pub filters_private_endpoint: bool,
    pub takes_ipv6: bool,
    pub refuses_private_ranges: bool,
    /// An empty list admits everyone.
    pub empty_is_open: bool,
    /// The list is empty, and its entries stand for that default.
    pub is_defaulted: bool,
    /// The whole list is replaced in one step, so additions need not come first.
    pub atomic: bool,
    /// Listing a range that the provider supplies would make a duplicate rule.
    pub refuses_supplied_ranges: bool,
    /// Why kreach must not write here at all.
    pub read_only: Option<Failure>,
    pub warnings: Vec<String>,
}

impl Observed {
    /// Sorts claims that are stored apart from their entries.
    pub(super) fn attach(&mut self, claims: Vec<(IpNet, Claim)>) {
        for (range, claim) in claims {
            match self.entries.iter_mut().find(|entry| entry.peer.range() == Some(range)) {
                Some(entry) => entry.claims.push(claim),
                None => self.leftovers.push((range, claim)),
            }
        }
    }

    /// The claims on every entry, on this port and on others.
    pub(super) fn claims(&self) -> impl Iterator<Item = PortClaim> {
        let here = self.entries.iter().flat_map(|entry| {
            let claims = entry.claims.iter().cloned();
            claims.filter_map(|claim| Some(PortClaim { port: self.port, range: entry.peer.range()?, claim }))
        });
        here.chain(self.on_other_ports.iter().cloned())
    }

    /// Warnings about the entries that the allowlist `list` left on other ports.
    pub(super) fn stranded(&self, list: &str) -> Vec<String> {
        let ours = self.on_other_ports.iter().filter(|made| made.claim.list_name() == Some(list));
        let ports: BTreeSet<_> = ours.map(|made| made.port).collect();
        let tell = |port| {
            format!(
                "this allowlist left entries on port {port}; if the API has left it, `remove --port {port}` removes them"
            )
        };
        ports.into_iter().map(tell).collect()
    }

    /// Warnings about open ports that a wrong `port` would hide.
    pub(super) fn open_elsewhere(&self) -> Vec<String> {
        let own = self.port;
        let tell = |port| format!("port {port} admits everyone, and this allowlist guards only {own}; check `port`");
        self.open_rivals.iter().map(tell).collect()
    }

    pub(super) fn doors(&self, standings: &[Permanence]) -> impl Iterator<Item = IpNet> {
        self.side_doors
            .iter()
            .filter(|door| standings.contains(&door.permanence))
            .filter_map(|door| door.source.range())
    }
}

impl Entry {
    /// Whether no allowlist and no lease made it.
    pub(super) fn is_foreign(&self) -> bool {
        self.claims.iter().all(Claim::is_borrowed)
    }

    /// An entry known only by its text. Text that is no range is kept, like a prefix list.
    pub(super) fn listed(text: &str) -> Self {
        let peer = super::ranges::parse(text).map(|range| Peer::Range(range.trunc()));
        let peer = peer.unwrap_or_else(|| Peer::PrefixList(text.to_owned()));
        Self { peer, claims: Vec::new(), handle: text.to_owned(), description: None }
    }
}
