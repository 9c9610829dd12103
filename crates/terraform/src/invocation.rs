//! One run of Terraform or OpenTofu: its command line, its folder and its environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use kreach_input::Text;
use kreach_os::process::{self, Launch, Pid};

/// These never ask a provider about a cluster. Any other subcommand may, including one that is yet to be invented.
const OFFLINE_SUBCOMMANDS: [&str; 19] = [
    "console",
    "fmt",
    "force-unlock",
    "get",
    "graph",
    "init",
    "login",
    "logout",
    "metadata",
    "modules",
    "output",
    "providers",
    "show",
    "state",
    "taint",
    "untaint",
    "validate",
    "version",
    "workspace",
];
/// The options whose value may be the next word.
const OPTIONS_WITH_VALUE: [&str; 13] = [
    "var",
    "var-file",
    "target",
    "target-file",
    "exclude",
    "exclude-file",
    "replace",
    "out",
    "state",
    "state-out",
    "backup",
    "parallelism",
    "lock-timeout",
];

#[derive(Clone)]
pub struct Invocation {
    pub program: PathBuf,
    /// The root module.
    pub folder: PathBuf,
    pub environment: BTreeMap<OsString, OsString>,
    pub subcommand: String,
    /// In order, without their dashes. A flag's value is empty.
    pub options: Vec<(String, String)>,
    operands: Vec<String>,
}

impl Invocation {
    /// `None` unless the command is Terraform or OpenTofu itself.
    pub fn of_command(command: &std::process::Command) -> Option<Self> {
        let program = PathBuf::from(command.get_program());
        if !["terraform", "tofu"].contains(&&*kreach_os::paths::program_name(&program)) {
            return None;
        }
        let mut environment: BTreeMap<_, _> = std::env::vars_os().collect();
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => environment.insert(name.to_owned(), value.to_owned()),
                None => environment.remove(name),
            };
        }
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy().into_owned()).collect();
        let chdir = words.iter().take_while(|word| word.starts_with('-')).find_map(|word| word.strip_prefix("-chdir="));
        let folder = std::env::current_dir().ok()?.join(chdir.unwrap_or_default());
        Some(Self::new(program, folder, environment, &words))
    }

    /// Read from a Terraform that has started a provider.
    pub fn of_running(terraform: Pid) -> io::Result<Self> {
        let Launch { program, folder, arguments, environment } = process::launch(terraform)?;
        let words: Vec<_> = arguments.iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
        // By the time that it starts a provider, Terraform has obeyed `-chdir`.
        Ok(Self::new(program, folder, environment, &words))
    }

    pub fn new(program: PathBuf, folder: PathBuf, environment: BTreeMap<OsString, OsString>, words: &[String]) -> Self {
        let mut words = words.iter().skip_while(|word| word.starts_with('-')).cloned();
        let subcommand = words.next().unwrap_or_default();
        let mut invocation =
            Self { program, folder, environment, subcommand, options: Vec::new(), operands: Vec::new() };

        let from_variable = |name: &str| invocation.variable(name).and_then(shlex::split).unwrap_or_default();
        let implied = [from_variable(&format!("TF_CLI_ARGS_{}", invocation.subcommand)), from_variable("TF_CLI_ARGS")];
        let mut words = implied.into_iter().flatten().chain(words);
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                invocation.operands.push(word);
                continue;
            }
            let option = word.trim_start_matches('-');
            invocation.options.push(match option.split_once('=') {
                Some((name, value)) => (name.to_owned(), value.to_owned()),
                None if OPTIONS_WITH_VALUE.contains(&option) => (option.to_owned(), words.next().unwrap_or_default()),
                None => (option.to_owned(), String::new()),
            });
        }
        invocation
    }

    /// `None` if it is not set, or is empty.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    pub fn is_opentofu(&self) -> bool {
        self.program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"tofu"))
    }

    /// Where `terraform init` keeps its files.
    pub fn data_folder(&self) -> PathBuf {
        self.folder.join(Path::new(self.variable("TF_DATA_DIR").unwrap_or(".terraform")))
    }

    pub fn workspace(&self) -> String {
        let selected = || Some(Text::read(&self.data_folder().join("environment")).ok()?.as_str().trim().to_owned());
        self.variable("TF_WORKSPACE").map(str::to_owned).or_else(selected).unwrap_or_else(|| "default".to_owned())
    }

    pub fn may_use_cluster(&self) -> bool {
        !self.subcommand.is_empty()
            && !OFFLINE_SUBCOMMANDS.contains(&&*self.subcommand)
            && !self.has_option(&["help", "h"])
    }

    pub fn writes_state(&self) -> bool {
        ["apply", "destroy", "refresh"].contains(&&*self.subcommand)
    }

    /// The file of the plan that it applies.
    pub fn saved_plan(&self) -> Option<&str> {
        self.operands.last().map(String::as_str).filter(|_| self.subcommand == "apply")
    }

    pub fn plan_to_save(&self) -> Option<&str> {
        self.option("out").filter(|_| self.subcommand == "plan")
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// Whether it reads resources that are in the state from their providers.
    pub fn refreshes(&self) -> bool {
        let is_off = self.options.iter().any(|(name, value)| name == "refresh" && value.eq_ignore_ascii_case("false"));
        (self.writes_state() || self.subcommand == "plan") && self.saved_plan().is_none() && !is_off
    }

    /// Whether it may leave some resources alone.
    pub fn is_targeted(&self) -> bool {
        self.has_option(&["target", "target-file", "exclude", "exclude-file"])
    }

    pub fn has_option(&self, names: &[&str]) -> bool {
        self.options.iter().any(|(name, _)| names.contains(&name.as_str()))
    }
}
