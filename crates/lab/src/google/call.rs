//! A request that has passed the login check, and the replies that every service shares.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::serve::{self, Request, Response, header};

pub(super) struct Call {
    pub caller: String,
    pub method: String,
    pub query: HashMap<String, String>,
    /// Null unless it was sent as JSON.
    pub body: Value,
    segments: Vec<String>,
}

impl Call {
    pub(super) fn new(request: &Request, caller: String) -> Self {
        let is_json = header(request, "content-type").is_some_and(|kind| kind.starts_with("application/json"));
        let segments = request.uri().path().split('/').skip(1);
        Self {
            caller,
            method: request.method().to_string(),
            query: serve::query(request),
            body: serde_json::from_slice(request.body()).ok().filter(|_| is_json).unwrap_or_default(),
            segments: segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect(),
        }
    }

    pub(super) fn path(&self) -> Vec<&str> {
        self.segments.iter().map(String::as_str).collect()
    }

    /// One item on each page, under `key`. As in all of Google's replies, what is empty is left out.
    pub(super) fn page(&self, key: &str, items: &[Value]) -> Response {
        let token = self.query.get("pageToken").filter(|token| !token.is_empty());
        let Some(at) = token.map_or(Some(0), |token| token.strip_prefix("+/=")?.parse().ok()) else {
            return invalid("Invalid page token.");
        };
        let mut page = items.get(at).map_or_else(|| json!({}), |item| json!({ key: [item] }));
        if at + 1 < items.len() {
            page["nextPageToken"] = format!("+/={}", at + 1).into();
        }
        ok(&page)
    }
}

pub(super) fn ok(body: &Value) -> Response {
    serve::json(200, body)
}

pub(super) fn error(code: u16, status: &str, message: &str) -> Response {
    serve::json(code, &json!({ "error": { "code": code, "status": status, "message": message } }))
}

pub(super) fn invalid(message: &str) -> Response {
    error(400, "INVALID_ARGUMENT", message)
}

pub(super) fn denied(permission: &str) -> Response {
    error(403, "PERMISSION_DENIED", &format!("Required \"{permission}\" permission(s)."))
}
