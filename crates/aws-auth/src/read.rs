//! Turns the three values into entries, as YAML converted to JSON and then decoded by Go would.

use std::collections::BTreeMap;

use kreach_input::nearest;

use super::finding::UNREADABLE;
use super::yaml::{self, Field, Node, SyntaxError, Value};
use super::{ACCOUNTS, AwsAuth, Entry, Finding, Place, ROLES, USERS};
use crate::Access;

impl AwsAuth {
    pub fn read(data: BTreeMap<String, String>) -> Self {
        let mut findings = Vec::new();
        let text = |key| data.get(key).map_or("", String::as_str);
        let roles = Reader { key: ROLES, findings: &mut findings }.entries(text(ROLES));
        let users = Reader { key: USERS, findings: &mut findings }.entries(text(USERS));
        let accounts = Reader { key: ACCOUNTS, findings: &mut findings }.accounts(text(ACCOUNTS));
        Self { data, roles, users, accounts, findings, key_places: BTreeMap::new() }
    }
}

/// The first document of a value; `None` if there is none, or the authenticator skips the value.
pub(super) fn root(text: &str) -> Result<Option<Node>, SyntaxError> {
    if is_placeholder(text) { Ok(None) } else { Ok(yaml::documents(text, 1)?.pop()) }
}

pub(super) fn is_placeholder(text: &str) -> bool {
    ["", "\"\"", "''", "``"].contains(&text.trim())
}

pub(super) fn arn_field(key: &str) -> &'static str {
    if key == ROLES { "rolearn" } else { "userarn" }
}

struct Reader<'a> {
    key: &'static str,
    findings: &'a mut Vec<Finding>,
}

impl Reader<'_> {
    fn entries(mut self, text: &str) -> Vec<Entry> {
        self.items(text).iter().enumerate().filter_map(|(index, item)| self.entry(index, item)).collect()
    }

    fn accounts(mut self, text: &str) -> Vec<(String, Place)> {
        self.items(text).iter().filter_map(|item| self.account(item)).collect()
    }

    fn at(&self, line: usize) -> Place {
        Place::new(self.key, line)
    }

    fn error(&mut self, line: usize, code: &'static str, message: String, fix: impl Into<String>) {
        self.findings.push(self.at(line).error(code, message, fix));
    }

    fn items(&mut self, text: &str) -> Vec<Node> {
        let (line, why, fix) = match root(text) {
            Ok(None) => return Vec::new(),
            Ok(Some(root)) if root.is_null() || root.items().is_some() => {
                self.report_later_documents(text, &root);
                return root.items().unwrap_or_default().to_vec();
            }
            Ok(Some(root)) => {
                (root.line, format!("it is {}, not a list", root.described()), "start each entry with `- `")
            }
            Err(SyntaxError { line, message }) => {
                let line = line.clamp(1, text.lines().count().max(1));
                (line, message, syntax_fix(text.lines().nth(line - 1).unwrap_or_default()))
            }
        };
        self.error(line, UNREADABLE, format!("every entry of {} is ignored: {why}", self.key), fix);
        Vec::new()
    }

    fn report_later_documents(&mut self, text: &str, root: &Node) {
        let mut rest = (1..).zip(text.lines()).skip(root.line).skip_while(|(_, line)| !ends_document(line)).skip(1);
        if let Some((line, _)) = rest.find(|(_, line)| !is_filler(line) && !ends_document(line)) {
            let message = "only the first YAML document is read, so all from here on is ignored";
            self.error(line, "second-document", message.to_owned(), "remove the `---` line above");
        }
    }

    fn account(&mut self, item: &Node) -> Option<(String, Place)> {
        // These are decoded straight into strings, so an unquoted id keeps its leading zeros.
        if let Value::Scalar { text, .. } = &*item.value {
            return Some((text.clone(), self.at(item.line)));
        }
        let message = format!("this item is {}, so it is dropped", item.described());
        self.error(item.line, "dropped", message, "write the account id alone, as in `- \"123456789012\"`");
        None
    }

    fn entry(&mut self, index: usize, item: &Node) -> Option<Entry> {
        let arn_field = arn_field(self.key);
        let Value::Map { fields, repeated } = &*item.value else {
            let message = format!("this item is {}, so it is dropped", item.described());
            self.error(item.line, "dropped", message, format!("write `- {arn_field}: ARN`, or remove the item"));
            return None;
        };
        for (name, line) in repeated {
            let message = format!("`{name}` is repeated in one entry, and only its last value counts");
            self.error(*line, "repeated-field", message, "if a new entry starts here, put `- ` before it");
        }
        let mut arn = String::new();
        let mut access = Access::default();
        let mut has_sso = false;
        // JSON has its keys sorted, so of two spellings the one in lower case is decoded last, and wins.
        for (name, field) in fields.iter().filter(|(_, field)| !field.node.is_null()) {
            match &*name.to_lowercase() {
                lower if lower == arn_field => self.string(name, field, &mut arn),
                "username" => self.string(name, field, &mut access.username),
                "groups" => self.groups(field, &mut access.groups),
                "sso" if self.key == ROLES => has_sso = true,
                "userid" => {}
                _ => {
                    self.unknown_field(name, field.line);
                    continue;
                }
            }
            if *name != name.to_lowercase() {
                let message = format!("older EKS versions ignore `{name}`");
                let fix = format!("write `{}`", name.to_lowercase());
                self.findings.push(self.at(field.line).warning("field-case", message, fix));
            }
        }
        let place = self.at(item.line);
        self.findings.push(match (arn.is_empty(), has_sso) {
            (false, false) => return Some(Entry { arn, access, place, item: index }),
            (true, false) => place.error(
                "dropped",
                format!("this entry has no `{arn_field}`, so it is dropped"),
                format!("add `{arn_field}: ARN`"),
            ),
            (false, true) => {
                place.error("dropped", "this entry has both `rolearn` and `sso`, so it is dropped", "remove `sso`")
            }
            (true, true) => place.warning(
                "sso",
                "`sso` matches only with the authenticator's SSORoleMatch gate, which is off by default",
                "write `rolearn: arn:aws:iam::ACCOUNT:role/AWSReservedSSO_SET_SUFFIX`",
            ),
        });
        None
    }

    fn unknown_field(&mut self, name: &str, line: usize) {
        let message = format!("`{name}` is ignored");
        let other_list = if self.key == ROLES { USERS } else { ROLES };
        if name.eq_ignore_ascii_case(arn_field(other_list)) {
            let fix = format!("move the entry to {other_list}, or write `{}`", arn_field(self.key));
            return self.error(line, "unknown-field", format!("{message} in {}", self.key), fix);
        } else if name.to_lowercase().ends_with("arn") {
            return self.error(line, "unknown-field", message, format!("write `{}`", arn_field(self.key)));
        }
        self.findings.push(match nearest(name, [arn_field(self.key), "username", "groups"]) {
            Some(meant) => self.at(line).error("unknown-field", message, format!("write `{meant}`")),
            None => self.at(line).warning("unknown-field", message, "remove it, or make it a comment"),
        });
    }

    fn string(&mut self, name: &str, field: &Field, into: &mut String) {
        match field.node.string() {
            Some(text) => text.clone_into(into),
            None => {
                let message = format!("`{name}` is {}, so it counts as empty", field.node.described());
                self.error(field.line, "wrong-type", message, "write one value, in quotes");
            }
        }
    }

    fn groups(&mut self, field: &Field, into: &mut Vec<String>) {
        let Some(items) = field.node.items() else {
            let message = format!("`groups` is {}, so this entry has no groups", field.node.described());
            return self.error(field.line, "wrong-type", message, "write a list, as in `groups: [NAME]`");
        };
        *into = items.iter().map(|item| item.string().unwrap_or_default().to_owned()).collect();
        for item in items.iter().filter(|item| item.string().is_none()) {
            let message = format!("YAML 1.1 reads this group as {}, so it counts as empty", item.described());
            self.error(item.line, "wrong-type", message, "put it in quotes");
        }
    }
}

pub(super) fn ends_document(line: &str) -> bool {
    let rest = line.strip_prefix("---").or_else(|| line.strip_prefix("..."));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
}

/// Blank, or only a comment.
pub(super) fn is_filler(line: &str) -> bool {
    line.trim().is_empty() || line.trim_start().starts_with('#')
}

fn syntax_fix(line: &str) -> &'static str {
    if line.trim_start_matches([' ', '-']).starts_with('\t') {
        "indent with spaces, not tabs"
    } else if line.contains("{{") {
        "put the value that holds `{{` in quotes"
    } else if line.contains(r"\/") {
        r"write `/` for `\/`"
    } else {
        "line up the fields of each entry, and quote values that end in a colon or hold brackets"
    }
}
