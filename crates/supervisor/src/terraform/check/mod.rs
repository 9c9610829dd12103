//! Finds the variables and provider arguments that would take Terraform around the route, or to another cluster.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use hcl::Value;
use kreach_net::Failure;
use kreach_reach::Tunnel;
use kreach_reach::tunnel::Names;
use kreach_terraform::invocation::Invocation;
use kreach_terraform::module::{Configuration, Module, ProviderBlock};

use kreach_console::output;

/// On an argument's line, it says that the user has checked the argument.
const IGNORE_MARK: &str = "kreach:ignore";
const UNKNOWN: &str = "has a value that kreach cannot check";

/// An argument that picks an entry of the kubeconfig, and the variable that does the same.
pub struct Choice {
    argument: &'static str,
    pub variable: &'static str,
    pub names: fn(&Names) -> &[String],
}

/// With these, the helm, kubernetes and kubectl providers find a server.
pub const SERVER_VARIABLES: [&str; 6] = [
    "KUBE_CONFIG_PATHS",
    "KUBE_LOAD_CONFIG_FILE",
    "KUBE_HOST",
    "KUBE_CLUSTER_CA_CERT_DATA",
    "KUBE_TLS_SERVER_NAME",
    "KUBE_INSECURE",
];
/// With these, they log in. The helm provider takes a refused login for a missing release.
pub const LOGIN_VARIABLES: [&str; 6] =
    ["KUBE_TOKEN", "KUBE_CLIENT_CERT_DATA", "KUBE_CLIENT_KEY_DATA", "KUBE_USER", "KUBE_USERNAME", "KUBE_PASSWORD"];
pub const CHOICES: [Choice; 3] = [
    Choice { argument: "config_context", variable: "KUBE_CTX", names: |names| &names.contexts },
    Choice { argument: "config_context_cluster", variable: "KUBE_CTX_CLUSTER", names: |names| &names.clusters },
    Choice { argument: "config_context_auth_info", variable: "KUBE_CTX_AUTH_INFO", names: |names| &names.users },
];

/// What a provider must use in order to come through one tunnel.
pub struct Expected {
    pub(super) tunnel_folder: PathBuf,
    pub names: Names,
    /// By their names in kreach.yaml.
    clusters: Vec<String>,
}

impl Expected {
    pub async fn of(tunnel: &Tunnel) -> Self {
        let clusters = tunnel.clusters().iter().map(|cluster| cluster.name().to_owned()).collect();
        Self { tunnel_folder: tunnel.folder().to_owned(), names: tunnel.names().await, clusters }
    }

    pub(super) fn is_own_file(&self, path: &str) -> bool {
        Path::new(path).parent() == Some(&self.tunnel_folder)
    }

    /// For the variables that a script or a shell has changed since kreach set them.
    pub(super) fn check_variables(&self, invocation: &Invocation) -> Result<(), Failure> {
        let changed = |name: &str, how: &str| {
            Failure::invalid(format!("Terraform would go around the route: {name} {how}")).with_hint(format!(
                "leave {name} as kreach sets it; look in the script, or in the shell's start-up files"
            ))
        };
        if !invocation.variable("KUBE_CONFIG_PATH").is_some_and(|path| self.is_own_file(path)) {
            return Err(changed("KUBE_CONFIG_PATH", "no longer names kreach's kubeconfig"));
        }
        if invocation.variable("KUBE_CONFIG_PATHS").is_some_and(|path| !self.is_own_file(path)) {
            return Err(changed("KUBE_CONFIG_PATHS", "names another kubeconfig"));
        }
        for choice in &CHOICES {
            if let Some(name) = invocation.variable(choice.variable).filter(|name| !self.offers(choice, name)) {
                return Err(changed(choice.variable, &format!("is `{name}`, which is not part of this run")));
            }
        }
        Ok(())
    }

    /// Fails with the first line that must change.
    pub fn check_blocks(&self, invocation: &Invocation) -> Result<(), Failure> {
        if !invocation.may_use_cluster() {
            return Ok(());
        }
        let configuration = Configuration::read(invocation, &[]);
        for problem in &configuration.problems {
            output::warning(format!("some provider blocks cannot be checked: {problem}"));
        }
        self.check_configuration(invocation, &configuration)
    }

    pub(super) fn check_configuration(
        &self,
        invocation: &Invocation,
        configuration: &Configuration,
    ) -> Result<(), Failure> {
        for module in &configuration.modules {
            for block in
                module.providers().iter().filter(|block| ["helm", "kubernetes", "kubectl"].contains(&&*block.provider))
            {
                let instances = block.arguments.get("for_each").and_then(|for_each| module.instances(for_each));
                for each in instances.unwrap_or_else(|| vec![Value::Null]) {
                    BlockCheck {
                        expected: self,
                        invocation,
                        lacks_variables: configuration.lacks_variables,
                        module,
                        block,
                        each,
                    }
                    .run()?;
                }
            }
        }
        Ok(())
    }

    fn offers(&self, choice: &Choice, name: &str) -> bool {
        (choice.names)(&self.names).iter().any(|offered| offered == name)
    }
}

enum Setting {
    Unset,
    Known(Value),
    /// Only Terraform can tell.
    Unknown,
}

struct BlockCheck<'a> {
    expected: &'a Expected,
    invocation: &'a Invocation,
    /// Unknown values pass for now, and are checked when the saved plan has been read.
    lacks_variables: bool,
    module: &'a Module,
    block: &'a ProviderBlock<'a>,
    each: Value,
}

impl BlockCheck<'_> {
    fn run(&self) -> Result<(), Failure> {
        if self.block.is_partly_hidden && !self.lacks_variables {
            self.refuse("kubernetes", UNKNOWN, "write its members out, as in `{ host = module.cluster.endpoint }`")?;
        }
        self.check_kubeconfig("config_path")?;
        self.check_kubeconfig("config_paths")?;
        CHOICES.iter().try_for_each(|choice| self.check_choice(choice))?;
        self.check_proxy()?;
        self.check_login()
    }

    fn check_kubeconfig(&self, argument: &str) -> Result<(), Failure> {
        let is_own = |path: &Value| path.as_str().is_some_and(|path| self.expected.is_own_file(path));
        let is_harmless = match self.setting(argument) {
            Setting::Unset => true,
            // With no kubeconfig, a block that has a host takes the route from KUBE_PROXY_URL.
            Setting::Known(Value::String(path)) if path.is_empty() => self.is_set("host"),
            Setting::Known(Value::Array(paths)) => paths.iter().all(is_own),
            Setting::Known(path) => is_own(&path),
            Setting::Unknown if self.lacks_variables => true,
            Setting::Unknown => return self.refuse(argument, UNKNOWN, "remove it, and kreach supplies the cluster"),
        };
        if is_harmless {
            return Ok(());
        }
        self.refuse(
            argument,
            "replaces the kubeconfig that leads through the route",
            "remove it or make it null, and kreach supplies the cluster",
        )
    }

    fn check_choice(&self, choice: &Choice) -> Result<(), Failure> {
        let clusters = self.expected.clusters.join(",");
        match self.setting(choice.argument) {
            Setting::Known(Value::String(name)) if !name.is_empty() && !self.expected.offers(choice, &name) => self
                .refuse(
                    choice.argument,
                    &format!("is `{name}`, which is not part of this run"),
                    &format!(
                        "name one of {}; or add that cluster to kreach.yaml, and run with `{clusters},OTHER`",
                        (choice.names)(&self.expected.names).join(", ")
                    ),
                ),
            // The other providers fail on a name that does not exist.
            Setting::Unknown if self.block.provider == "helm" && !self.lacks_variables => self.refuse(
                choice.argument,
                UNKNOWN,
                &format!("remove it, or write the cluster's name ({clusters}) there or in a variable"),
            ),
            _ => Ok(()),
        }
    }

    /// A kubeconfig's proxy wins over the block's, so this matters only where there is none.
    fn check_proxy(&self) -> Result<(), Failure> {
        let has_no_kubeconfig = matches!(self.setting("load_config_file"), Setting::Known(Value::Bool(false)))
            || matches!(self.setting("config_path"), Setting::Known(Value::String(path)) if path.is_empty());
        if has_no_kubeconfig && matches!(self.setting("proxy_url"), Setting::Known(_)) {
            return self.refuse("proxy_url", "replaces the route", "remove it, and kreach supplies the proxy");
        }
        Ok(())
    }

    /// With several clusters no login is implied, and helm takes a 401 for a missing release.
    fn check_login(&self) -> Result<(), Failure> {
        let has_choice = CHOICES
            .iter()
            .any(|choice| self.is_set(choice.argument) || self.invocation.variable(choice.variable).is_some());
        let has_login = has_choice || self.block.has_own_login() || self.invocation.variable("KUBE_TOKEN").is_some();
        if self.block.provider == "helm" && self.expected.clusters.len() > 1 && self.is_set("host") && !has_login {
            return self.refuse("host", "comes with no login", "with several clusters, choose one with config_context");
        }
        Ok(())
    }

    fn is_set(&self, argument: &str) -> bool {
        !matches!(self.setting(argument), Setting::Unset)
    }

    fn setting(&self, argument: &str) -> Setting {
        match self.block.connection.get(argument).map(|value| self.module.value_with(value, Some(&self.each))) {
            None | Some(Some(Value::Null)) => Setting::Unset,
            Some(Some(value)) => Setting::Known(value),
            Some(None) => Setting::Unknown,
        }
    }

    fn refuse(&self, argument: &str, fault: &str, fix: &str) -> Result<(), Failure> {
        let place = self.block.place_of(argument);
        if place.text.contains(IGNORE_MARK) {
            return Ok(());
        }
        let here = std::env::current_dir().unwrap_or_default();
        let file = Path::new(&place.file).strip_prefix(here).unwrap_or(Path::new(&place.file)).display();
        let message = format!("{file}:{}: the {} provider's `{argument}` {fault}", place.line, self.block.provider);
        Err(Failure::invalid(message)
            .with_hint(format!("{fix}. If the line is right as it is, end it with `# {IGNORE_MARK}`")))
    }
}
