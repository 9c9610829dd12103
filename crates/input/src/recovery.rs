//! Reads on past a fault, for a check that reports all of them.

use crate::{InputError, Text};

/// The file is read again for each fault.
pub const MAX_FAULTS: usize = 100;

impl Text {
    /// Calls `read` until it succeeds, each time without the YAML document that it last failed in. Lines keep their
    /// numbers. Gives the faults, and what was read of the rest, if anything could be.
    pub fn read_past_faults<T>(&self, read: impl Fn(&Self) -> Result<T, InputError>) -> (Vec<InputError>, Option<T>) {
        let mut faults = Vec::new();
        let mut text = self.clone();
        while faults.len() < MAX_FAULTS {
            let fault = match read(&text) {
                Ok(value) => return (faults, Some(value)),
                Err(fault) => fault,
            };
            let rest = fault.line().map(|line| text.without_document_at(line));
            // A fault of the whole file, such as that it is empty, may come from leaving documents out.
            if faults.is_empty() || rest.is_some() {
                faults.push(fault);
            }
            match rest {
                Some(rest) if rest.as_str() != text.as_str() => text = rest,
                _ => return (faults, None),
            }
        }
        faults.push(InputError::new(format!("{} was not checked past {MAX_FAULTS} faults", self.name())));
        (faults, None)
    }

    /// A bracket that was left open is noticed at the next `---`, so that line counts for the document before it.
    fn without_document_at(&self, line: u64) -> Self {
        let mut lines: Vec<_> = self.as_str().split('\n').collect();
        let is_marker = |line: &&str| line.split_whitespace().next() == Some("---") && line.starts_with('-');
        let at = (line as usize).saturating_sub(1).min(lines.len());
        let start = lines[..at].iter().rposition(is_marker).map_or(0, |marker| marker + 1);
        let end = lines[at..].iter().position(is_marker).map_or(lines.len(), |marker| at + marker);
        lines[start..end].fill("");
        self.with_content(lines.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_faulty_document_is_named_at_its_own_line() {
        let text = Text::from_bytes("f", b"[1, x]\n---\n[2]\n---\n[3\n---\n\n[y]\n--- # last\n[4]\n").unwrap();
        let (faults, rest) = text.read_past_faults(Text::yaml_documents::<Vec<u8>>);
        assert_eq!(faults.len(), 3, "{faults:?}");
        assert_eq!([faults[0].line(), faults[2].line()], [Some(1), Some(8)]);
        assert_eq!(rest, Some(vec![vec![2], vec![4]]));
    }
}
