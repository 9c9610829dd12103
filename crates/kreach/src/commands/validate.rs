//! `kreach validate`: checks kreach.yaml, mappings and allowlists. It follows no reference, so it needs no network and
//! runs no program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kreach_access::identity::Severity;
use kreach_access::manifest_files;
use kreach_access::validation::{Finding, Validation};
use kreach_input::{InputError, Text};
use kreach_reach::config::{Config, FILE_NAME, personal_file};
use serde::Serialize;
use serde_json::Value;

use crate::select::config_file;
use kreach_console::error::{Error, Result, found_if};
use kreach_console::output::{self, printable};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach validate
  kreach validate kreach.yaml mappings/ allowlists/")]
pub(crate) struct Args {
    /// Files, folders, or `-` for standard input [default: the nearest kreach.yaml]
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[arg(from_global)]
    config: Option<PathBuf>,
}

#[derive(Default, Serialize)]
struct Report {
    /// Those that hold something of kreach's, or could not be read.
    files: Vec<String>,
    findings: Vec<Finding>,
    #[serde(skip)]
    manifests: Validation,
    #[serde(skip)]
    seen: BTreeSet<PathBuf>,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        if let Some(path) = self.paths.iter().find(|path| *path != Path::new("-") && !path.exists()) {
            return Err(Error::usage(format!("there is no file or folder {}", path.display())));
        }
        let mut report = Report::default();
        if self.paths.is_empty() {
            let path = config_file(self.config.as_deref())?;
            report.add_config(&Text::read(&path)?, &path);
        }
        for path in &self.paths {
            report.add_argument(path)?;
        }
        report.findings.extend(std::mem::take(&mut report.manifests).finish());
        report.findings.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        if self.json { output::json(&report) } else { report.show() }?;
        Ok(found_if(report.count(Severity::Error) > 0))
    }
}

impl Report {
    fn add_argument(&mut self, path: &Path) -> Result<()> {
        let mut holds_something = false;
        for file in manifest_files(path)? {
            // A file can be reached twice, by a link or by two arguments.
            let real = file.canonicalize().unwrap_or_else(|_| file.clone());
            let set = if path.is_dir() { file.parent().unwrap_or(path) } else { path };
            if self.seen.contains(&real) || self.add_file(&file, &set.display().to_string()) {
                self.seen.insert(real);
                holds_something = true;
            }
        }
        // A check that looked at nothing must not pass.
        if !holds_something {
            let name = path.display().to_string();
            let fault = InputError::new(format!("this holds no {FILE_NAME}, IAMIdentityMapping or APIAllowlist"))
                .with_hint("check the path, and the `kind` of each object");
            self.findings.push(Finding::new(Severity::Error, &name, &fault));
        }
        Ok(())
    }

    /// Says whether it holds something of kreach's, or may.
    fn add_file(&mut self, file: &Path, set: &str) -> bool {
        match Text::read_or_stdin(file) {
            // It is checked together with the file that it changes.
            Ok(_) if file.ends_with("kreach.local.yaml") => return false,
            Ok(text) if file.ends_with(FILE_NAME) || lists_clusters(&text) => self.add_config(&text, file),
            Ok(text) if self.manifests.add(set, &text) => self.files.push(text.name().to_owned()),
            Ok(_) => return false,
            Err(fault) => {
                let name = file.display().to_string();
                self.findings.push(Finding::new(Severity::Error, &name, &fault));
                self.files.push(name);
            }
        }
        true
    }

    fn add_config(&mut self, text: &Text, path: &Path) {
        let faults = Config::faults(text);
        self.findings.extend(faults.iter().map(|fault| Finding::new(Severity::Error, text.name(), fault)));
        if let Some(personal) = personal_file(path).filter(|_| faults.is_empty()) {
            let name = personal.display().to_string();
            let fault = Config::parse_as(text, path).err();
            self.findings.extend(fault.map(|fault| Finding::new(Severity::Error, &name, &fault)));
            self.files.push(name);
        }
        self.files.push(text.name().to_owned());
    }

    fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }

    fn show(&self) -> std::io::Result<()> {
        for Finding { severity, file, line, message, hint, .. } in &self.findings {
            let severity = if *severity == Severity::Error { "error" } else { "warning" };
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            let hint = hint.as_ref().map(|hint| format!("\n  hint: {hint}")).unwrap_or_default();
            output::data(printable(format_args!("{file}{line}: {severity}: {message}{hint}")))?;
        }
        let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        output::data(format_args!(
            "Checked {}: {}, {}.",
            counted(self.files.len(), "file"),
            counted(self.count(Severity::Error), "error"),
            counted(self.count(Severity::Warning), "warning")
        ))
    }
}

/// Whether a file of another name is a kreach.yaml. A kubeconfig has `clusters` too, as a list.
fn lists_clusters(text: &Text) -> bool {
    matches!(text.yaml::<Value>(), Ok(Some(file)) if file["clusters"].is_object() && file["kind"].is_null())
}
