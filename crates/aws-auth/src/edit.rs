//! Changes entries by splicing text, so that all else stays byte for byte. The result is read back before it is used.

use std::collections::{BTreeMap, BTreeSet};

use super::dialect::{Scalar, resolve};
use super::read::{arn_field, ends_document, is_filler, is_placeholder, root};
use super::yaml::{Node, Value};
use super::{AwsAuth, Entry, ROLES, USERS};
use crate::Access;
use crate::principal::{Key, Kind, Principal};

/// For each principal, the entry to write, or `None` to remove it. This replaces all of the principal's current
/// entries.
type Edits<'a> = [(&'a Principal, Option<&'a Access>)];

/// An entry to write: its ARN and access.
type NewEntry<'a> = (String, &'a Access);

/// What happens to one list.
#[derive(Default)]
struct Splice<'a> {
    /// By position; `None` removes the item.
    replaced: BTreeMap<usize, Option<NewEntry<'a>>>,
    appended: Vec<NewEntry<'a>>,
}

impl AwsAuth {
    /// `None` if the text is written in a way that cannot be edited without changing other entries.
    pub fn edited(&self, edits: &Edits<'_>) -> Option<Self> {
        let mut data = self.data.clone();
        let splices = self.splices(edits);
        for (key, splice) in &splices {
            let text = data.entry((*key).to_owned()).or_default();
            *text = splice.applied_to(text, arn_field(key))?;
        }
        let after = Self::read(data);
        let is_as_meant = |key, before: &[Entry], after: &[Entry]| {
            let found = after.iter().map(|entry| (entry.arn.as_str(), &entry.access));
            splices.get(key).is_none_or(|splice| found.eq(splice.expected(before)))
        };
        let is_sound = after.unreadable().is_none() && after.findings.len() <= self.findings.len();
        (is_sound && is_as_meant(ROLES, &self.roles, &after.roles) && is_as_meant(USERS, &self.users, &after.users))
            .then_some(after)
    }

    fn splices<'a>(&self, edits: &Edits<'a>) -> BTreeMap<&'static str, Splice<'a>> {
        let mut splices = BTreeMap::<_, Splice<'a>>::new();
        let list_of = |entry: &Entry| if entry.place.key == ROLES { ROLES } else { USERS };
        let edited: BTreeSet<_> = edits.iter().map(|(principal, _)| principal.key()).collect();
        for entry in self.entries().filter(|entry| edited.contains(&Key::of(&entry.arn))) {
            splices.entry(list_of(entry)).or_default().replaced.insert(entry.item, None);
        }
        let winners = self.winners();
        for (principal, access) in edits {
            let Some(fresh) = access.map(|access| (principal.to_string(), access)) else { continue };
            match winners.get(&principal.key()).and_then(|rivals| rivals.last()) {
                Some(winner) => {
                    drop(splices.entry(list_of(winner)).or_default().replaced.insert(winner.item, Some(fresh)))
                }
                None => splices
                    .entry(if principal.kind == Kind::Role { ROLES } else { USERS })
                    .or_default()
                    .appended
                    .push(fresh),
            }
        }
        splices
    }
}

impl Splice<'_> {
    fn expected<'a>(&'a self, before: &'a [Entry]) -> impl Iterator<Item = (&'a str, &'a Access)> {
        let borrowed = |(arn, access): &'a NewEntry<'a>| (arn.as_str(), *access);
        let kept = before.iter().filter_map(move |entry| match self.replaced.get(&entry.item) {
            Some(replacement) => replacement.as_ref().map(borrowed),
            None => Some((entry.arn.as_str(), &entry.access)),
        });
        kept.chain(self.appended.iter().map(borrowed))
    }

    fn applied_to(&self, text: &str, arn_field: &str) -> Option<String> {
        let style = Style { arn_field, indent: "", newline: if text.contains("\r\n") { "\r\n" } else { "\n" } };
        let Some(root) = root(text).ok()? else {
            return Some(self.started(if is_placeholder(text) { "" } else { text }, "", &style));
        };
        match &*root.value {
            Value::List { items, flow: false } => self.in_block(text, items, style),
            Value::List { items, flow: true } if !items.is_empty() => self.in_flow(text, items, arn_field),
            _ => {
                // Replace the `[]` or `null`, and keep the comments in and around it.
                let before = text.get(..root.bytes.start)?;
                let after = text.get(root.bytes.end..)?;
                let inside = text.get(root.bytes.clone())?.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
                let before = format!("{}{}", before.trim_end_matches(' '), inside.unwrap_or_default().trim());
                Some(self.started(&before, after.trim_start(), &style))
            }
        }
    }

    /// Starts a list where there was none.
    fn started(&self, before: &str, after: &str, style: &Style<'_>) -> String {
        let mut text = before.to_owned();
        self.appended.iter().for_each(|fresh| style.write(&mut text, fresh));
        text + after
    }

    fn in_block(&self, text: &str, items: &[Node], style: Style<'_>) -> Option<String> {
        let (mark, text) = text.split_at(if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 });
        let lines: Vec<_> = text.split_inclusive('\n').collect();
        let first = lines.iter().position(|line| !ends_document(line) && line.trim_start().starts_with('-'))?;
        let end = (first..lines.len()).find(|&index| ends_document(lines[index])).unwrap_or(lines.len());
        let style = Style { indent: lines[first].split('-').next()?, ..style };
        let starts_item =
            |&index: &usize| lines[index].strip_prefix(style.indent).is_some_and(|rest| rest.starts_with('-'));
        let starts: Vec<_> = (first..end).filter(starts_item).chain([end]).collect();
        if starts.len() != items.len() + 1 {
            return None;
        }

        let mut out = mark.to_owned() + &lines[..first].concat();
        for (index, bounds) in starts.windows(2).enumerate() {
            let item = &lines[bounds[0]..bounds[1]];
            // Comments after an item's last field belong to what follows.
            let own = item.iter().rposition(|line| !is_filler(line))? + 1;
            match self.replaced.get(&index) {
                Some(replacement) => replacement.iter().for_each(|fresh| style.write(&mut out, fresh)),
                None => out.extend(item[..own].iter().copied()),
            }
            out.extend(item[own..].iter().copied());
        }
        self.appended.iter().for_each(|fresh| style.write(&mut out, fresh));
        if self.appended.is_empty() && self.replaced.values().filter(|fresh| fresh.is_none()).count() == items.len() {
            // Other tools fail on a value that is not a list.
            style.start_line(&mut out);
            out = out + "[]" + style.newline;
        }
        Some(out + &lines[end..].concat())
    }

    /// New items are JSON, so that a list that was JSON stays so.
    fn in_flow(&self, text: &str, items: &[Node], arn_field: &str) -> Option<String> {
        let json = |(arn, Access { username, groups, .. }): &NewEntry<'_>| {
            let groups: Vec<_> = groups.iter().map(|group| quoted(group)).collect();
            format!(
                r#"{{"{arn_field}":{},"username":{},"groups":[{}]}}"#,
                quoted(arn),
                quoted(username),
                groups.join(",")
            )
        };
        let mut out = String::new();
        let mut done = 0;
        let mut any_kept = false;
        for (index, item) in items.iter().enumerate() {
            let written = match self.replaced.get(&index) {
                Some(replacement) => replacement.as_ref().map(json),
                None => Some(text.get(item.bytes.clone())?.to_owned()),
            };
            let gap = text.get(done..item.bytes.start)?;
            out += &if any_kept && written.is_some() { gap.to_owned() } else { without_comma(gap) };
            any_kept |= written.is_some();
            out.extend(written);
            done = item.bytes.end;
        }
        for fresh in &self.appended {
            out.extend(any_kept.then_some(','));
            out += &json(fresh);
            any_kept = true;
        }
        let rest = text.get(done..)?;
        Some(out + &if any_kept { rest.to_owned() } else { without_comma(rest) })
    }
}

/// The text between two items of a flow list, less the comma that parts them.
fn without_comma(gap: &str) -> String {
    let line_without = |line: &str| {
        let (code, comment) = line.split_at(line.find('#').unwrap_or(line.len()));
        code.replace(',', "") + comment
    };
    gap.split_inclusive('\n').map(line_without).collect()
}

/// How the list around a new entry is written.
struct Style<'a> {
    arn_field: &'a str,
    indent: &'a str,
    newline: &'a str,
}

impl Style<'_> {
    fn start_line(&self, out: &mut String) {
        if !out.trim_start_matches('\u{feff}').is_empty() && !out.ends_with('\n') {
            *out += self.newline;
        }
    }

    fn write(&self, out: &mut String, (arn, access): &NewEntry<'_>) {
        self.start_line(out);
        let mut line = |text: &str| out.extend([self.indent, text, self.newline]);
        line(&format!("- {}: {}", self.arn_field, scalar(arn)));
        if !access.username.is_empty() {
            line(&format!("  username: {}", scalar(&access.username)));
        }
        if !access.groups.is_empty() {
            line("  groups:");
        }
        access.groups.iter().for_each(|group| line(&format!("  - {}", scalar(group))));
    }
}

/// Unquoted only where every YAML reader sees the same string.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/@+=".contains(&byte))
        && !text.ends_with(':')
        && resolve(text) == Scalar::String;
    if is_plain { text.to_owned() } else { quoted(text) }
}

/// Valid as YAML 1.1, where some characters beyond ASCII break lines, and as JSON.
fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            _ if c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c) => {
                out += &format!("\\u{:04x}", u32::from(c));
            }
            _ => out.push(c),
        }
    }
    out + "\""
}
