//! Reads the error replies of Azure's services, and says what they mean for the user.

use bytes::Bytes;
use http::{Response, StatusCode};
use kreach_net::{Failure, FailureKind};
use serde_json::Value;

pub(super) use crate::retry::is_transient;

const MAX_MESSAGE_CHARS: usize = 400;

/// What a service said instead of doing as asked.
#[derive(Debug)]
pub(super) struct Refusal {
    pub status: StatusCode,
    pub code: Option<String>,
    message: String,
}

impl Refusal {
    /// `secrets` were in the request, and are left out should the reply repeat them.
    pub(super) fn read(reply: &Response<Bytes>, secrets: &[&str]) -> Self {
        let body = String::from_utf8_lossy(reply.body());
        let json: Value = serde_json::from_str(&body).unwrap_or_default();
        let first = |pointers: &[&str]| pointers.iter().find_map(|pointer| json.pointer(pointer)?.as_str());
        // Resource Manager and Key Vault nest the error, Entra and Bastion do not, and Storage writes XML.
        let code = first(&["/error/innererror/code", "/error/code", "/error"])
            .or_else(|| reply.headers().get("x-ms-error-code")?.to_str().ok());
        let message = first(&["/error/message", "/error_description", "/message"])
            .or_else(|| Some(body.split_once("<Message>")?.1.split_once("</Message>")?.0))
            .unwrap_or(if body.trim_start().starts_with('<') { "" } else { &body });
        let shown = |text: &str| {
            let secrets = secrets.iter().filter(|secret| !secret.is_empty());
            let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"));
            // Trace ids and timestamps follow the first line.
            let line = text.trim().lines().next().unwrap_or_default().split(" Trace ID:").next().unwrap_or_default();
            line.chars().filter(|character| !character.is_control()).take(MAX_MESSAGE_CHARS).collect()
        };
        Self { status: reply.status(), code: code.map(shown), message: shown(message) }
    }

    /// `action` completes "cannot …", and `role` is what would allow it.
    pub(super) fn explain(&self, action: &str, role: &str) -> Failure {
        let code = self.code.clone().unwrap_or_else(|| format!("HTTP {}", self.status.as_u16()));
        let said = if self.message.is_empty() { code } else { format!("{code}: {}", self.message) };
        let failure = |kind| Failure::new(kind, format!("cannot {action}: {said}"));
        match (self.status.as_u16(), self.code.as_deref()) {
            (403, Some("ForbiddenByFirewall" | "ForbiddenByConnection" | "AuthorizationFailure")) => {
                failure(FailureKind::Denied).with_hint("its firewall must admit this machine, before any route is up")
            }
            (401, _) => failure(FailureKind::Denied).with_hint("check that the Azure login is for the right tenant"),
            (403, _) => failure(FailureKind::Denied).with_hint(format!("the caller needs {role}")),
            (404, _) => failure(FailureKind::Missing).with_hint("check the names, and that it has been deployed"),
            _ if is_transient(self.status) => failure(FailureKind::Unreachable).with_hint("try again shortly"),
            _ => failure(FailureKind::Invalid),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explained(status: u16, body: &'static str) -> Failure {
        let reply = Response::builder().status(status).body(body.into()).unwrap();
        Refusal::read(&reply, &["hunter2", ""]).explain("read it", "the Reader role")
    }

    #[test]
    fn every_services_error_gives_its_message() {
        for (body, said) in [
            (r#"{"error":{"code":"Nope","message":"why"}}"#, "Nope: why"),
            (r#"{"error":"Nope","error_description":"why\r\nTrace ID: 1"}"#, "Nope: why"),
            (r#"{"message":"why"}"#, "HTTP 400: why"),
            ("<Error><Code>Nope</Code><Message>why\nRequestId:1</Message></Error>", "HTTP 400: why"),
            ("no route for /api/tokens/hunter2", "HTTP 400: no route for /api/tokens/[hidden]"),
            (r#"{"error":"no session hunter2","message":"why"}"#, "no session [hidden]: why"),
            ("<html>a gateway's page</html>", "HTTP 400"),
        ] {
            assert_eq!(explained(400, body).message, format!("cannot read it: {said}"));
        }
    }

    #[test]
    fn a_firewall_is_told_apart_from_a_missing_role() {
        let firewall = r#"{"error":{"code":"Forbidden","innererror":{"code":"ForbiddenByFirewall"}}}"#;
        assert!(explained(403, firewall).hint.unwrap().contains("firewall"));
        assert_eq!(explained(403, "{}").hint.unwrap(), "the caller needs the Reader role");
    }
}
