//! The parts of Terraform's plugin protocol 6 that an ephemeral resource needs, by the field numbers of tfplugin6.

use std::collections::BTreeMap;

use kreach_net::Failure;
use prost::Message;

const ERROR: i32 = 1;
const WARNING: i32 = 2;

#[derive(Message)]
pub(crate) struct SchemaResponse {
    #[prost(message, required, tag = 1)]
    pub provider: Schema,
    #[prost(btree_map = "string, message", tag = 8)]
    pub ephemeral_resources: BTreeMap<String, Schema>,
}

#[derive(PartialEq, Message)]
pub(crate) struct Schema {
    #[prost(message, required, tag = 2)]
    pub block: Block,
}

#[derive(PartialEq, Message)]
pub(crate) struct Block {
    #[prost(message, repeated, tag = 2)]
    pub attributes: Vec<Attribute>,
}

#[derive(PartialEq, Message)]
pub(crate) struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub type_json: String,
    #[prost(string, tag = 3)]
    pub description: String,
    #[prost(bool, tag = 5)]
    pub optional: bool,
    #[prost(bool, tag = 6)]
    pub computed: bool,
    #[prost(bool, tag = 7)]
    pub sensitive: bool,
}

/// It may hold secrets, and so does not print.
#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct DynamicValue {
    #[prost(bytes, tag = 1)]
    pub msgpack: Vec<u8>,
}

/// Asks to validate or to open an ephemeral resource.
#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct ConfigRequest {
    #[prost(message, required, tag = 2)]
    pub config: DynamicValue,
}

#[derive(Message)]
pub(crate) struct CloseRequest {
    #[prost(bytes, tag = 2)]
    pub private: Vec<u8>,
}

/// Answers a request to open. The answers to validating and closing have only its first field.
#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct ResourceResponse {
    #[prost(message, repeated, tag = 1)]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(message, optional, tag = 3)]
    pub result: Option<DynamicValue>,
    /// Terraform gives it back when it closes the resource.
    #[prost(bytes, tag = 4)]
    pub private: Vec<u8>,
}

#[derive(Message)]
pub(crate) struct Diagnostic {
    #[prost(int32, tag = 1)]
    severity: i32,
    #[prost(string, tag = 2)]
    summary: String,
    #[prost(string, tag = 3)]
    detail: String,
}

impl Diagnostic {
    pub(crate) fn error(summary: &str, failure: &Failure) -> Self {
        let hint = failure.hint.as_ref().map(|hint| format!("\n\nHint: {hint}")).unwrap_or_default();
        Self::new(ERROR, summary, &format!("{failure}{hint}"))
    }

    pub(crate) fn warning(detail: &str) -> Self {
        Self::new(WARNING, "kreach has a warning about the route", detail)
    }

    /// Details quote servers, which must not be able to drive the terminal.
    fn new(severity: i32, summary: &str, detail: &str) -> Self {
        Self { severity, summary: summary.into(), detail: detail.replace(|c: char| c.is_control() && c != '\n', " ") }
    }
}
