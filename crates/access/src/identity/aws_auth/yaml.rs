//! YAML as go-yaml v2 reads it: 1.1 scalars, merge keys and repeated keys. Nodes keep their place in the text.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Span, StructureStyle};

const MAX_DEPTH: usize = 64;
/// Counted with aliases expanded.
const MAX_NODES: usize = 2_000_000;

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub value: Rc<Value>,
    pub line: usize,
    /// Exact for scalars and for collections in flow style.
    pub bytes: Range<usize>,
}

#[derive(Debug)]
pub(super) enum Value {
    Scalar {
        text: String,
        kind: Scalar,
        style: ScalarStyle,
    },
    List {
        items: Vec<Node>,
        flow: bool,
    },
    /// `repeated` holds the keys that were written more than once; the last value won.
    Map {
        fields: BTreeMap<String, Field>,
        repeated: Vec<(String, usize)>,
    },
}

#[derive(Debug, Clone)]
pub(super) struct Field {
    pub line: usize,
    pub node: Node,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scalar {
    String,
    Null,
    Boolean,
    Number,
}

#[derive(Debug, Clone)]
pub(super) struct SyntaxError {
    pub line: usize,
    pub message: String,
}

impl Node {
    pub(super) fn string(&self) -> Option<&str> {
        match &*self.value {
            Value::Scalar { text, kind: Scalar::String, .. } => Some(text),
            _ => None,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(*self.value, Value::Scalar { kind: Scalar::Null, .. })
    }

    pub(super) fn items(&self) -> Option<&[Self]> {
        match &*self.value {
            Value::List { items, .. } => Some(items),
            _ => None,
        }
    }

    pub(super) fn fields(&self) -> Option<&BTreeMap<String, Field>> {
        match &*self.value {
            Value::Map { fields, .. } => Some(fields),
            _ => None,
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        Some(&self.fields()?.get(key)?.node)
    }

    pub(super) fn described(&self) -> &'static str {
        match &*self.value {
            Value::Scalar { kind: Scalar::String, .. } => "a string",
            Value::Scalar { kind: Scalar::Null, .. } => "null",
            Value::Scalar { kind: Scalar::Boolean, .. } => "a boolean",
            Value::Scalar { kind: Scalar::Number, .. } => "a number",
            Value::List { .. } => "a list",
            Value::Map { .. } => "a map",
        }
    }
}

/// Reads at most `limit` documents, and does not look at what follows them.
pub(super) fn documents(text: &str, limit: usize) -> Result<Vec<Node>, SyntaxError> {
    if let Some(at) = text.find(|c: char| c.is_control() && !"\t\n\r\u{85}".contains(c)) {
        return Err(SyntaxError { line: 1 + text[..at].matches('\n').count(), message: "a control character".into() });
    }
    let mut options = Options::default();
    options.set_emit_comments(false);
    let events = Box::new(Parser::new_from_str_with_options(text, options));
    let mut reader = Reader { text, events, anchors: HashMap::new(), nodes: 0 };
    let mut documents = Vec::new();
    while documents.len() < limit {
        match reader.next()? {
            (Event::StreamEnd, _) => break,
            (Event::DocumentStart(..), _) => {
                documents.extend(reader.node(0, false)?.ok());
                reader.next()?;
            }
            _ => {}
        }
    }
    Ok(documents)
}

struct Reader<'a> {
    text: &'a str,
    events: Box<dyn Iterator<Item = serde_saphyr::granit_parser::ParseResult<'a>> + 'a>,
    /// Each anchored node, with the number of nodes in it.
    anchors: HashMap<usize, (Node, usize)>,
    nodes: usize,
}

/// A node, or the offset at which the collection around it ended.
type Next = Result<Node, usize>;

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), SyntaxError> {
        let event = self.events.next().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        event.map_err(|error| SyntaxError { line: error.marker().line(), message: error.info() })
    }

    fn node(&mut self, depth: usize, in_flow: bool) -> Result<Next, SyntaxError> {
        let (event, span) = self.next()?;
        let (line, mut bytes) = (span.start.line(), span.byte_range().unwrap_or_default());
        let error = |message: &str| SyntaxError { line, message: message.to_owned() };
        let nodes_before = self.nodes;
        self.nodes += 1;
        if depth > MAX_DEPTH || self.nodes > MAX_NODES {
            return Err(error("too deep, or too large once aliases are expanded"));
        }
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let (node, size) = self.anchors.get(&anchor).ok_or_else(|| error("an anchor contains itself"))?;
                self.nodes += size;
                return Ok(Ok(Node { value: node.value.clone(), line, bytes }));
            }
            Event::Scalar(text, style, anchor, tag) => {
                let written = self.text.get(bytes.clone()).unwrap_or_default();
                let is_bare = style == ScalarStyle::Plain && tag.is_none_or(|tag| !tag.is_yaml_core_schema_tag("str"));
                if let Some(fault) = beyond_go_yaml(written, style, in_flow) {
                    return Err(error(fault));
                }
                let kind = if is_bare { resolve(&text) } else { Scalar::String };
                (Value::Scalar { text: text.into_owned(), kind, style }, anchor)
            }
            Event::SequenceStart(style, anchor, _) | Event::MappingStart(style, anchor, _) => {
                let (mut items, flow) = (Vec::new(), style == StructureStyle::Flow);
                bytes.end = loop {
                    match self.node(depth + 1, flow)? {
                        Ok(item) => items.push(item),
                        Err(end) => break end,
                    }
                };
                (
                    if matches!(event, Event::MappingStart(..)) { map(&items)? } else { Value::List { items, flow } },
                    anchor,
                )
            }
            _ => return Ok(Err(bytes.end)),
        };
        let node = Node { value: Rc::new(value), line, bytes };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.nodes - nodes_before));
        }
        Ok(Ok(node))
    }
}

fn map(keys_and_values: &[Node]) -> Result<Value, SyntaxError> {
    let (mut fields, mut written, mut repeated) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for [key, node] in keys_and_values.as_chunks().0 {
        let error = |message: &str| SyntaxError { line: key.line, message: message.to_owned() };
        match &*key.value {
            Value::Scalar { text, style: ScalarStyle::Plain, .. } if text == "<<" => {
                // Unlike the specification, go-yaml v2 lets a merge replace keys written before it.
                for source in node.items().unwrap_or(std::slice::from_ref(node)).iter().rev() {
                    fields.extend(source.fields().ok_or_else(|| error("`<<` needs a map"))?.clone());
                }
            }
            Value::Scalar { text, kind, .. } if *kind != Scalar::Null => {
                if written.insert(text, key.line).is_some() {
                    repeated.push((text.clone(), key.line));
                }
                fields.insert(text.clone(), Field { line: key.line, node: node.clone() });
            }
            _ => return Err(error(&format!("{} stands where a key should", key.described()))),
        }
    }
    Ok(Value::Map { fields, repeated })
}

/// What YAML 1.2 allows, but go-yaml v2 or the conversion to JSON after it does not.
fn beyond_go_yaml(written: &str, style: ScalarStyle, in_flow: bool) -> Option<&'static str> {
    let is_not_finite =
        || [".inf", ".Inf", ".INF", ".nan", ".NaN", ".NAN"].contains(&written.trim_start_matches(['+', '-']));
    match style {
        ScalarStyle::DoubleQuoted if written.replace(r"\\", "").contains(r"\/") => Some(r"the escape `\/` is unknown"),
        ScalarStyle::Plain if in_flow && written.contains('?') => Some("an unquoted `?` inside brackets"),
        ScalarStyle::Plain if is_not_finite() => Some("a number that JSON cannot hold"),
        _ => None,
    }
}

/// The type of an unquoted scalar.
pub(super) fn resolve(text: &str) -> Scalar {
    const BOOLEANS: &str = "y Y yes Yes YES n N no No NO on On ON off Off OFF true True TRUE false False FALSE";
    if ["", "~", "null", "Null", "NULL"].contains(&text) {
        Scalar::Null
    } else if text.len() <= "false".len() && BOOLEANS.split(' ').any(|word| word == text) {
        Scalar::Boolean
    } else if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) && is_number(&text.replace('_', "")) {
        Scalar::Number
    } else {
        Scalar::String
    }
}

fn is_number(text: &str) -> bool {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let in_base =
        |(prefix, base)| digits.strip_prefix(prefix).is_some_and(|rest| u64::from_str_radix(rest, base).is_ok());
    [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().any(in_base) || text.parse().is_ok_and(f64::is_finite)
}
