//! Reads the top-level blocks of Terraform's files, in its native syntax or in JSON.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use hcl::edit::Span;
use hcl::{Expression, Object, ObjectKey, Structure, TemplateExpr};
use kreach_input::{InputError, Text};
use serde_json::Value as Json;

/// The parser recurses into each bracket.
const DEEPEST_NESTING: usize = 64;
/// The kinds of block that kreach looks at, and how many labels each has.
const KINDS: [(&str, usize); 6] =
    [("terraform", 0), ("provider", 1), ("variable", 1), ("locals", 0), ("ephemeral", 2), ("removed", 0)];

/// A nested block counts as an argument whose value is an object.
pub type Arguments = hcl::Map<String, Expression>;

pub struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    pub arguments: Arguments,
    file: Arc<Text>,
    /// Where in the file's text it is. For JSON, all of it.
    span: Range<usize>,
}

/// One line of a file.
#[derive(Clone)]
pub struct Place {
    pub file: String,
    pub line: usize,
    /// Never shown, since it may hold a token.
    pub text: String,
}

impl Block {
    pub fn label(&self) -> &str {
        self.labels.first().map_or("", String::as_str)
    }

    /// The first line of the block that names this argument.
    pub fn place_of(&self, argument: &str) -> Option<Place> {
        let text = self.file.as_str();
        let first_line = text.get(..self.span.start)?.matches('\n').count();
        let line_count = text.get(self.span.clone())?.lines().count();
        let names_it = |line: &str| {
            let code = line.split('#').next().and_then(|code| code.split("//").next()).unwrap_or_default();
            code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '.').any(|word| word == argument)
        };
        let (index, line) =
            text.lines().enumerate().skip(first_line).take(line_count).find(|(_, line)| names_it(line))?;
        Some(Place { file: self.file.name().to_owned(), line: index + 1, text: line.to_owned() })
    }

    pub fn start(&self) -> Place {
        let line = self.file.as_str().get(..self.span.start).map_or(0, |before| before.matches('\n').count()) + 1;
        Place { file: self.file.name().to_owned(), line, text: String::new() }
    }
}

pub fn blocks(file: Text) -> Result<Vec<Block>, InputError> {
    let file = Arc::new(file);
    let mut blocks = Vec::new();
    if file.name().ends_with(".json") {
        let document = json(&file)?;
        for (kind, labels) in KINDS {
            for (labels, body) in json_blocks(&document[kind], labels) {
                let arguments = body.iter().map(|(name, value)| (name.clone(), from_json(value))).collect();
                let span = 0..file.as_str().len();
                blocks.push(Block { kind: kind.to_owned(), labels, arguments, file: file.clone(), span });
            }
        }
        return Ok(blocks);
    }
    for block in native(&file)?.into_blocks().filter(|block| KINDS.iter().any(|(kind, _)| block.has_ident(kind))) {
        blocks.push(Block {
            kind: block.ident.as_str().to_owned(),
            labels: block.labels.iter().map(|label| label.as_str().to_owned()).collect(),
            span: block.span().unwrap_or_default(),
            arguments: arguments(block.body.into()),
            file: file.clone(),
        });
    }
    Ok(blocks)
}

/// The assignments of a .tfvars or .tfvars.json file.
pub fn assignments(path: &Path) -> Result<Arguments, InputError> {
    let file = Text::read(path)?;
    if !file.name().ends_with(".json") {
        return Ok(arguments(native(&file)?.into()));
    }
    // Unlike those of a configuration, these strings are no templates.
    let values: hcl::Map<String, hcl::Value> = serde_json::from_value(json(&file)?).unwrap_or_default();
    Ok(values.into_iter().map(|(name, value)| (name, value.into())).collect())
}

/// The members of an object that is written out, or of a nested block.
pub fn members(expression: &Expression) -> Option<Arguments> {
    match expression {
        Expression::Object(object) => {
            let name = |key: &ObjectKey| key.to_string().trim_matches('"').to_owned();
            Some(object.iter().map(|(key, value)| (name(key), value.clone())).collect())
        }
        Expression::Parenthesis(inner) => members(inner),
        // JSON may put a nested block in a list.
        Expression::Array(items) if items.len() == 1 => members(&items[0]),
        _ => None,
    }
}

fn native(file: &Text) -> Result<hcl::edit::structure::Body, InputError> {
    let mut depth = 0_usize;
    for byte in file.as_str().bytes() {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > DEEPEST_NESTING {
            return Err(InputError::new(format!("{} is nested more than {DEEPEST_NESTING} deep", file.name())));
        }
    }
    hcl::edit::parser::parse_body(file.as_str())
        .map_err(|error| InputError::new(format!("{}:{}: {}", file.name(), error.location().line(), error.message())))
}

fn json(file: &Text) -> Result<Json, InputError> {
    serde_json::from_str(file.as_str()).map_err(|error| InputError::new(format!("{}: {error}", file.name())))
}

fn arguments(body: hcl::Body) -> Arguments {
    let argument = |structure| match structure {
        Structure::Attribute(attribute) => (attribute.key.into_inner(), attribute.expr),
        Structure::Block(block) => (block.identifier.into_inner(), object(arguments(block.body))),
    };
    body.into_iter().map(argument).collect()
}

fn object(members: impl IntoIterator<Item = (String, Expression)>) -> Expression {
    Expression::Object(
        members.into_iter().map(|(name, value)| (ObjectKey::from(name), value)).collect::<Object<_, _>>(),
    )
}

/// In JSON each label is a level of objects, and any level may be a list.
fn json_blocks(value: &Json, labels: usize) -> Vec<(Vec<String>, &serde_json::Map<String, Json>)> {
    match value {
        Json::Array(items) => items.iter().flat_map(|item| json_blocks(item, labels)).collect(),
        Json::Object(body) if labels == 0 => vec![(Vec::new(), body)],
        Json::Object(labelled) => {
            let mut blocks = Vec::new();
            for (label, inner) in labelled {
                for (mut labels, body) in json_blocks(inner, labels - 1) {
                    labels.insert(0, label.clone());
                    blocks.push((labels, body));
                }
            }
            blocks
        }
        _ => Vec::new(),
    }
}

fn from_json(value: &Json) -> Expression {
    match value {
        Json::String(text) if text.contains("${") => TemplateExpr::QuotedString(text.clone()).into(),
        Json::Array(items) => items.iter().map(from_json).collect(),
        Json::Object(members) => object(members.iter().map(|(name, value)| (name.clone(), from_json(value)))),
        plain => serde_json::from_value::<hcl::Value>(plain.clone()).map_or(Expression::Null, Into::into),
    }
}
