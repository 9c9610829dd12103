//! How a command's failure is shown, and which exit status it gives.

use std::fmt::Display;
use std::process::ExitCode;

use kreach_input::InputError;
use kreach_net::{Failure, FailureKind};
use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme};

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
/// The command worked, and found something.
const FOUND: u8 = 3;

pub type Result<T = ExitCode> = std::result::Result<T, Error>;

pub fn found_if(found: bool) -> ExitCode {
    if found { FOUND.into() } else { ExitCode::SUCCESS }
}

#[derive(Debug)]
pub struct Error {
    status: u8,
    message: String,
    hint: Option<String>,
    /// The lines of a file that are at fault.
    excerpt: Option<String>,
}

impl Error {
    pub fn failed(message: impl Display) -> Self {
        Self { status: FAILED, message: message.to_string(), hint: None, excerpt: None }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { status: BAD_USAGE, ..Self::failed(message) }
    }

    pub fn with_hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    pub fn is_from_signal(&self) -> bool {
        self.status > 128
    }

    /// Says where the failure was met.
    pub fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn report(self) -> ExitCode {
        crate::output::error(&self.message, self.excerpt.as_deref(), self.hint.as_deref());
        self.status.into()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<InputError> for Error {
    fn from(error: InputError) -> Self {
        Self { hint: error.hint().map(str::to_owned), excerpt: excerpt(&error), ..Self::usage(&error) }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let error = if failure.kind == FailureKind::Invalid { Self::usage(&failure) } else { Self::failed(&failure) };
        Self { hint: failure.hint, ..error }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

/// miette's drawing of the place, without the message and help that it puts around it.
fn excerpt(error: &InputError) -> Option<String> {
    error.source_code()?;
    let mut report = String::new();
    GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor()).render_report(&mut report, error).ok()?;
    let lines: Vec<_> = report.lines().collect();
    let first = lines.iter().position(|line| line.trim_start().starts_with("╭─"))?;
    let last = lines.iter().rposition(|line| line.trim_start().starts_with("╰─"))?;
    Some(lines.get(first..=last)?.join("\n"))
}
