//! Fetches references when they are first needed, reading each source once.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, join_all};
use kreach_cloud::aws::{AwsSettings, secrets};
use kreach_input::Ui;
use kreach_net::{Failure, Opaque};
use kreach_os::paths;
use secrecy::{ExposeSecret, SecretString};

use super::clouds::Clouds;
use super::project::Project;
use super::reading::Taken;
use super::{Reference, Source, Value};

pub struct Resolver {
    project: Opaque<Arc<Project>>,
    ui: Arc<dyn Ui>,
    /// The cluster's own, for AWS references that give none.
    aws: AwsSettings,
    /// The cluster's own, for whatever in Google Cloud names none.
    google_project: OnceLock<Value>,
}

impl Resolver {
    pub fn new(root: &Path, ui: Arc<dyn Ui>, aws: AwsSettings) -> Self {
        Self { project: Opaque::new(Project::at(root, &ui)), ui, aws, google_project: OnceLock::new() }
    }

    /// The folder of kreach.yaml.
    pub fn root(&self) -> &Path {
        &self.project.root
    }

    pub fn clouds(&self) -> &Clouds {
        &self.project.clouds
    }

    /// Only the first call counts.
    pub fn set_google_project(&self, project: Value) {
        let _ = self.google_project.set(project);
    }

    /// The cluster's, else that of the user's environment.
    pub async fn google_project(&self) -> Result<String, Failure> {
        self.google_project_unless_from(None).await
    }

    /// The project may itself be in a secret, which then cannot be looked for in that project.
    fn google_project_unless_from<'a>(
        &'a self,
        asking: Option<&'a Reference>,
    ) -> BoxFuture<'a, Result<String, Failure>> {
        let is_asking = |value: &Value| matches!(value, Value::Reference(it) if Some(&**it) == asking);
        let own = self.google_project.get().filter(|project| !is_asking(project));
        Box::pin(async move { self.optional(own).await?.map_or_else(|| self.clouds().google()?.default_project(), Ok) })
    }

    /// The whole value, for a document.
    pub async fn secret(&self, value: &Value) -> Result<SecretString, Failure> {
        match value {
            Value::Text(text) => Ok(text.as_str().into()),
            Value::Reference(reference) => Ok(self.take(reference).await?.text),
        }
    }

    /// The whole value, with one warning if anyone who reads a plan or a log can read it too.
    pub async fn key(&self, value: &Value) -> Result<SecretString, Failure> {
        let Value::Reference(reference) = value else { return self.secret(value).await };
        let Taken { text, exposed } = self.take(reference).await?;
        if exposed {
            let fix =
                if matches!(reference.source, Source::Terraform(_)) { "`sensitive = true`" } else { "`pulumi.secret`" };
            self.project.warn_once(
                &*self.ui,
                format!(
                    "{reference} is used as a key, but is not marked secret; mark it with {fix}, and replace the key"
                ),
            );
        }
        Ok(text)
    }

    /// A name or an address, without the line end that a file adds.
    pub async fn text(&self, value: &Value) -> Result<String, Failure> {
        match value {
            Value::Text(text) => Ok(text.clone()),
            Value::Reference(_) => {
                Ok(self.secret(value).await?.expose_secret().trim_end_matches(['\r', '\n']).to_owned())
            }
        }
    }

    pub async fn optional(&self, value: Option<&Value>) -> Result<Option<String>, Failure> {
        match value {
            Some(value) => self.text(value).await.map(Some),
            None => Ok(None),
        }
    }

    /// Reads the sources of these values side by side. A failure is left for whoever needs the value to report.
    pub async fn prefetch(&self, values: Vec<&Value>) {
        join_all(values.into_iter().map(|value| self.secret(value))).await;
    }

    /// The file that a value comes from, if it is a whole file.
    pub fn path_of(&self, value: &Value) -> Option<PathBuf> {
        let Value::Reference(reference) = value else { return None };
        match (&reference.source, &reference.field) {
            (Source::File(path), None) => Some(paths::resolve(self.root(), path)),
            _ => None,
        }
    }

    /// Has every source read again when it is next used: a file at once, and a cloud unless it has only just been.
    pub fn forget(&self) {
        self.project.doubt();
    }

    /// Boxed, or every future that needs a value would be as large and as deep as all the readers together.
    fn take<'a>(&'a self, reference: &'a Reference) -> BoxFuture<'a, Result<Taken, Failure>> {
        Box::pin(async move {
            let source = match &reference.source {
                Source::GcpSecret(name) if !name.starts_with("projects/") => {
                    let project = self.google_project_unless_from(Some(reference)).await?;
                    Source::GcpSecret(format!("projects/{project}/secrets/{name}"))
                }
                other => with_defaults(other.clone(), &self.aws),
            };
            self.project.take(Reference { source, ..reference.clone() }, &self.ui).await
        })
    }
}

/// An ARN names its own region. With a profile of its own, a reference does not assume the cluster's role.
fn with_defaults(mut source: Source, cluster: &AwsSettings) -> Source {
    if let Source::AwsSecret(item) | Source::AwsParameter(item) = &mut source {
        let own = std::mem::take(&mut item.settings);
        let region = secrets::region_of(&item.id).map(str::to_owned).or(own.region.clone()).or(cluster.region.clone());
        item.settings = AwsSettings { region, ..if own.profile.is_some() { own } else { cluster.clone() } };
    }
    source
}

#[cfg(test)]
mod tests {
    use super::super::AwsItem;
    use super::*;

    #[test]
    fn an_aws_reference_takes_from_the_cluster_only_what_it_leaves_out() {
        let settings = |region: &str, profile: &str, role: &str| {
            let [region, profile, role_arn] =
                [region, profile, role].map(|text| (!text.is_empty()).then(|| text.into()));
            AwsSettings { region, profile, role_arn }
        };
        let secret = |id: &str, settings| Source::AwsSecret(AwsItem { id: id.into(), settings });
        let cluster = settings("home", "team", "role");
        let arn = "arn:aws:secretsmanager:away:1:secret:a";
        for (id, own, used) in [
            ("a", settings("", "", ""), cluster.clone()),
            ("a", settings("", "mine", ""), settings("home", "mine", "")),
            (arn, settings("other", "", ""), settings("away", "team", "role")),
        ] {
            assert_eq!(with_defaults(secret(id, own), &cluster), secret(id, used));
        }
    }
}
