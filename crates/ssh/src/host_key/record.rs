//! Where a host's key is looked up, and whether and where a new one is stored.

use std::path::PathBuf;

use kreach_net::Failure;
use kreach_os::paths;
use russh::keys::{HashAlg, PublicKey};

use super::{known_hosts, line_of};
use crate::config::{Account, HostConfig};
use crate::prompt::Prompter;

const USER_FILES: [&str; 2] = ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"];
const SYSTEM_FILES: [&str; 2] = ["ssh_known_hosts", "ssh_known_hosts2"];
/// Each would let ssh go on where kreach does not.
const UNHONOURED: [(&str, [&str; 2]); 3] = [
    ("stricthostkeychecking", ["no", "off"]),
    ("nohostauthenticationforlocalhost", ["yes", "true"]),
    ("verifyhostkeydns", ["yes", "true"]),
];

#[derive(Clone)]
pub(crate) struct Record {
    /// The name in known_hosts.
    pub name: String,
    /// The name that a host certificate must carry.
    pub(super) principal: String,
    pub(super) has_port: bool,
    pub(super) files: Vec<PathBuf>,
    /// Where a new key goes.
    store: Option<PathBuf>,
    /// Behind a hop that the cloud authenticates, nobody can stand in between, so the first key seen is believed.
    is_vouched_for: bool,
}

impl Record {
    /// `machine` is the cloud's id for the server, if the hop before ends on it.
    pub(crate) fn new(config: &HostConfig, machine: Option<String>) -> Result<Self, Failure> {
        let alias = machine.clone().or_else(|| config.line("hostkeyalias").map(|line| line.value().to_owned()));
        let port = config.port()?;
        let has_port = port != 22 && alias.is_none();
        let principal = alias.unwrap_or_else(|| config.host()).to_lowercase();
        let bare_name = principal.replace(|c: char| c.is_whitespace() || c == ',', "_");

        let mut files: Vec<_> = machine.iter().map(|_| paths::state_folder().join("known_hosts")).collect();
        files.extend(Self::user_files(config)?);
        let store = files.first().cloned();
        match config.line("globalknownhostsfile") {
            Some(line) if line.is_none() => {}
            Some(line) => files.extend(line.words.iter().map(|word| Account::current().expand_tilde(word))),
            None => files.extend(SYSTEM_FILES.map(|name| kreach_os::paths::system_ssh_folder().join(name))),
        }
        let name = if has_port { format!("[{bare_name}]:{port}") } else { bare_name };
        Ok(Self { name, principal, has_port, files, store, is_vouched_for: machine.is_some() })
    }

    pub(crate) fn user_files(config: &HostConfig) -> Result<Vec<PathBuf>, Failure> {
        config.files("userknownhostsfile", &USER_FILES)
    }

    /// Stores a key that was never seen, if the cloud, ssh_config or the user vouches for it.
    pub(crate) async fn adopt(
        &self,
        key: &PublicKey,
        config: &HostConfig,
        prompter: Prompter<'_>,
    ) -> Result<(), Failure> {
        let name = &self.name;
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        let choices = ["yes", "ask", "accept-new", "no", "off"];
        let is_trusted = match config.line("stricthostkeychecking").map_or(Ok("ask"), |line| line.choice(&choices))? {
            _ if self.is_vouched_for => true,
            "accept-new" if self.store.is_some() => true,
            "yes" => false,
            _ => {
                let question = format!("The host key of {name} is not known. It is {} {fingerprint}.", key.algorithm());
                prompter.confirm(&format!("{question}\nTrust it?")).await
            }
        };
        if !is_trusted {
            let mut message = format!("the host key of {name} is not known; it is {fingerprint}");
            for (keyword, values) in UNHONOURED {
                if let Some(line) = config.line(keyword).filter(|line| values.contains(&&*line.value().to_lowercase()))
                {
                    message += &format!(
                        "; kreach does not honour `{} {}` at {}",
                        line.written_keyword,
                        line.value(),
                        line.place
                    );
                }
            }
            let hint = format!("once you have checked it, pin it in the ssh hop with `host-key: {}`", line_of(key));
            return Err(Failure::denied(message).with_hint(hint));
        }
        if let Some(file) = &self.store {
            let is_hashed = !self.is_vouched_for && config.flag("hashknownhosts", false)?;
            let ui = &prompter.context.ui;
            match known_hosts::append(file, name, is_hashed, &line_of(key)) {
                Ok(()) => ui.note(&format!("added the host key of {name} ({fingerprint}) to {}", file.display())),
                Err(error) => ui.warn(&format!("the host key will not be remembered: {error}")),
            }
        }
        Ok(())
    }
}
