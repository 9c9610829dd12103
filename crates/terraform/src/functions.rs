//! The few of Terraform's functions that people use to choose a cluster.

use hcl::eval::{Context, FuncArgs, FuncDef, ParamType};
use hcl::{Map, Value};

pub(crate) fn declare(context: &mut Context<'_>) {
    for name in ["toset", "tolist", "tomap", "sensitive", "nonsensitive"] {
        context.declare_func(name, FuncDef::new(|arguments| Ok(arguments[0].clone()), [ParamType::Any]));
    }
    let lower = |arguments: FuncArgs| Ok(arguments[0].as_str().unwrap_or_default().to_lowercase().into());
    context.declare_func("lower", FuncDef::new(lower, [ParamType::String]));
    for (name, function) in
        [("coalesce", coalesce as fn(_) -> _), ("format", format), ("lookup", lookup), ("merge", merge)]
    {
        context.declare_func(name, FuncDef::builder().variadic_param(ParamType::Any).build(function));
    }
}

fn coalesce(arguments: FuncArgs) -> Result<Value, String> {
    let is_given = |value: &&Value| !value.is_null() && value.as_str() != Some("");
    arguments.iter().find(is_given).cloned().ok_or_else(|| "every argument is empty".to_owned())
}

/// With `%s` and strings only.
fn format(arguments: FuncArgs) -> Result<Value, String> {
    let strings: Option<Vec<_>> = arguments.iter().map(Value::as_str).collect();
    let Some([template, values @ ..]) = strings.as_deref() else { return Err("not strings".to_owned()) };
    let pieces: Vec<_> = template.split("%s").collect();
    if pieces.len() != values.len() + 1 || pieces.iter().any(|piece| piece.contains('%')) {
        return Err("another verb".to_owned());
    }
    Ok(pieces
        .iter()
        .zip(values.iter().chain(&[""]))
        .flat_map(|(piece, value)| [*piece, *value])
        .collect::<String>()
        .into())
}

fn lookup(arguments: FuncArgs) -> Result<Value, String> {
    let [Value::Object(map), Value::String(key), default @ ..] = &arguments[..] else {
        return Err("not a map".to_owned());
    };
    map.get(key).or(default.first()).cloned().ok_or_else(|| "no such key".to_owned())
}

fn merge(arguments: FuncArgs) -> Result<Value, String> {
    Ok(arguments.iter().filter_map(Value::as_object).flat_map(Map::clone).collect::<Map<_, _>>().into())
}
