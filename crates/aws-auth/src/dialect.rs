//! Where go-yaml v2, and the conversion to JSON after it, differ from the YAML 1.2 that the parser implements.

use serde_saphyr::granit_parser::ScalarStyle;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scalar {
    String,
    Null,
    Boolean,
    Number,
}

/// Why go-yaml refuses a scalar that is `written` so.
pub(super) fn refused_scalar(written: &str, style: ScalarStyle, in_flow: bool) -> Option<&'static str> {
    let escapes = |starts: &[&str]| {
        let text = written.replace(r"\\", "").to_lowercase();
        text.split('\\').skip(1).any(|escape| starts.iter().any(|start| escape.starts_with(start)))
    };
    let is_not_finite =
        || [".inf", ".Inf", ".INF", ".nan", ".NaN", ".NAN"].contains(&written.trim_start_matches(['+', '-']));
    match style {
        ScalarStyle::DoubleQuoted if !written.contains('\\') => None,
        ScalarStyle::DoubleQuoted if escapes(&["/"]) => Some(r"the escape `\/` is unknown"),
        ScalarStyle::DoubleQuoted if escapes(&["ud8", "ud9", "uda", "udb"]) => Some("an escaped surrogate pair"),
        ScalarStyle::Plain if in_flow && (written.contains('?') || written.starts_with(':')) => {
            Some("an unquoted `?` or `:` inside brackets")
        }
        ScalarStyle::Plain if written.contains(['\u{85}', '\u{2028}', '\u{2029}']) => Some("a Unicode line break"),
        ScalarStyle::Plain if is_not_finite() => Some("a number that JSON cannot hold"),
        _ => None,
    }
}

/// Finds a tab that go-yaml refuses in the text between two values, outside brackets: one that starts a line, even a
/// blank line or a comment, or follows a dash. `after_plain` is the indentation around the value before, if that value
/// was unquoted, as the blanks after such a value may hold tabs further in.
pub(super) fn refused_tab(text: &str, gap: std::ops::Range<usize>, after_plain: Option<usize>) -> Option<usize> {
    let tabs = text.get(gap.clone())?.match_indices('\t').map(|(offset, _)| gap.start + offset);
    let mut line_starts = tabs.filter_map(|at| {
        let before = text[..at].trim_end_matches([' ', '-']);
        (before.is_empty() || before.ends_with('\n')).then_some((at, at - before.len()))
    });
    let blanks_end = gap.end - text[gap.clone()].trim_start().len();
    let is_excused = |at: usize, column| after_plain.is_some_and(|indent| column > indent) && at < blanks_end;
    line_starts.find(|&(at, column)| !is_excused(at, column)).map(|(at, _)| at)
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
