//! The copy of its login that gcloud keeps for gsutil and bq. Reading it saves starting Python.

use std::path::PathBuf;

use kreach_cloud::aws::ini_value;
use kreach_input::Text;
use kreach_os::paths;

use super::file::Credentials;
use crate::properties;

/// With any of these, gcloud's token is not simply that of its account.
const SETTINGS_THAT_CHANGE_A_TOKEN: [(&str, &str); 6] = [
    ("auth", "access_token_file"),
    ("auth", "credential_file_override"),
    ("auth", "impersonate_service_account"),
    ("auth", "token_host"),
    ("context_aware", "use_client_certificate"),
    ("core", "universe_domain"),
];

pub(super) struct StoredLogin {
    pub(super) account: String,
    pub(super) credentials: Credentials,
}

impl StoredLogin {
    /// `None` wherever gcloud itself might answer differently.
    pub(super) fn find() -> Option<Self> {
        let of_installation = installation()?.join("properties");
        for (section, key) in SETTINGS_THAT_CHANGE_A_TOKEN {
            if properties::get(section, key).ok()?.or(ini_value(&of_installation, section, key).ok()?).is_some() {
                return None;
            }
        }
        // Deleting its own store logs gcloud out, and leaves the copy behind.
        if !properties::folder().join("credentials.db").exists() {
            return None;
        }
        let account = properties::get("core", "account").ok()??;
        let file = properties::folder().join("legacy_credentials").join(&account).join("adc.json");
        let credentials = Credentials::parse(&account, Text::read(&file).ok()?.as_str()).ok()?;
        let is_plain = matches!(credentials, Credentials::AuthorizedUser(_) | Credentials::ServiceAccount(_));
        is_plain.then_some(Self { account, credentials })
    }
}

/// The SDK's folder, unless the `gcloud` on the PATH is a wrapper, which could choose another account.
fn installation() -> Option<PathBuf> {
    let launcher = paths::find_program("gcloud".as_ref())?.canonicalize().ok()?;
    let folder = launcher.parent()?.parent()?;
    folder.join("lib/gcloud.py").is_file().then(|| folder.to_owned())
}
