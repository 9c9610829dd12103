//! Evaluates ssh_config(5) for one host, as `ssh -N` would.
//!
//! Read here because the published parsers fold a `Match` block into the `Host` block above it, which would send a
//! login to the wrong machine, and lose the quoting of a ProxyCommand.

mod canonical;
mod criteria;
mod keywords;
mod line;
mod local;
mod reader;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::HashMap;
use std::path::PathBuf;

use kreach_net::Failure;
use kreach_values::spec::parse_port;
pub(super) use line::{Line, matches_host_list, matches_list};
pub(super) use local::{Account, Machine, ThisMachine};
pub(super) use reader::load;

/// What kreach.yaml or a ProxyJump line says. It wins over ssh_config, as ssh's command line does.
#[derive(Debug, Clone, Default)]
pub(super) struct Request {
    /// `None` for the machine that the hop before ends on, which takes only the lines that apply to every host.
    pub alias: Option<String>,
    pub user: Option<String>,
    pub port: Option<u16>,
    /// Whether the connection starts on this machine.
    pub is_first_hop: bool,
}

/// How a first hop's connection is carried, when it is not plain TCP.
pub(super) enum Proxy<'a> {
    Command(&'a Line),
    Jump(&'a Line),
}

/// The lines that apply to one host.
#[derive(Debug)]
pub(super) struct HostConfig {
    request: Request,
    account: Account,
    /// The host's name after HostName and canonicalisation, once the first pass is over.
    final_host: Option<String>,
    /// `User` with its tokens filled in, once every line is read.
    final_user: Option<String>,
    /// By lower-case keyword, in the order read.
    lines: HashMap<String, Vec<Line>>,
    pub warnings: Vec<String>,
}

impl HostConfig {
    fn new(request: Request, account: Account) -> Self {
        Self { request, account, final_host: None, final_user: None, lines: HashMap::new(), warnings: Vec::new() }
    }

    fn add(&mut self, line: Line) {
        // Whichever of the two comes first switches off the other, except that `ProxyJump none` switches off nothing.
        let is_excluded = match line.keyword.as_str() {
            "proxyjump" => self.lines.contains_key("proxycommand"),
            "proxycommand" => self.setting("proxyjump").is_some(),
            _ => false,
        };
        let lines = self.lines.entry(line.keyword.clone());
        if !is_excluded {
            let lines = lines.or_default();
            let adds_up = keywords::ADDING_UP.contains(&line.keyword.as_str());
            if lines.is_empty() || (adds_up && lines.iter().all(|other| other.value() != line.value())) {
                lines.push(line);
            }
        }
    }

    /// The first line for a keyword, which is the one that counts.
    pub(super) fn line(&self, keyword: &str) -> Option<&Line> {
        self.all(keyword).first()
    }

    /// The same, for the keywords that `none` switches off.
    pub(super) fn setting(&self, keyword: &str) -> Option<&Line> {
        self.line(keyword).filter(|line| !line.is_none())
    }

    /// For the keywords that add up.
    pub(super) fn all(&self, keyword: &str) -> &[Line] {
        self.lines.get(keyword).map_or(&[], Vec::as_slice)
    }

    pub(super) fn flag(&self, keyword: &str, default: bool) -> Result<bool, Failure> {
        let Some(line) = self.line(keyword) else { return Ok(default) };
        Ok(line.choice(&["yes", "no"])? == "yes")
    }

    pub(super) fn number(&self, keyword: &str, default: usize) -> Result<usize, Failure> {
        let Some(line) = self.line(keyword) else { return Ok(default) };
        line.value().parse().map_err(|_| line.invalid("needs a number", "write a whole number"))
    }

    pub(super) fn alias(&self) -> &str {
        self.request.alias.as_deref().unwrap_or_default()
    }

    /// The name to connect to, as far as the lines read so far say.
    pub(super) fn host(&self) -> String {
        match (&self.final_host, &self.request.alias, self.line("hostname")) {
            (_, None, _) => "localhost".to_owned(),
            (Some(host), ..) => host.clone(),
            (None, Some(alias), Some(line)) => kreach_route::hops::command::fill(line.value(), &[('h', alias)]),
            (None, Some(alias), None) => alias.clone(),
        }
    }

    pub(super) fn user(&self) -> &str {
        let chosen = self.request.user.as_deref().or(self.final_user.as_deref());
        chosen.or_else(|| self.line("user").map(Line::value)).unwrap_or(&self.account.name)
    }

    pub(super) fn port(&self) -> Result<u16, Failure> {
        match (self.request.port, self.line("port")) {
            (Some(port), _) => Ok(port),
            (None, Some(line)) if line.value() != "ssh" => {
                parse_port(line.value()).map_err(|_| line.invalid("is not a port", "write a number from 1 to 65535"))
            }
            (None, _) => Ok(22),
        }
    }

    /// ProxyJump and ProxyCommand say how to get there from this machine, so they apply only to a first hop.
    pub(super) fn proxy(&self) -> Option<Proxy<'_>> {
        let jump = self.setting("proxyjump").map(Proxy::Jump);
        jump.or_else(|| self.setting("proxycommand").map(Proxy::Command)).filter(|_| self.request.is_first_hop)
    }

    /// Whether this machine resolves the host's name and connects to it.
    pub(super) fn is_direct(&self) -> bool {
        self.request.is_first_hop && self.proxy().is_none()
    }

    /// The files that a keyword names, or its defaults if no line has it. `none` names no file.
    pub(super) fn files(&self, keyword: &str, defaults: &[&str]) -> Result<Vec<PathBuf>, Failure> {
        let lines = self.all(keyword);
        if lines.is_empty() {
            return Ok(defaults.iter().map(|path| self.account.expand_tilde(path)).collect());
        }
        let mut files = Vec::new();
        for line in lines.iter().filter(|line| !line.is_none()) {
            for word in &line.words {
                files.push(self.path(line, word)?);
            }
        }
        Ok(files)
    }
}
