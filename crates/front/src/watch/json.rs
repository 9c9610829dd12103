//! Watch events in JSON: one to a line.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::event::{END_MARK, Event, Page, collect_added};

#[derive(Deserialize)]
struct WatchEvent {
    r#type: String,
    object: Object,
}

/// A table has its row's resourceVersion here too.
#[derive(Deserialize)]
struct Object {
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Metadata {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct List {
    kind: String,
    api_version: String,
    metadata: Metadata,
    items: Option<Vec<Map<String, Value>>>,
    column_definitions: Option<Value>,
    rows: Option<Vec<Value>>,
}

pub(super) fn read_event(line: &[u8]) -> Option<Event> {
    let event: WatchEvent = serde_json::from_slice(line).ok()?;
    Some(Event::new(&event.r#type, &event.object.metadata.resource_version))
}

pub(super) fn event(kind: &str, object: &Value) -> Bytes {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n").into()
}

pub(super) fn page(list: &[u8]) -> Option<Page> {
    let List { kind, api_version, metadata, items, mut column_definitions, rows } =
        serde_json::from_slice(list).ok()?;
    let version = metadata.resource_version;
    let is_table = column_definitions.is_some();
    let item_kind = if is_table { "PartialObjectMetadata" } else { kind.strip_suffix("List").unwrap_or(&kind) };
    // The items of a built-in list leave out their own type.
    let typed = |item: Map<String, Value>| {
        let own_type = [("kind".to_owned(), json!(item_kind)), ("apiVersion".to_owned(), json!(api_version))];
        Value::Object(own_type.into_iter().chain(item).collect())
    };
    let mut table = |row: Value| {
        let own_version = row.pointer("/object/metadata/resourceVersion").cloned().unwrap_or_else(|| json!(version));
        json!({
            "kind": kind,
            "apiVersion": api_version,
            "metadata": { "resourceVersion": own_version },
            "columnDefinitions": column_definitions.take(),
            "rows": [row],
        })
    };
    let objects = items.into_iter().flatten().map(typed).chain(rows.into_iter().flatten().map(&mut table));
    let added = collect_added(objects.map(|object| event("ADDED", &object)))?;

    let mark = json!({ "resourceVersion": version, "annotations": { END_MARK: "true" } });
    let mark = typed(Map::from_iter([("metadata".to_owned(), mark)]));
    let mark = if is_table { table(json!({ "cells": [], "object": mark })) } else { mark };
    Some(Page { next: metadata.r#continue, added, end_mark: event("BOOKMARK", &mark), version, ..Page::default() })
}
