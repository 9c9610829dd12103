//! What `pulumi login` wrote: the last back end, and a login for each.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kreach_cloud::variable;
use kreach_input::Text;
use kreach_net::Failure;
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::super::output::unreadable;

pub(super) const ENCRYPTED: &str = "an encrypted credentials.json";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Logins {
    /// Marks a file that is sealed with a key from the system's key store.
    #[serde(rename = "$pulumiSecureStore")]
    envelope: Option<IgnoredAny>,
    current: String,
    accounts: BTreeMap<String, Account>,
    /// All that older versions wrote.
    access_tokens: BTreeMap<String, SecretString>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Account {
    pub access_token: Option<SecretString>,
    pub refresh_token: Option<SecretString>,
    /// From `pulumi login --insecure`.
    pub insecure: bool,
}

impl Logins {
    /// `None` if the file is encrypted. Like Pulumi, this takes an empty file for a missing one.
    pub(super) fn read() -> Result<Option<Self>, Failure> {
        let folder = ["PULUMI_CREDENTIALS_PATH", "PULUMI_HOME"].into_iter().find_map(variable).map(PathBuf::from);
        let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".pulumi")));
        let Some(path) = folder.map(|folder| folder.join("credentials.json")).filter(|path| path.exists()) else {
            return Ok(Some(Self::default()));
        };
        let text = Text::read(&path).map_err(|error| Failure::invalid(error.to_string()))?;
        if text.as_str().is_empty() {
            return Ok(Some(Self::default()));
        }
        let logins: Self = serde_json::from_str(text.as_str())
            .map_err(|error| unreadable(text.name(), "Pulumi's login file", &error).with_hint("run `pulumi login`"))?;
        Ok(logins.envelope.is_none().then_some(logins))
    }

    pub(super) fn current(&self) -> Option<&str> {
        Some(self.current.as_str()).filter(|url| !url.is_empty())
    }

    /// A login is only ever used for the back end that it was made at.
    pub(super) fn account(&self, url: &str) -> Option<Account> {
        let older = || Some(Account { access_token: Some(self.access_tokens.get(url)?.clone()), ..Account::default() });
        self.accounts.get(url).cloned().or_else(older)
    }
}
