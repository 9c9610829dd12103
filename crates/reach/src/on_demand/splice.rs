//! Changes the named items of a kubeconfig's lists by editing its lines, so that comments and layout survive.
//!
//! The result is parsed and compared with what was meant. Where the layout defeats the edit, the data is written anew.

use std::ops::Range;

use kreach_input::Text;
use kreach_net::Failure;
use serde_json::Value;

use super::local;

pub(super) const LISTS: [&str; 3] = ["clusters", "users", "contexts"];

/// It replaces any item of the same name.
#[derive(Clone)]
pub(super) struct Item {
    pub list: &'static str,
    pub value: Value,
}

impl Item {
    /// Gives the index of the item that it replaced.
    pub(super) fn put_in(&self, document: &mut Value) -> Option<usize> {
        let mut list = document[self.list].as_array().cloned().unwrap_or_default();
        let index = list.iter().position(|old| old["name"] == self.value["name"]);
        match index {
            Some(index) => list[index] = self.value.clone(),
            None => list.push(self.value.clone()),
        }
        document[self.list] = list.into();
        index
    }
}

#[derive(Default)]
pub(super) struct Changes {
    /// Lists, each with the name of an item to take out of it.
    pub remove: Vec<(&'static str, String)>,
    pub put: Vec<Item>,
}

/// `document` is `text`, parsed. `None` if there is nothing to change.
pub(super) fn apply(text: &str, document: &Value, changes: &Changes) -> Result<Option<String>, Failure> {
    let mut meant = document.clone();
    let mut edited = Some(text.to_owned());
    for (list, name) in &changes.remove {
        if let Some(items) = meant.get_mut(list).and_then(Value::as_array_mut)
            && let Some(index) = items.iter().position(|item| item["name"] == **name)
        {
            items.remove(index);
            edited = edited.and_then(|text| cut(&text, list, index));
        }
    }
    for item in &changes.put {
        let namesake = meant[item.list].as_array().into_iter().flatten().find(|old| old["name"] == item.value["name"]);
        if namesake != Some(&item.value) {
            let index = item.put_in(&mut meant);
            edited = edited.and_then(|text| edit(&text, item, index));
        }
    }
    if meant == *document {
        return Ok(None);
    }
    let anew = if text.trim_start().starts_with('{') { Some(format!("{meant:#}\n")) } else { to_yaml(&meant) };
    let anew = anew.into_iter().filter(|_| is_plain(text, document));
    let says_it = |text: &String| parse(text).as_ref() == Some(&meant);
    edited.into_iter().chain(anew).find(says_it).map(Some).ok_or_else(|| {
        local("the kubeconfig cannot be rewritten without changing it")
            .with_hint("leave out --merge, and save the output")
    })
}

fn parse(text: &str) -> Option<Value> {
    Text::from_bytes("kubeconfig", text.as_bytes()).ok()?.go_yaml().ok()?
}

/// Whether kubectl reads all of it, and as any other program would. A repeated key or a second document would be lost
/// if it were written anew, and a bare `yes`, which is true only in YAML 1.1, would change.
fn is_plain(text: &str, document: &Value) -> bool {
    let strictly = Text::from_bytes("kubeconfig", text.as_bytes()).and_then(|text| text.yaml::<Value>());
    strictly.is_ok_and(|read| read.is_none_or(|read| read == *document))
}

fn to_yaml(value: &Value) -> Option<String> {
    serde_saphyr::to_string(value).ok()
}

/// Replaces the item at `index`, or with none appends.
fn edit(text: &str, item: &Item, index: Option<usize>) -> Option<String> {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    let heading = format!("{}:", item.list);
    let at = lines.iter().position(|line| line.starts_with(&heading)).unwrap_or_else(|| {
        lines.push(heading.clone());
        lines.len() - 1
    });
    let rest = lines[at][heading.len()..].trim_start();
    if let Some(comment) = ["[]", "null", "~"].iter().find_map(|empty| rest.strip_prefix(empty)) {
        lines[at] = format!("{heading}{comment}");
    }
    let (spans, indent) = item_spans(&lines, at + 1);
    let end = spans.last().map_or(at + 1, |span| span.end);
    let span = index.map_or(Some(end..end), |index| spans.get(index).cloned())?;
    let comments = lines[span.clone()].iter().filter(|line| line.trim_start().starts_with('#')).cloned();
    let yaml = to_yaml(&Value::Array(vec![item.value.clone()]))?;
    let new: Vec<_> = comments.chain(yaml.lines().map(|line| " ".repeat(indent) + line)).collect();
    lines.splice(span, new);
    Some(lines.join("\n") + "\n")
}

/// Takes out the item at `index`, but not the comments in it.
fn cut(text: &str, list: &str, index: usize) -> Option<String> {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    let heading = format!("{list}:");
    let at = lines.iter().position(|line| line.starts_with(&heading))?;
    let (spans, _) = item_spans(&lines, at + 1);
    let span = spans.get(index)?.clone();
    let comments: Vec<_> = lines[span.clone()].iter().filter(|it| it.trim_start().starts_with('#')).cloned().collect();
    lines.splice(span, comments);
    if spans.len() == 1 {
        lines[at].insert_str(heading.len(), " []");
    }
    Some(lines.join("\n") + "\n")
}

/// The lines of each item of the block list that starts at line `from`, and the indentation of its dashes.
fn item_spans(lines: &[String], from: usize) -> (Vec<Range<usize>>, usize) {
    let mut spans = Vec::<Range<usize>>::new();
    let mut dashes = None;
    for (number, line) in lines.iter().enumerate().skip(from) {
        let content = line.trim_start();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let indent = line.len() - content.len();
        if indent == *dashes.get_or_insert(indent) && (content == "-" || content.starts_with("- ")) {
            spans.push(number..number + 1);
        } else if let Some(span) = spans.last_mut().filter(|_| indent > 0) {
            span.end = number + 1;
        } else {
            break;
        }
    }
    (spans, dashes.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn put(text: &str, document: &Value, items: &[Item]) -> Result<Option<String>, Failure> {
        apply(text, document, &Changes { put: items.to_vec(), ..Changes::default() })
    }

    #[test]
    fn removing_what_was_put_gives_the_file_back() {
        for before in ["# mine\nusers:\n- name: a # first\n  user: {}\nkind: Config\n", "users: [] # none\n"] {
            let merged = with_user(before, "b").unwrap();
            let changes = Changes { remove: vec![("users", "b".into()), ("contexts", "b".into())], put: Vec::new() };
            assert_eq!(apply(&merged, &parse(&merged).unwrap(), &changes).unwrap().unwrap(), before);
        }
    }

    fn with_user(text: &str, name: &str) -> Option<String> {
        let item = Item { list: "users", value: json!({ "name": name, "user": { "as": "new" } }) };
        put(text, &parse(text).unwrap_or_else(|| json!({})), &[item]).unwrap()
    }

    #[test]
    fn every_other_line_stays_as_it_was() {
        let new = "- name: b\n  user:\n    as: new\n";
        for (before, after) in [
            ("# mine\nusers:\n- name: a # first\n  user: {}\n", "\n# later\nkind: Config\n"),
            ("users: # none yet\n", "kind: 'Config'\n"),
        ] {
            assert_eq!(with_user(&format!("{before}{after}"), "b").unwrap(), format!("{before}{new}{after}"));
        }
        assert_eq!(with_user("users: [] # none\n", "b").unwrap(), format!("users: # none\n{new}"));
        assert_eq!(with_user("# empty", "b").unwrap(), format!("# empty\nusers:\n{new}"));
        assert_eq!(with_user(&format!("users:\n{new}"), "b"), None);
    }

    #[test]
    fn an_item_of_the_same_name_is_replaced_in_place() {
        let edited = with_user("users:\n  - name: b\n    # why\n    user: {as: old}\n  - name: c\n", "b").unwrap();
        assert_eq!(edited, "users:\n    # why\n  - name: b\n    user:\n      as: new\n  - name: c\n");
    }

    #[test]
    fn a_file_is_not_laid_out_anew_if_kubectl_would_then_read_it_differently() {
        let item = [Item { list: "users", value: json!({ "name": "b" }) }];
        let merge = |text: &str| put(text, &parse(text).unwrap(), &item);
        assert!(merge("colors: yes\nusers: [{name: a}]").is_err());
        assert!(merge("users: [{name: a}]\n---\nusers: [{name: c}]").is_err());
        assert!(merge("colors: 'yes'\nusers: [{name: a}]").is_ok());
        assert!(merge("colors: yes\nusers:\n- name: a").unwrap().unwrap().starts_with("colors: yes\n"));
    }

    #[test]
    fn other_layouts_keep_their_data() {
        for text in [r#"{"x": "007", "users": [{"name": "a"}]}"#, "x: '007'\nusers: [{name: a}]\n...\n"] {
            let edited = with_user(text, "no: #").unwrap();
            let users = json!([{ "name": "a" }, { "name": "no: #", "user": { "as": "new" } }]);
            assert_eq!(parse(&edited).unwrap(), json!({ "x": "007", "users": users }));
            assert_eq!(edited.starts_with('{'), text.starts_with('{'));
        }
    }

    #[test]
    fn a_list_may_be_indented_further_than_a_format_string_can_pad() {
        let text = format!("users:\n{}- name: a\n", " ".repeat(70_000));
        assert!(with_user(&text, "b").unwrap().starts_with(&text));
    }
}
