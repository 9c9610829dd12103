//! Explains a login that failed: what was tried, what could not be, and which lines of ssh_config kreach cannot honour.

use kreach_net::Failure;
use russh::{MethodKind, MethodSet};

use crate::config::HostConfig;

/// The keywords that switch a method off, or leave no key for it.
const RESTRICTIONS: [&str; 4] =
    ["preferredauthentications", "pubkeyauthentication", "pubkeyacceptedalgorithms", "requiredrsasize"];

#[derive(Default)]
pub(super) struct Attempts {
    /// What passed one step of a login that has several.
    pub accepted: Vec<String>,
    pub refused: Vec<String>,
    /// Keys that the server might have taken, but that stayed locked.
    pub unsigned: Vec<Failure>,
    pub unanswered: Vec<Failure>,
    pub unusable_keys: Vec<Failure>,
}

impl Attempts {
    /// `offered` is what the server would still take.
    pub(super) fn into_refusal(mut self, config: &HostConfig, offered: &MethodSet) -> Failure {
        let user = config.user();
        let mut reasons = Vec::new();
        self.refused.dedup();
        if !self.accepted.is_empty() {
            let wanted: Vec<_> = offered.iter().map(String::from).collect();
            let more = if wanted.is_empty() { "more".to_owned() } else { wanted.join(" or ") };
            reasons.push(Failure::denied(format!(
                "the server accepted {}, and wants {more} too",
                self.accepted.join(", ")
            )));
        }
        if !self.refused.is_empty() {
            let refusal =
                Failure::denied(format!("the server refused the login as {user} with: {}", self.refused.join(", ")));
            reasons.push(match (self.accepted.is_empty(), offered.contains(&MethodKind::Password)) {
                (true, false) => refusal
                    .with_hint("check the user, and that the key is in their authorized_keys; `key` chooses one key"),
                (true, true) => refusal.with_hint("check the user, and their key or password"),
                (false, _) => refusal,
            });
        }
        if reasons.is_empty() && self.unsigned.is_empty() {
            reasons.push(nothing_to_offer(config, offered));
        }
        reasons.append(&mut self.unsigned);
        reasons.append(&mut self.unanswered);
        if offered.is_empty() || offered.contains(&MethodKind::PublicKey) {
            reasons.append(&mut self.unusable_keys);
        }
        reasons.extend(unhonoured(config, offered));

        let messages: Vec<_> = reasons.iter().map(|reason| reason.message.as_str()).collect();
        let mut hints: Vec<_> = reasons.iter().filter_map(|reason| reason.hint.as_deref()).collect();
        hints.dedup();
        Failure { hint: (!hints.is_empty()).then(|| hints.join("; or ")), ..Failure::denied(messages.join("; ")) }
    }
}

fn nothing_to_offer(config: &HostConfig, offered: &MethodSet) -> Failure {
    let restrictions = RESTRICTIONS.iter().filter_map(|keyword| config.line(keyword));
    let restrictions: Vec<_> =
        restrictions.map(|line| format!("`{}` at {}", line.written_keyword, line.place)).collect();
    if !offered.contains(&MethodKind::PublicKey) {
        let methods: Vec<_> = offered.iter().map(String::from).collect();
        return Failure::denied(format!("the server takes only {}", methods.join(" or ")));
    }
    let hint = "give the hop a `key`, or add one to ssh-agent with ssh-add";
    if restrictions.is_empty() {
        return Failure::denied("no SSH key was found").with_hint(hint);
    }
    Failure::denied(format!("no SSH key was found that ssh_config allows ({})", restrictions.join(", ")))
        .with_hint(hint)
}

/// The ways in that ssh would also have tried.
fn unhonoured(config: &HostConfig, offered: &MethodSet) -> Vec<Failure> {
    let mut notes = Vec::new();
    if let Some(line) = config.setting("pkcs11provider") {
        let hint = format!("add the card's keys to ssh-agent with `ssh-add -s {}`", line.value());
        notes.push(line.invalid("names a library, which kreach cannot load", hint));
    }
    for (keyword, method) in
        [("gssapiauthentication", MethodKind::GssapiWithMic), ("hostbasedauthentication", MethodKind::HostBased)]
    {
        if offered.contains(&method) && config.flag(keyword, false).unwrap_or(false) {
            notes.extend(config.line(keyword).map(|line| line.unsupported("asks for a login that kreach cannot make")));
        }
    }
    notes
}
