//! The values of a root module's variables, from the sources and in the order that Terraform reads them.

use std::path::PathBuf;

use hcl::eval::{Context, Evaluate};
use hcl::{Expression, Map, Value};

use crate::files::{self, Block};
use crate::invocation::Invocation;

/// A variable whose value cannot be told is left out.
pub(crate) fn values<'a>(invocation: &Invocation, declared: impl Iterator<Item = &'a Block>) -> Map<String, Value> {
    // A saved plan has the values that it was made with.
    if invocation.saved_plan().is_some() {
        return Map::new();
    }
    let declared: Vec<_> = declared.collect();
    let from_text = |name: &str, text: &str| {
        let kind = declared.iter().filter(|block| block.label() == name).find_map(|block| block.arguments.get("type"));
        let is_text = kind.is_none_or(|kind| kind.to_string().trim_matches('"') == "string");
        if is_text { Some(text.into()) } else { text.parse::<hcl::edit::expr::Expression>().ok().map(Expression::from) }
    };

    let mut assigned: Map<String, Option<Expression>> = Map::new();
    for block in &declared {
        let name = block.label();
        if let Some(default) = block.arguments.get("default") {
            assigned.insert(name.to_owned(), Some(default.clone()));
        }
        if let Some(text) = invocation.environment.get(std::ffi::OsStr::new(&format!("TF_VAR_{name}"))) {
            assigned.insert(name.to_owned(), from_text(name, &text.to_string_lossy()));
        }
    }
    let automatic =
        automatic_files(invocation).into_iter().map(|file| ("var-file".to_owned(), file.display().to_string()));
    for (option, value) in automatic.chain(invocation.options.clone()) {
        match (option.as_str(), value.split_once('=')) {
            ("var", Some((name, text))) => drop(assigned.insert(name.to_owned(), from_text(name, text))),
            ("var-file", _) => {
                let path = invocation.folder.join(&value);
                // Reading a pipe would take its content from Terraform.
                let is_plain_file = path.is_file() && !path.starts_with("/dev");
                match is_plain_file.then(|| files::assignments(&path)) {
                    Some(Ok(found)) => assigned.extend(found.into_iter().map(|(name, value)| (name, Some(value)))),
                    _ => assigned.clear(),
                }
            }
            _ => {}
        }
    }
    let evaluate = |(name, value): (String, Option<Expression>)| Some((name, value?.evaluate(&Context::new()).ok()?));
    let mut values = assigned.into_iter().filter_map(evaluate).collect();
    fill_optional_attributes(&mut values, declared.into_iter());
    values
}

/// Gives each `optional(TYPE, DEFAULT)` attribute that a value leaves out its default, or null.
pub(crate) fn fill_optional_attributes<'a>(values: &mut Map<String, Value>, declared: impl Iterator<Item = &'a Block>) {
    for block in declared {
        if let (Some(value), Some(kind)) = (values.get_mut(block.label()), block.arguments.get("type")) {
            fill(value, kind);
        }
    }
}

fn fill(value: &mut Value, kind: &Expression) {
    let Expression::FuncCall(constraint) = kind else { return };
    let Some(inner) = constraint.args.first() else { return };
    match (constraint.name.name.as_str(), value) {
        ("optional", value) => {
            let default = constraint.args.get(1).and_then(|default| default.evaluate(&Context::new()).ok());
            if let Some(default) = default.filter(|_| value.is_null()) {
                *value = default;
            }
            fill(value, inner);
        }
        ("object", Value::Object(members)) => {
            for (name, kind) in files::members(inner).unwrap_or_default() {
                fill(members.entry(name).or_insert(Value::Null), &kind);
            }
        }
        ("map", Value::Object(members)) => members.values_mut().for_each(|member| fill(member, inner)),
        ("list" | "set", Value::Array(items)) => items.iter_mut().for_each(|item| fill(item, inner)),
        _ => {}
    }
}

fn automatic_files(invocation: &Invocation) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(&invocation.folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| {
        let name = name.strip_suffix(".json").unwrap_or(name);
        name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
    });
    names.sort_by_key(|name| (!name.starts_with("terraform.tfvars"), name.clone()));
    names.into_iter().map(PathBuf::from).collect()
}
