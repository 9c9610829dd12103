//! Fuzzes Pulumi's checkpoints, packed or not, and the values in them.

use super::Error;
use super::state::Deployment;
use super::values::{Plaintexts, ciphertexts, holds_secret, plain};

/// A value that is handed out has no secret left sealed, and errors quote none of the state.
pub fn pulumi_state(data: &[u8]) {
    match Deployment::parse("state", data) {
        Ok(deployment) => {
            let parsed = deployment.outputs.values().filter_map(|stored| serde_json::from_str(stored.get()).ok());
            for stored in &parsed.collect::<Vec<_>>() {
                // The cipher is a library's, so here each ciphertext is its own plaintext.
                let opened = ciphertexts(stored).into_iter().map(|text| (text, text.as_bytes().to_vec().into()));
                if let Ok(value) = plain(stored, Some(&opened.collect::<Plaintexts>())) {
                    assert!(!holds_secret(&value), "{value}");
                }
            }
        }
        Err(Error::Failed(failure)) => assert!(!failure.one_line().contains("hunter2"), "{failure}"),
        Err(Error::NeedsCli(_)) => {}
    }
}
