//! YAML as go-yaml v2 reads it: 1.1 scalars, merge keys and repeated keys. Nodes keep their place in the text.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Span, StructureStyle};

use super::dialect::{Scalar, refused_scalar, refused_tab, resolve};

/// Both limits count with aliases expanded.
const MAX_DEPTH: usize = 64;
const MAX_BYTES: usize = 16 << 20;
/// What a node counts for, besides its text.
const NODE_BYTES: usize = 8;

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub value: Rc<Value>,
    pub line: usize,
    /// Exact for scalars and for collections in flow style.
    pub bytes: Range<usize>,
    /// How many levels lie below it.
    height: usize,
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

impl Value {
    fn height(&self) -> usize {
        let highest = match self {
            Self::Scalar { .. } => None,
            Self::List { items, .. } => items.iter().map(|item| item.height).max(),
            Self::Map { fields, .. } => fields.values().map(|field| field.node.height).max(),
        };
        highest.map_or(0, |height| height + 1)
    }
}

#[derive(Debug, Clone)]
pub(super) struct Field {
    pub line: usize,
    pub node: Node,
}

#[derive(Debug, Clone)]
pub(super) struct SyntaxError {
    pub line: usize,
    pub message: String,
}

impl SyntaxError {
    fn at(text: &str, offset: usize, message: &str) -> Self {
        Self { line: 1 + text[..offset].matches('\n').count(), message: message.to_owned() }
    }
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
        return Err(SyntaxError::at(text, at, "a control character"));
    }
    let mut options = Options::default();
    options.set_emit_comments(false);
    let events = Box::new(Parser::new_from_str_with_options(text, options));
    let mut reader = Reader { text, events, anchors: HashMap::new(), size: 0, read_to: 0, after_plain: None };
    let mut documents = Vec::new();
    while documents.len() < limit {
        match reader.next()? {
            (Event::StreamEnd, _) => break,
            (Event::DocumentStart(..), _) => {
                documents.extend(reader.node(0, Parent::Block { indent: 0 })?.ok());
                let (_, end) = reader.next()?;
                reader.cross_gap(end.start.byte_offset().unwrap_or_default())?;
            }
            _ => {}
        }
    }
    Ok(documents)
}

struct Reader<'a> {
    text: &'a str,
    events: Box<dyn Iterator<Item = serde_saphyr::granit_parser::ParseResult<'a>> + 'a>,
    /// Each anchored node, with its size.
    anchors: HashMap<usize, (Node, usize)>,
    /// Of all that was read so far, in bytes.
    size: usize,
    /// Where the last value ended.
    read_to: usize,
    after_plain: Option<usize>,
}

/// The collection that a node is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parent {
    Block { indent: usize },
    Flow,
}

/// A node, or the offset at which the collection around it ended.
type NodeOrEnd = Result<Node, usize>;

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), SyntaxError> {
        let event = self.events.next().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        event.map_err(|error| SyntaxError { line: error.marker().line(), message: error.info() })
    }

    fn cross_gap(&self, to: usize) -> Result<(), SyntaxError> {
        let tab = refused_tab(self.text, self.read_to..to, self.after_plain);
        tab.map_or(Ok(()), |at| Err(SyntaxError::at(self.text, at, "a tab stands where only spaces may")))
    }

    /// Moves past a scalar or a whole flow collection.
    fn pass(&mut self, node: &Node, parent: Parent) -> Result<(), SyntaxError> {
        let (Parent::Block { indent }, false) = (parent, node.bytes.is_empty()) else { return Ok(()) };
        self.cross_gap(node.bytes.start)?;
        let is_plain = matches!(*node.value, Value::Scalar { style: ScalarStyle::Plain, .. });
        self.read_to = node.bytes.end;
        self.after_plain = is_plain.then_some(indent);
        Ok(())
    }

    fn node(&mut self, depth: usize, parent: Parent) -> Result<NodeOrEnd, SyntaxError> {
        let (event, span) = self.next()?;
        let line = span.start.line();
        let mut bytes = span.byte_range().unwrap_or_default();
        let error = |message: &str| SyntaxError { line, message: message.to_owned() };
        let size_before = self.size;
        let (height, size) = match &event {
            Event::Alias(anchor) => self.anchors.get(anchor).map_or((0, 0), |(node, size)| (node.height, *size)),
            Event::Scalar(text, ..) => (0, text.len()),
            _ => (0, 0),
        };
        self.size += NODE_BYTES + size;
        if depth + height > MAX_DEPTH || self.size > MAX_BYTES {
            return Err(error("too deep, or too large once aliases are expanded"));
        }
        let is_block = matches!(
            event,
            Event::SequenceStart(StructureStyle::Block, ..) | Event::MappingStart(StructureStyle::Block, ..)
        );
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let (node, _) = self.anchors.get(&anchor).ok_or_else(|| error("an anchor contains itself"))?;
                return Ok(Ok(Node { value: node.value.clone(), line, bytes, height }));
            }
            Event::Scalar(text, style, anchor, tag) => {
                let written = self.text.get(bytes.clone()).unwrap_or_default();
                let is_bare = style == ScalarStyle::Plain && tag.is_none_or(|tag| !tag.is_yaml_core_schema_tag("str"));
                if let Some(fault) = refused_scalar(written, style, parent == Parent::Flow) {
                    return Err(error(fault));
                }
                let kind = if is_bare { resolve(&text) } else { Scalar::String };
                (Value::Scalar { text: text.into_owned(), kind, style }, anchor)
            }
            Event::SequenceStart(style, anchor, _) | Event::MappingStart(style, anchor, _) => {
                let mut items = Vec::new();
                let flow = style == StructureStyle::Flow;
                let inside = if flow || parent == Parent::Flow {
                    Parent::Flow
                } else {
                    Parent::Block { indent: span.start.col() }
                };
                bytes.end = loop {
                    match self.node(depth + 1, inside)? {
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
        let node = Node { height: value.height(), value: Rc::new(value), line, bytes };
        if !is_block {
            self.pass(&node, parent)?;
        }
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.size - size_before));
        }
        Ok(Ok(node))
    }
}

fn map(keys_and_values: &[Node]) -> Result<Value, SyntaxError> {
    let mut fields = BTreeMap::new();
    let mut written = BTreeMap::new();
    let mut repeated = Vec::new();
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
