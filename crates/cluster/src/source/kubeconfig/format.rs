//! The kubeconfig format. As in Go, a key that is null is absent, and one that is unknown is ignored.

use std::path::PathBuf;

use kreach_input::Text;
use kreach_net::Failure;
use kreach_values::input_failure;
use kreach_values::spec::nullable;
use serde::Deserialize;

use super::unset::{given, items};
use super::user::User;
use crate::source::Impersonation;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Document {
    #[serde(deserialize_with = "given")]
    pub current_context: Option<String>,
    #[serde(deserialize_with = "items")]
    pub clusters: Vec<NamedCluster>,
    #[serde(deserialize_with = "items")]
    pub contexts: Vec<NamedContext>,
    #[serde(deserialize_with = "items")]
    pub users: Vec<NamedUser>,
    /// Where its relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
    /// A second reading of `users`, because a flattened struct would lose the places of errors.
    #[serde(skip)]
    pub impersonations: Vec<NamedImpersonation>,
    /// A no-break space that stands for a space. kubectl reads past one, but it may be why a name is not found.
    #[serde(skip)]
    pub unseen_fault: Option<Failure>,
}

impl Document {
    pub(super) fn parse(text: &Text, folder: PathBuf) -> Result<Self, Failure> {
        #[derive(Default, Deserialize)]
        struct Users {
            #[serde(default, deserialize_with = "items")]
            users: Vec<NamedImpersonation>,
        }
        let document: Self = text.go_yaml().map_err(input_failure)?.unwrap_or_default();
        let Users { users } = text.go_yaml().map_err(input_failure)?.unwrap_or_default();
        let unseen_fault = text.misplaced_no_break_space().map(input_failure);
        Ok(Self { folder, impersonations: users, unseen_fault, ..document })
    }
}

/// An item of one of a kubeconfig's lists.
pub(super) trait Named {
    fn name(&self) -> &str;
}

macro_rules! named {
    ($item:ident { $key:ident: $entry:ty }) => {
        #[derive(Clone, Default, Deserialize)]
        #[serde(default)]
        pub(super) struct $item {
            #[serde(deserialize_with = "nullable")]
            pub name: String,
            #[serde(deserialize_with = "nullable")]
            pub $key: $entry,
        }

        impl Named for $item {
            fn name(&self) -> &str {
                &self.name
            }
        }
    };
}

named!(NamedCluster { cluster: ClusterEntry });
named!(NamedContext { context: ContextEntry });
named!(NamedUser { user: User });
named!(NamedImpersonation { user: Impersonation });
named!(NamedExtension { extension: serde_json::Value });

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct ClusterEntry {
    #[serde(deserialize_with = "nullable")]
    pub server: String,
    #[serde(deserialize_with = "given")]
    pub tls_server_name: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub insecure_skip_tls_verify: bool,
    #[serde(deserialize_with = "given")]
    pub certificate_authority: Option<String>,
    #[serde(deserialize_with = "given")]
    pub certificate_authority_data: Option<String>,
    #[serde(deserialize_with = "given")]
    pub proxy_url: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub disable_compression: bool,
    #[serde(deserialize_with = "items")]
    pub extensions: Vec<NamedExtension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct ContextEntry {
    #[serde(deserialize_with = "nullable")]
    pub cluster: String,
    #[serde(deserialize_with = "given")]
    pub user: Option<String>,
    #[serde(deserialize_with = "given")]
    pub namespace: Option<String>,
    #[serde(deserialize_with = "items")]
    pub extensions: Vec<NamedExtension>,
}

pub(super) fn extension<'a>(extensions: &'a [NamedExtension], name: &str) -> Option<&'a serde_json::Value> {
    extensions.iter().find(|found| found.name == name).map(|found| &found.extension)
}
