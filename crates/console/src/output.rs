//! Data goes to stdout and everything else to stderr. Colour never carries meaning alone.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::builder::styling::{AnsiColor, Style};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const ERROR: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const HINT: Style = AnsiColor::Cyan.on_default().bold();
const REPEAT_AFTER: Duration = Duration::from_secs(30);

/// Only kreach's own crates log: its dependencies would print headers and keys.
pub fn start_logging(verbosity: u8) {
    match verbosity {
        0 => {}
        1 => log_at(LevelFilter::DEBUG),
        _ => log_at(LevelFilter::TRACE),
    }
}

/// A service logs even when it was not asked to.
pub fn start_service_logging() {
    log_at(LevelFilter::INFO);
}

/// Only the first call counts.
fn log_at(level: LevelFilter) {
    let lines = tracing_subscriber::fmt::layer().with_writer(anstream::stderr);
    let _ = tracing_subscriber::registry().with(lines).with(Targets::new().with_target("kreach", level)).try_init();
}

/// Prints a line of data. A reader that has had enough, as `head` does, is no failure.
pub fn data(line: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

pub fn json(value: &impl serde::Serialize) -> io::Result<()> {
    data(serde_json::to_string_pretty(value)?)
}

/// Prints each value as a YAML document.
pub fn yaml(documents: &[impl serde::Serialize]) -> io::Result<()> {
    documents.iter().try_for_each(|document| {
        data(format_args!(
            "---\n{}",
            serde_saphyr::to_string(document).map_err(io::Error::other)?.trim_end_matches('\n')
        ))
    })
}

/// Prints rows in columns that are as wide as their widest cell.
pub fn table<const COLUMNS: usize>(heading: [&str; COLUMNS], rows: Vec<[String; COLUMNS]>) -> io::Result<()> {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    rows.iter().try_for_each(|cells| {
        let line: String = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        data(printable(line.trim_end().replace('\n', " ")))
    })
}

pub fn note(message: impl Display) {
    say(format_args!("kreach: {}", printable(message)));
}

pub fn warning(message: impl Display) {
    say(format_args!("kreach: {WARNING}warning:{WARNING:#} {}", printable(message)));
}

/// Warns of failures that come in bursts, such as one for each of a client's connections.
#[derive(Default)]
pub struct Warnings(Option<(String, Instant)>);

impl Warnings {
    pub fn warn(&mut self, message: String) {
        if self.0.as_ref().is_none_or(|(last, at)| *last != message || at.elapsed() > REPEAT_AFTER) {
            warning(&message);
            self.0 = Some((message, Instant::now()));
        }
    }
}

pub fn error(message: &str, excerpt: Option<&str>, hint: Option<&str>) {
    say(format_args!("kreach: {ERROR}error:{ERROR:#} {}", printable(message)));
    if let Some(excerpt) = excerpt {
        say(printable(excerpt));
    }
    if let Some(hint) = hint {
        say(format_args!("  {HINT}hint:{HINT:#} {}", printable(hint)));
    }
}

/// Unlike `eprintln!`, does not panic when the terminal has gone.
fn say(line: impl Display) {
    let _ = anstream::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Messages quote servers, which must not be able to drive the terminal.
pub fn printable(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && c != '\n', " ")
}
