//! Reads the variables that describe a login.

use kreach_net::Failure;

/// The environment, behind a look-up that tests can replace.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// An empty one counts as not set, since CI systems export unset secrets that way.
    pub(super) fn get(self, name: &str) -> Option<String> {
        self.untrimmed(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub(super) fn untrimmed(self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.is_empty())
    }

    pub(super) fn first(self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.get(name))
    }

    /// `None` if it is not set, or is not a boolean to Go's `strconv.ParseBool`.
    pub(super) fn flag(self, name: &str) -> Option<bool> {
        match self.get(name)?.to_lowercase().as_str() {
            "1" | "t" | "true" => Some(true),
            "0" | "f" | "false" => Some(false),
            _ => None,
        }
    }

    pub(super) fn is_on(self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }
}

pub(super) fn incomplete(set: &str, missing: &str) -> Failure {
    Failure::invalid(format!("{set} is set, but {missing} is not"))
        .with_hint(format!("set it, or unset {set} to use `az login`"))
}
