//! Cuts a kreach.yaml down to what one entry needs.

use std::collections::BTreeSet;

use kreach_input::Text;
use serde_json::{Value, json};

/// `None` if the file is not even YAML, or lacks the entry.
pub(super) fn without_other_entries(text: &Text, name: &str) -> Option<Text> {
    let mut file: Value = text.yaml().ok()??;
    let entry = file.get_mut("clusters")?.get_mut(name)?.take();
    let mut used = BTreeSet::new();
    for via in [&entry["via"], &file["defaults"]["via"]] {
        add_named_routes(via, &file["routes"], &mut used);
    }
    file["clusters"] = json!({ name: entry });
    if let Some(routes) = file.get_mut("routes").and_then(Value::as_object_mut) {
        routes.retain(|route, _| used.contains(route));
    }
    Text::from_bytes(text.name(), file.to_string().as_bytes()).ok()
}

fn add_named_routes(via: &Value, routes: &Value, used: &mut BTreeSet<String>) {
    let mut unread = vec![via];
    while let Some(via) = unread.pop() {
        let in_list = via.as_array().into_iter().flatten().filter_map(|hop| hop["route"].as_str());
        let new = via.as_str().into_iter().chain(in_list).filter(|name| used.insert((*name).to_owned()));
        unread.extend(new.map(|name| &routes[name]));
    }
}
