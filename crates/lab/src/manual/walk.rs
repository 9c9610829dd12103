//! Follows a page as its reader would: writes the files that it shows, types its commands, and compares their output.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};

use super::{Example, Page, repository};
use crate::Laptop;

/// In a page's output, this matches any text.
const GAP: char = '…';

pub struct Walk<'a> {
    laptop: &'a Laptop,
    steps: VecDeque<Step>,
    /// What the page calls something, and what the lab calls it.
    names: Vec<(String, String)>,
    faults: Vec<String>,
}

enum Step {
    Write { file: String, text: String },
    Type { place: String, line: String, shown: String },
}

impl<'a> Walk<'a> {
    /// `page` is a path under docs/.
    pub fn new(page: &str, laptop: &'a Laptop) -> Result<Self> {
        let page = Page::read(&repository().join("docs").join(page))?;
        let steps: VecDeque<_> = page.examples.iter().flat_map(steps).collect();
        ensure!(!steps.is_empty(), "the page has nothing to follow");
        Ok(Self { laptop, steps, names: Vec::new(), faults: Vec::new() })
    }

    /// Reads the page as if it had `in_lab` wherever it has `on_page`.
    #[must_use]
    pub fn replacing(mut self, on_page: &str, in_lab: &str) -> Self {
        self.names.push((on_page.to_owned(), in_lab.to_owned()));
        self
    }

    /// Stops before the next command that holds `words`, so that the test can play the rest of the world.
    pub fn until(&mut self, words: &str) -> Result<()> {
        let is_it = |step: &Step| matches!(step, Step::Type { line, .. } if line.contains(words));
        let count = self.steps.iter().position(is_it).with_context(|| format!("no later command has `{words}`"))?;
        self.take(count)
    }

    /// Follows the rest, and fails with all the differences at once.
    pub fn finish(mut self) -> Result<()> {
        self.take(self.steps.len())?;
        ensure!(self.faults.is_empty(), "{}", self.faults.join("\n"));
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<()> {
        for step in self.steps.drain(..count).collect::<Vec<_>>() {
            match step {
                Step::Write { file, text } => drop(self.laptop.write(file, self.in_lab(&text))?),
                Step::Type { place, line, shown } => self.type_in(&place, &line, &shown)?,
            }
        }
        Ok(())
    }

    fn type_in(&mut self, place: &str, line: &str, shown: &str) -> Result<()> {
        let expected = line.split_once("# exits ").map_or(Ok(0), |(_, status)| status.parse())?;
        let (status, printed) = typed(self.laptop, &self.in_lab(line))?;
        if status != expected || !is_shown_by(&printed, &self.in_lab(shown)) {
            self.faults.push(format!("{place}: `{line}` exits {status} and prints:\n{printed}"));
        }
        Ok(())
    }

    fn in_lab(&self, text: &str) -> String {
        self.names.iter().fold(text.to_owned(), |text, (on_page, in_lab)| text.replace(on_page, in_lab))
    }
}

/// A command line's status, and both of its streams in the order in which a terminal shows them.
pub fn typed(laptop: &Laptop, line: &str) -> Result<(i32, String)> {
    let outcome = laptop.shell(&format!("exec 2>&1\n{line}")).run()?;
    Ok((outcome.status.context("it has not ended")?, outcome.stdout))
}

fn steps(example: &Example) -> Vec<Step> {
    match example.language.as_str() {
        "console" => {
            let text = format!("\n{}", example.text);
            let commands = text.split("\n$ ").skip(1).map(|part| part.split_once('\n').unwrap_or((part, "")));
            commands
                .map(|(line, shown)| Step::Type {
                    place: example.place.clone(),
                    line: line.into(),
                    shown: shown.into(),
                })
                .collect()
        }
        "yaml" | "hcl" => {
            let comment = example.text.lines().next().and_then(|line| line.strip_prefix("# "));
            let file = comment.filter(|comment| !comment.contains(' '));
            Vec::from_iter(file.map(|file| Step::Write { file: file.into(), text: example.text.clone() }))
        }
        _ => Vec::new(),
    }
}

fn is_shown_by(printed: &str, shown: &str) -> bool {
    let printed = steady(printed);
    let shown = steady(shown);
    let mut parts = shown.split(GAP).map(str::trim);
    let Some(rest) = printed.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
}

/// Without what changes from run to run: the widths of columns, ports and times.
fn steady(text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut kept = String::new();
    let mut rest = text.as_str();
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let (before, number) = rest.split_at(start);
        rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
        let unit = rest.trim_start().split(|c: char| !c.is_alphabetic()).next();
        let varies = before.ends_with(':') || matches!(unit, Some("ms" | "s" | "m"));
        kept += before;
        kept += if varies { "0" } else { &number[..number.len() - rest.len()] };
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::is_shown_by;

    #[test]
    fn only_gaps_spacing_ports_and_times_may_differ() {
        assert!(is_shown_by("ok    130 ms  https://api:20300\n", "ok 9 ms https://api:443"));
        assert!(is_shown_by("one\ntwo\nthree\nfour\n", "one\n…\nthree\n…\n"));
        assert!(!is_shown_by("2 added", "1 added"));
        assert!(!is_shown_by("ok\nwarning", "ok"));
        assert!(!is_shown_by("one\ntwo\nthree", "…\nthree\n…\ntwo"));
    }
}
