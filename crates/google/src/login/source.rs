//! Which login is meant. What the environment gives outranks gcloud's account, as it does for gcloud; and that account
//! outranks the application defaults, so that kreach is who kubectl was.

use std::path::PathBuf;

use kreach_cloud::variable;
use kreach_input::Text;
use kreach_net::Failure;
use kreach_os::paths;
use secrecy::{ExposeSecret, SecretString};

use crate::properties;

pub(super) enum Source {
    Token(SecretString),
    TokenFile(PathBuf),
    /// GOOGLE_CREDENTIALS may hold the file's text.
    Inline(SecretString),
    File(PathBuf),
    Gcloud,
    /// The host of the metadata server.
    Metadata(String),
}

impl Source {
    pub(super) fn choose() -> Result<Option<Self>, Failure> {
        let token = ["CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"].into_iter().find_map(variable);
        let of_terraform = |text: String| {
            if text.trim_start_matches(['\'', '"', ' ']).starts_with('{') {
                Self::Inline(text.into())
            } else {
                Self::File(text.into())
            }
        };
        let has_account = properties::get("core", "account")?.is_some();
        let has_gcloud = paths::find_program("gcloud".as_ref()).is_some();
        let defaults = properties::folder().join("application_default_credentials.json");
        let candidates = [
            token.map(|token| Self::Token(token.into())),
            properties::get("auth", "access_token_file")?.map(|path| Self::TokenFile(path.into())),
            properties::get("auth", "credential_file_override")?.map(|path| Self::File(path.into())),
            (variable("CLOUDSDK_CORE_ACCOUNT").is_some() && has_gcloud).then_some(Self::Gcloud),
            variable("GOOGLE_CREDENTIALS").map(of_terraform),
            variable("GOOGLE_APPLICATION_CREDENTIALS").map(|path| Self::File(path.into())),
            (has_account && has_gcloud).then_some(Self::Gcloud),
            defaults.exists().then_some(Self::File(defaults)),
            variable("GCE_METADATA_HOST").map(Self::Metadata),
        ];
        Ok(candidates.into_iter().flatten().next())
    }

    /// For messages.
    pub(super) fn origin(&self) -> &'static str {
        match self {
            Self::Token(_) => "CLOUDSDK_AUTH_ACCESS_TOKEN or GOOGLE_OAUTH_ACCESS_TOKEN",
            Self::TokenFile(_) => "gcloud's auth/access_token_file",
            Self::Inline(_) => "GOOGLE_CREDENTIALS",
            Self::File(_) => "a credentials file",
            Self::Gcloud => "gcloud's account",
            Self::Metadata(_) => "the metadata server",
        }
    }

    /// The name and the text of its credentials file, read anew since login tools rewrite it.
    pub(super) fn document(&self) -> Result<Option<(String, String)>, Failure> {
        Ok(match self {
            Self::Inline(text) => Some(("GOOGLE_CREDENTIALS".to_owned(), text.expose_secret().to_owned())),
            Self::File(path) => Some((path.display().to_string(), read(path)?)),
            _ => None,
        })
    }
}

pub(super) fn read(path: &std::path::Path) -> Result<String, Failure> {
    let text = Text::read(path).map_err(|error| {
        Failure::invalid(format!("cannot read the Google credentials: {error}"))
            .with_hint("check GOOGLE_APPLICATION_CREDENTIALS and the other variables that name them")
    })?;
    Ok(text.as_str().to_owned())
}
