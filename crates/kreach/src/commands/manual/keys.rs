//! The reference of kreach.yaml's keys, in Markdown, from its JSON Schema: one table for each kind of mapping.

use serde_json::Value;

use super::table;

pub(super) fn blocks(schema: &Value) -> Vec<String> {
    let mut blocks = vec![
        "# The keys of kreach.yaml".to_owned(),
        "[Configuration](configuration.md) explains the file, and [kreach.schema.json](../kreach.schema.json) gives these \
         keys to editors.\nA *value* is a string, a whole number, a boolean or a [reference](#reference). A *time* is \
         a number of seconds, or text such as `25s`."
            .to_owned(),
        "## Top level".to_owned(),
        keys(schema, schema),
    ];
    for (name, definition) in schema["definitions"].as_object().into_iter().flatten().filter(|(_, it)| has_keys(it)) {
        blocks.push(format!("## {}", title(name)));
        blocks.extend(definition["description"].as_str().map(str::to_owned));
        if definition["oneOf"].is_array() {
            blocks.push("Exactly one of these keys:".to_owned());
        }
        blocks.push(keys(schema, definition));
    }
    blocks
}

fn has_keys(definition: &Value) -> bool {
    definition["properties"].is_object() || definition["oneOf"].is_array()
}

/// `AzureBastionSpec` is the user's `azure-bastion`.
fn title(name: &str) -> String {
    let dashed = |letter: char| letter.is_uppercase().then_some('-').into_iter().chain(letter.to_lowercase());
    name.trim_end_matches("Spec").chars().flat_map(dashed).skip(1).collect()
}

fn keys(schema: &Value, mapping: &Value) -> String {
    let forms = mapping["oneOf"].as_array().map_or(std::slice::from_ref(mapping), Vec::as_slice);
    let mut rows = Vec::new();
    for form in forms {
        for (key, value) in form["properties"].as_object().into_iter().flatten() {
            let required = forms.len() == 1 && items(&form["required"]).any(|name| name == key);
            let kind = format!("{}{}", kind(schema, value), if required { ", required" } else { "" });
            // A variant's description sits beside its one key.
            let meaning = value["description"].as_str().or(form["description"].as_str().filter(|_| forms.len() > 1));
            rows.push([format!("`{key}`"), kind, meaning.unwrap_or_default().to_owned()]);
        }
    }
    table(["Key", "Type", "Meaning"], rows)
}

/// What to write there. Null is left out, since an empty key is the same as an absent one.
fn kind(schema: &Value, value: &Value) -> String {
    if let Some(name) = value["$ref"].as_str().and_then(|path| path.strip_prefix("#/definitions/")) {
        let title = title(name);
        return if has_keys(&schema["definitions"][name]) { format!("[{title}](#{title})") } else { title };
    }
    let inner = items(&value["anyOf"]).chain(items(&value["allOf"])).map(|inner| kind(schema, inner));
    let own = items(&value["type"]).filter_map(Value::as_str).map(|name| match name {
        "array" => format!("list of {}", kind(schema, &value["items"])),
        "object" => format!("map of {}", kind(schema, &value["additionalProperties"])),
        "null" => String::new(),
        name => name.to_owned(),
    });
    inner.chain(own).filter(|kind| !kind.is_empty()).collect::<Vec<_>>().join(" or ")
}

/// Where the schema allows a list, one item may stand alone.
fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    match value {
        Value::Array(items) => items.iter(),
        Value::Null => [].iter(),
        one => std::slice::from_ref(one).iter(),
    }
}
