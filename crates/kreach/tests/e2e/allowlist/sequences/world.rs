//! What is really so at one site, the things that befall it, and what must hold whatever kreach is then asked.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use fastrand::Rng;
use kreach_lab::Lab;

use crate::allowlist::site::{CALLER, EVERYONE, OFFICE, Site, manifest};

/// The nodes' ways out, in a network with no NAT gateway.
const PROXIES: [&str; 2] = ["60.1.0.0/22", "60.2.0.0/22"];
const OWN_NAT: &str = "ownNAT";

#[derive(Debug, Clone, PartialEq)]
struct Source {
    /// A range, or [`OWN_NAT`].
    text: String,
    nodes: bool,
}

pub(super) struct World<'a> {
    pub site: Site<'a>,
    pub rng: Rng,
    pub name: String,
    /// All that has happened, to show with a failure.
    pub story: Vec<String>,
    /// The last number of the gateway's address, if there is a gateway.
    gateway: Option<u8>,
    sources: Vec<Source>,
    exclusive: bool,
    is_blind: bool,
    /// The rules that people made by hand.
    by_hand: BTreeSet<String>,
    /// The addresses that have a lease.
    pub leased: BTreeSet<String>,
}

impl<'a> World<'a> {
    /// An open group, and a sound allowlist that has yet to be applied.
    pub(super) fn new(lab: &'a Lab, seed: u64) -> Result<Self> {
        let mut world = Self {
            site: Site::new(lab)?,
            rng: Rng::with_seed(seed),
            name: format!("edge-{seed}"),
            story: vec![format!("seed {seed}")],
            gateway: seed.is_multiple_of(2).then_some(10),
            sources: Vec::new(),
            exclusive: seed % 4 < 2,
            is_blind: false,
            by_hand: BTreeSet::new(),
            leased: BTreeSet::new(),
        };
        world.sources = world.essentials();
        world.sources.extend((0..3).map(|n| Source { text: format!("9.9.9.{n}/32"), nodes: false }));
        if world.gateway.is_none() {
            world.site.outscale.resources().put_nat("nat-1", "vpc-1", "deleted", &[]);
            if seed % 8 > 4 {
                world.admit_by_hand(PROXIES[0]);
            }
        }
        world.site.outscale.resources().admit("sg-1", 22, EVERYONE);
        world.admit_by_hand(EVERYONE);
        Ok(world)
    }

    fn essentials(&self) -> Vec<Source> {
        let nodes = if self.gateway.is_some() { &[OWN_NAT][..] } else { &PROXIES };
        let nodes = nodes.iter().map(|text| Source { text: (*text).to_owned(), nodes: *text != OWN_NAT });
        nodes.chain([Source { text: OFFICE.to_owned(), nodes: false }]).collect()
    }

    fn nodes(&self) -> Vec<String> {
        self.gateway.map_or_else(|| PROXIES.map(Into::into).to_vec(), |last| vec![format!("52.0.0.{last}/32")])
    }

    fn admit_by_hand(&mut self, range: &str) {
        if !self.site.admitted().iter().any(|listed| listed == range) {
            self.site.outscale.resources().admit("sg-1", 6443, range);
            self.by_hand.insert(range.to_owned());
        }
    }

    /// One edit, slip, deletion or deed of someone else's.
    pub(super) fn befall(&mut self) {
        let at = self.rng.usize(..self.sources.len());
        let team = format!("9.9.9.{}/32", self.rng.u8(..8));
        let event = match self.rng.u8(..14) {
            0 | 1 => {
                self.sources.push(Source { text: team.clone(), nodes: false });
                format!("{team} is added")
            }
            2 | 3 if self.sources.len() > 1 => format!("{:?} is deleted", self.sources.remove(at)),
            4 => {
                self.sources.truncate(at + 1);
                format!("the file is cut after source {at}")
            }
            5 => {
                let text = &mut self.sources[at].text;
                *text = text.replacen("60.", "61.", 1).replacen("81.", "18.", 1).replacen("/32", "/3", 1);
                format!("a source is mistyped as {text}")
            }
            6 => {
                self.exclusive = !self.exclusive;
                format!("exclusive is {}", self.exclusive)
            }
            7 => {
                let range =
                    if self.rng.bool() { EVERYONE.to_owned() } else { format!("7.7.7.{}/32", self.rng.u8(..4)) };
                self.admit_by_hand(&range);
                format!("someone admits {range}")
            }
            8 => {
                self.site.outscale.resources().rules("sg-1").retain(|(.., range)| *range != team);
                format!("someone revokes {team}")
            }
            9 if let Some(last) = &mut self.gateway => {
                *last += 1;
                self.site.outscale.resources().put_nat("nat-1", "vpc-1", "available", &[&format!("52.0.0.{last}")]);
                "the gateway gets another address".to_owned()
            }
            10 => {
                self.is_blind = true;
                self.site.outscale.account().deny("ReadNatServices");
                "gateways can no longer be read".to_owned()
            }
            _ => {
                self.mend();
                "the file and the rights are mended".to_owned()
            }
        };
        self.story.push(event);
    }

    pub(super) fn mend(&mut self) {
        self.sources.retain(|source| source.text.starts_with("9.") && source.text.ends_with("/32"));
        self.sources.extend(self.essentials());
        self.is_blind = false;
        self.site.outscale.account().allow("ReadNatServices");
    }

    /// Whether nothing is amiss with the file or the rights.
    pub(super) fn is_sound(&self) -> bool {
        let has_essentials = self.essentials().iter().all(|source| self.sources.contains(source));
        has_essentials && !self.is_blind && !self.is_malformed()
    }

    pub(super) fn is_malformed(&self) -> bool {
        self.sources.iter().any(|source| source.text.ends_with("/3"))
    }

    /// The description makes each manifest a new generation.
    pub(super) fn manifest(&self, target: &str) -> String {
        let source = |Source { text, nodes }: &Source| {
            let origin = if text == OWN_NAT { "ownNAT: {}".to_owned() } else { format!("cidr: {text}") };
            format!("{{ {origin}, nodes: {nodes}, description: step {} }}, ", self.story.len())
        };
        let from: String = self.sources.iter().map(source).collect();
        manifest(&self.name, target, &format!("from: [{from}], exclusive: {}", self.exclusive))
    }

    /// The ranges that the file appears to list.
    fn wanted(&self) -> BTreeSet<String> {
        let ranges = |source: &Source| if source.text == OWN_NAT { self.nodes() } else { vec![source.text.clone()] };
        self.sources.iter().flat_map(ranges).collect()
    }

    pub(super) fn is_open(&self) -> bool {
        self.site.admitted().iter().any(|range| range == EVERYONE)
    }

    /// Holds each single write since the last call against the invariants. `before` is what was admitted then.
    pub(super) fn check_writes(&mut self, before: &[String]) -> Result<()> {
        let history = std::mem::take(&mut self.site.outscale.resources().history);
        let wanted = self.wanted();
        let mut earlier = before;
        for later in &history {
            for needed in self.nodes().into_iter().chain([format!("{CALLER}/32")]) {
                ensure!(!admits(earlier, &needed)? || admits(later, &needed)?, "{needed} was cut off by {later:?}");
            }
            for added in later.iter().filter(|range| !earlier.contains(range)) {
                ensure!(wanted.contains(added) || self.leased.contains(added), "nobody asked for {added}");
            }
            for removed in earlier.iter().filter(|range| !later.contains(range)) {
                ensure!(!self.leased.contains(removed), "the lease of {removed} was cut short");
                ensure!(!self.by_hand.remove(removed) || self.exclusive, "{removed} was someone else's");
            }
            earlier = later;
        }
        ensure!(self.site.outscale.resources().admitted("sg-1", 22) == [EVERYONE], "another port was changed");
        Ok(())
    }

    /// What must hold when kreach says that it has done what the file says. `others` may keep entries too.
    pub(super) fn check_applied(&self, has_other_lists: bool) -> Result<()> {
        let admitted = BTreeSet::from_iter(self.site.admitted());
        let mut expected = &self.wanted() | &self.leased;
        ensure!(admitted.is_superset(&expected), "success was reported, but only {admitted:?} are admitted");
        expected.extend(self.by_hand.iter().filter(|_| !self.exclusive).cloned());
        let may_keep_more = has_other_lists && !self.exclusive;
        ensure!(may_keep_more || admitted == expected, "success was reported, but {admitted:?} are admitted");
        Ok(())
    }
}

/// Worked out here, so as to share no arithmetic with kreach.
fn admits(rules: &[String], range: &str) -> Result<bool> {
    let (first, last) = bounds(range)?;
    let rules = rules.iter().map(|rule| bounds(rule)).collect::<Result<Vec<_>>>()?;
    Ok(rules.iter().any(|(from, to)| *from <= first && last <= *to))
}

fn bounds(range: &str) -> Result<(u64, u64)> {
    let (address, length) = range.split_once('/').unwrap_or((range, "32"));
    let first = u64::from(address.parse::<Ipv4Addr>()?.to_bits());
    Ok((first, first + (1 << (32 - length.parse::<u32>()?)) - 1))
}
