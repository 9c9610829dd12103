//! Terraform's and OpenTofu's outputs: from a state file, or from the CLI in a folder, which knows every back end.

use std::collections::BTreeMap;
use std::path::Path;

use kreach_cloud::cli::{self, CliError};
use kreach_input::Text;
use kreach_net::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::output::{Output, no_such_output, parse_output, state_text, unreadable};

const STATE_VERSION: u32 = 4;

pub(super) struct Outputs {
    owner: String,
    entries: BTreeMap<String, Entry>,
}

/// The same in a state file and in `terraform output -json`.
#[derive(Deserialize)]
pub(super) struct Entry {
    /// Parsed only when it is asked for, since a large output takes many times its size as a tree.
    #[serde(default)]
    value: Box<RawValue>,
    #[serde(default)]
    sensitive: bool,
}

#[derive(Deserialize)]
struct State {
    version: Option<u32>,
    #[serde(default)]
    outputs: BTreeMap<String, Entry>,
    /// Only in `.terraform/terraform.tfstate`.
    backend: Option<IgnoredAny>,
    /// Only in OpenTofu's encrypted state.
    encrypted_data: Option<IgnoredAny>,
}

impl Outputs {
    pub(super) async fn read(path: &Path) -> Result<Self, Failure> {
        let entries =
            if path.is_dir() { from_cli(path, programs_for(path), None).await? } else { from_file(path).await? };
        Ok(Self { owner: format!("the Terraform state of {}", path.display()), entries })
    }

    pub(super) fn get(&self, name: &str) -> Result<Output, Failure> {
        let entry = self.entries.get(name);
        let entry = entry.ok_or_else(|| no_such_output(&self.owner, name, self.entries.keys(), "terraform apply"))?;
        Ok(Output { value: parse_output(&self.owner, &entry.value)?, marked_secret: entry.sensitive })
    }
}

async fn from_file(path: &Path) -> Result<BTreeMap<String, Entry>, Failure> {
    let file = fs_err::File::open(path).map_err(|error| {
        Failure::missing(error.to_string()).with_hint("give a state file, or the folder that Terraform runs in")
    })?;
    let name = path.display().to_string();
    match parse(&name, state_text(&name, file)?.as_str())? {
        Some(entries) => Ok(entries),
        None => from_cli(path.parent().unwrap_or(path), &["tofu"], Some(path)).await,
    }
}

/// `None` for a state that only OpenTofu can decrypt.
pub(super) fn parse(name: &str, text: &str) -> Result<Option<BTreeMap<String, Entry>>, Failure> {
    let state: State = serde_json::from_str(text).map_err(|error| unreadable(name, "a Terraform state", &error))?;
    let cause = match state {
        State { encrypted_data: Some(_), .. } => return Ok(None),
        State { backend: Some(_), .. } => "holds a back end's settings, not its state".to_owned(),
        State { version: Some(STATE_VERSION), outputs, .. } => return Ok(Some(outputs)),
        State { version: Some(other), .. } => format!("is a state of version {other}, not {STATE_VERSION}"),
        State { version: None, .. } => "is not a Terraform state".to_owned(),
    };
    Err(Failure::invalid(format!("{name} {cause}")).with_hint("give the folder that Terraform runs in instead"))
}

/// The tool that initialised the folder comes first; its lock file names its registry.
fn programs_for(folder: &Path) -> &'static [&'static str] {
    let lock = Text::read(&folder.join(".terraform.lock.hcl"));
    let mut files = fs_err::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_tofu = lock.is_ok_and(|lock| lock.as_str().contains("opentofu"))
        || files.any(|path| path.extension().is_some_and(|extension| extension == "tofu"))
        || std::env::var_os("TF_ENCRYPTION").is_some();
    if is_tofu { &["tofu", "terraform"] } else { &["terraform", "tofu"] }
}

async fn from_cli(folder: &Path, programs: &[&str], state: Option<&Path>) -> Result<BTreeMap<String, Entry>, Failure> {
    let mut first_failure = None;
    for program in programs {
        let mut command = kreach_os::child::command(program);
        command.args(["output", "-json", "-no-color"]).current_dir(folder);
        command.args(state.map(|state| format!("-state={}", state.display())));
        // Its log would put the state on the disk, or in our error.
        command.env_remove("TF_LOG").env_remove("TF_LOG_CORE").env_remove("TF_LOG_PATH");
        match cli::output(&mut command).await {
            Ok(printed) => {
                return parse_printed(&format!("what `{program} output -json` printed"), &printed);
            }
            Err(CliError::NotInstalled) => {}
            Err(CliError::Failed(failure)) => {
                let hint = format!(
                    "check that `{program} output` works in {}; it may need `{program} init`",
                    folder.display()
                );
                first_failure.get_or_insert(failure.with_hint(hint));
            }
        }
    }
    Err(first_failure.unwrap_or_else(|| {
        let needed = programs.join(" or ");
        Failure::invalid(format!("reading the outputs of {} needs {needed}", state.unwrap_or(folder).display()))
            .with_hint("install it, or give an unencrypted state file")
    }))
}

/// Terraform prints warnings to the same stream, and wrappers such as setup-terraform add lines before and after.
fn parse_printed(name: &str, printed: &[u8]) -> Result<BTreeMap<String, Entry>, Failure> {
    let lines = printed.split_inclusive(|byte| *byte == b'\n');
    let start: usize = lines.take_while(|line| !line.starts_with(b"{")).map(<[u8]>::len).sum();
    if start == printed.len() {
        return Err(Failure::invalid(format!("{name} holds no JSON object"))
            .with_hint("run it in that folder to see what it says, and check TF_CLI_ARGS"));
    }
    let mut json = serde_json::Deserializer::from_slice(&printed[start..]);
    BTreeMap::deserialize(&mut json).map_err(|error| unreadable(name, "a map of outputs", &error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_that_are_cut_short_are_never_taken_for_none() {
        for printed in ["", "Warning: hunter2\n", "{\n  \"a\": {\n    \"value\": {}\n"] {
            let failure = parse_printed("it", printed.as_bytes()).err().unwrap();
            assert!(!failure.one_line().contains("hunter2"), "{failure}");
        }
    }

    #[test]
    fn a_file_that_is_no_state_is_refused_without_being_quoted() {
        for (text, cause) in [
            (r#"{"version": 3, "backend": {"type": "s3"}}"#, "f holds a back end's settings, not its state"),
            (r#"{"version": 3, "modules": []}"#, "f is a state of version 3, not 4"),
            (r#"{"version": 4, "outputs": {"#, "f is not a Terraform state: it is empty or cut short at line 1"),
            (r#"{"version": "hunter2"}"#, "f is not a Terraform state: unexpected content at line 1"),
            ("{}", "f is not a Terraform state"),
        ] {
            assert_eq!(parse("f", text).err().unwrap().message, cause);
        }
    }
}
