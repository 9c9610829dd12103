//! Fuzzes Terraform's state files.

use serde_json::Value;

use super::output::state_text;
use super::terraform::parse;

/// The outputs are those that a plain reading of the JSON has, and errors quote none of it.
pub fn terraform_state(data: &[u8]) {
    let Ok(text) = state_text("state", data) else { return };
    match (parse("state", text.as_str()), serde_json::from_str(text.as_str())) {
        (Err(failure), _) => assert!(!failure.one_line().contains("hunter2"), "{failure}"),
        (Ok(Some(outputs)), Ok(Value::Object(state))) => {
            let plain = state.get("outputs").and_then(Value::as_object).cloned().unwrap_or_default();
            assert!(outputs.len() == plain.len() && outputs.keys().all(|name| plain.contains_key(name)));
        }
        _ => {}
    }
}
