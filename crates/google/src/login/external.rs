//! Workload identity federation: a token of another issuer's, exchanged for one of Google's.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use kreach_cloud::aws::{Aws, AwsSettings};
use kreach_cloud::cli::{self, CliError};
use kreach_cloud::helper::Job;
use kreach_cloud::retry::send_with_retries;
use kreach_cloud::{path_segment, variable};
use kreach_input::Text;
use kreach_net::http::HttpClient;
use kreach_net::{Dial, Failure};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::token::{SCOPES, Token, account_in, built, form};

const ALLOW_PROGRAMS: &str = "GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES";

#[derive(Deserialize)]
pub(super) struct ExternalAccount {
    audience: String,
    subject_token_type: String,
    token_url: Option<String>,
    service_account_impersonation_url: Option<String>,
    workforce_pool_user_project: Option<String>,
    credential_source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Source {
    file: Option<PathBuf>,
    url: Option<String>,
    headers: BTreeMap<String, SecretString>,
    format: Format,
    executable: Option<Executable>,
    /// Only AWS's has one.
    regional_cred_verification_url: Option<String>,
}

#[derive(Default, Deserialize)]
struct Format {
    subject_token_field_name: Option<String>,
}

#[derive(Deserialize)]
struct Executable {
    command: String,
    output_file: Option<String>,
}

impl ExternalAccount {
    pub(super) async fn token(&self, http: &HttpClient, dial: &Arc<dyn Dial>) -> Result<Token, Failure> {
        let subject = self.subject_token(http, dial).await?;
        let impersonation = self.service_account_impersonation_url.as_deref();
        let scope = if impersonation.is_some() { SCOPES[0].to_owned() } else { SCOPES.join(" ") };
        let options = self.workforce_pool_user_project.as_ref().map(|it| json!({ "userProject": it }).to_string());
        let mut fields = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", &self.audience),
            ("scope", &scope),
            ("subject_token_type", &self.subject_token_type),
            ("subject_token", subject.trim()),
        ];
        fields.extend(options.as_deref().map(|options| ("options", options)));
        let url = self.token_url.as_deref().unwrap_or("https://sts.googleapis.com/v1/token");
        let needs = "a subject token that is fresh, and that the pool's provider accepts";
        let federated = Token::granted(http, form(Request::post(url), &fields)?, needs).await?;
        match impersonation {
            Some(url) => federated.impersonate(http, url, &[]).await,
            None => Ok(federated),
        }
    }

    async fn subject_token(&self, http: &HttpClient, dial: &Arc<dyn Dial>) -> Result<String, Failure> {
        let source = &self.credential_source;
        let text = if let Some(url) = &source.regional_cred_verification_url {
            return self.signed_aws_request(url, dial).await;
        } else if let Some(executable) = &source.executable {
            return self.run(executable).await;
        } else if let Some(file) = &source.file {
            Text::read(file).map_err(|error| Failure::invalid(error.to_string()))?.as_str().to_owned()
        } else if let Some(url) = &source.url {
            let add = |request: http::request::Builder, (name, value): (&String, &SecretString)| {
                request.header(name, value.expose_secret())
            };
            let request = source.headers.iter().fold(Request::get(url), add).body(Bytes::new());
            let reply = send_with_retries(http, built(request)?).await?;
            if !reply.status().is_success() {
                return Err(Failure::denied(format!("the issuer of the subject token answered {}", reply.status())));
            }
            String::from_utf8_lossy(reply.body()).into_owned()
        } else {
            return Err(Failure::invalid("kreach does not know this federation's `credential_source`")
                .with_hint("log in with `gcloud auth login --cred-file`, and leave the file out of the environment"));
        };
        source.format.subject_token_field_name.as_deref().map_or(Ok(text.clone()), |field| member(&text, &[field]))
    }

    async fn run(&self, executable: &Executable) -> Result<String, Failure> {
        if variable(ALLOW_PROGRAMS).as_deref() != Some("1") {
            return Err(Failure::invalid("the Google credentials file names a program to run")
                .with_hint(format!("if you trust it, set {ALLOW_PROGRAMS}=1")));
        }
        let mut words = shlex::split(&executable.command).unwrap_or_default().into_iter();
        let program = words.next().ok_or_else(|| Failure::invalid("the federation's `command` cannot be read"))?;
        let mut command = kreach_os::child::command(&program);
        let settings = [
            ("AUDIENCE", Some(self.audience.clone())),
            ("TOKEN_TYPE", Some(self.subject_token_type.clone())),
            ("INTERACTIVE", Some("0".to_owned())),
            ("IMPERSONATED_EMAIL", self.service_account_impersonation_url.as_deref().and_then(account_in)),
            ("OUTPUT_FILE", executable.output_file.clone()),
        ];
        let named = |(name, value): (&str, Option<String>)| Some((format!("GOOGLE_EXTERNAL_ACCOUNT_{name}"), value?));
        match cli::output_for(Job::Login, command.args(words).envs(settings.into_iter().filter_map(named))).await {
            Ok(printed) => member(&String::from_utf8_lossy(&printed), &["id_token", "saml_response"]),
            Err(CliError::NotInstalled) => Err(Failure::invalid(format!("the program {program} is not installed"))),
            Err(CliError::Failed(failure)) => Err(failure),
        }
    }

    /// A request that Google sends to AWS, to learn who signed it.
    async fn signed_aws_request(&self, url: &str, dial: &Arc<dyn Dial>) -> Result<String, Failure> {
        let aws = Aws::load(&AwsSettings::default(), dial.clone()).await?;
        let url = url.replace("{region}", aws.region());
        let host = url.parse::<http::Uri>().ok().and_then(|url| Some(url.authority()?.to_string())).unwrap_or_default();
        let request = Request::post(&url).header("host", host).header("x-goog-cloud-target-resource", &self.audience);
        let mut request = built(request.body(Bytes::new()))?;
        aws.sign("sts", &mut request).await?;
        let headers =
            request.headers().iter().map(|(key, value)| json!({ "key": key.as_str(), "value": value.to_str().ok() }));
        Ok(path_segment(&json!({ "url": url, "method": "POST", "headers": headers.collect::<Vec<_>>() }).to_string()))
    }
}

/// The first of these that a JSON object has.
fn member(text: &str, names: &[&str]) -> Result<String, Failure> {
    let object: Value = serde_json::from_str(text).unwrap_or_default();
    let found = names.iter().find_map(|name| object[name].as_str()).filter(|_| object["success"] != false);
    found
        .map(str::to_owned)
        .ok_or_else(|| Failure::denied(format!("the source of the subject token gave no `{}`", names.join("` or `"))))
}
