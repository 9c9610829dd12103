//! Fuzzes the kubeconfig that a context is merged into.

use kreach_input::Text;
use serde_json::{Value, json};

use super::splice::{Changes, Item, LISTS, apply};

/// The result has the new items and everything else that it had, and merging again changes nothing.
pub fn splice(data: &[u8]) {
    let Some((text, before)) = kubeconfig(data) else { return };
    let ours = json!({ "name": "prod", "entry": { "args": ["a: b", "007"] } });
    let items = Changes { put: LISTS.map(|list| Item { list, value: ours.clone() }).into(), ..Changes::default() };
    let Ok(Some(edited)) = apply(text.as_str(), &before, &items) else { return };
    let (text, after) = kubeconfig(edited.as_bytes()).expect("it is still a kubeconfig");
    assert!(LISTS.iter().all(|list| after[list].as_array().is_some_and(|items| items.contains(&ours))));
    assert!(matches!(apply(text.as_str(), &after, &items), Ok(None)));
    assert_eq!(foreign(after), foreign(before));
}

fn kubeconfig(data: &[u8]) -> Option<(Text, Value)> {
    let text = Text::from_bytes("kubeconfig", data).ok()?;
    let document = text.go_yaml::<Value>().ok()?.unwrap_or_else(|| json!({}));
    let has_lists = LISTS.iter().all(|list| document[list].is_array() || document[list].is_null());
    (document.is_object() && has_lists).then_some((text, document))
}

fn foreign(mut document: Value) -> Value {
    for list in LISTS {
        let items = document[list].as_array().into_iter().flatten();
        document[list] = items.filter(|item| item["name"] != "prod").cloned().collect();
    }
    document
}
