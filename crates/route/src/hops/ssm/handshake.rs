//! What the agent asks at the start of a session, and whether that session is one that this hop can use.

use kreach_net::{Failure, Target};
use serde::Deserialize;
use serde_json::{Value, json};

/// The plugin version whose protocol this is. The agent decides on smux and keep-alive by it, so it is never kreach's.
pub(super) const CLIENT_VERSION: &str = "1.2.764.0";
const LAST_WITHOUT_SMUX: [u32; 4] = [3, 0, 196, 0];
/// Up to here an agent ends a session after 30 s without a frame.
const LAST_WITH_KEEP_ALIVE: [u32; 4] = [3, 1, 1511, 0];
/// Up to here an agent does not acknowledge a message that it has already delivered.
const LAST_TO_IGNORE_DUPLICATES: [u32; 4] = [3, 2, 1040, u32::MAX];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Request {
    agent_version: String,
    requested_client_actions: Vec<Action>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Action {
    action_type: String,
    #[serde(default)]
    action_parameters: Value,
}

impl Request {
    pub(super) fn parse(payload: &[u8]) -> Result<Self, Failure> {
        serde_json::from_slice(payload)
            .map_err(|error| Failure::invalid(format!("cannot read the agent's handshake: {error}")))
    }

    pub(super) fn response(&self) -> String {
        response(&self.requested_client_actions.iter().map(|action| &*action.action_type).collect::<Vec<_>>())
    }

    pub(super) fn needs_keep_alive(&self) -> bool {
        !self.is_after(LAST_WITH_KEEP_ALIVE)
    }

    pub(super) fn ignores_duplicates(&self) -> bool {
        !self.is_after(LAST_TO_IGNORE_DUPLICATES)
    }

    fn is_after(&self, version: [u32; 4]) -> bool {
        self.agent_version.split('.').map(|part| part.parse().unwrap_or(0)).gt(version)
    }

    /// A document can fix where its sessions lead, and bytes meant for one server must not go to another.
    pub(super) fn check(&self, target: &Target) -> Result<(), Failure> {
        if let Some(action) = self.requested_client_actions.iter().find(|action| action.action_type != "SessionType") {
            return Err(Failure::invalid(format!(
                "the agent asks for {}, which port sessions do not use",
                action.action_type
            ))
            .with_hint("check that the document's sessionType is Port"));
        }
        let session = self.requested_client_actions.first().map_or(&Value::Null, |action| &action.action_parameters);
        let properties = &session["Properties"];
        if session["SessionType"] != "Port" || properties["type"] != "LocalPortForwarding" {
            return Err(Failure::invalid("the document does not forward ports")
                .with_hint("it needs `sessionType: Port`, and `type: LocalPortForwarding` in its properties"));
        }
        if !self.is_after(LAST_WITHOUT_SMUX) {
            return Err(Failure::invalid(format!("the SSM agent is too old ({})", self.agent_version))
                .with_hint("update it to 3.1.1374.0 or later"));
        }
        let host = properties["host"].as_str().filter(|host| !host.is_empty()).unwrap_or("localhost");
        let port = properties["portNumber"].as_str().unwrap_or_default();
        match format!("{host}:{port}").parse::<Target>() {
            Ok(leads_to) if leads_to == *target => Ok(()),
            _ => Err(Failure::rejected(format!("the document leads to {host}:{port}, not to {target}"))
                .with_hint("update the document, or leave out `document` to use AWS's")),
        }
    }
}

pub(super) fn response(actions: &[&str]) -> String {
    let success = 1;
    let unsupported = 3;
    let result = |action: &&str| {
        let status = if *action == "SessionType" { success } else { unsupported };
        json!({ "ActionType": action, "ActionStatus": status, "ActionResult": null, "Error": "" })
    };
    let results: Vec<_> = actions.iter().map(result).collect();
    json!({ "ClientVersion": CLIENT_VERSION, "ProcessedClientActions": results, "Errors": null }).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        let needs = |version: &str| {
            Request { agent_version: version.into(), requested_client_actions: vec![] }.needs_keep_alive()
        };
        assert!(needs("3.1.1511.0") && needs("3.1.999.0"));
        assert!(!needs("3.1.1575.0") && !needs("3.10.1.0"));
    }
}
