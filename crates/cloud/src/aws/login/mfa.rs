//! Roles that want an MFA code. Their sessions are kept in the AWS CLI's cache, so one code serves both programs
//! until the session ends.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use aws_credential_types::Credentials;
use jiff::{SignedDuration, Timestamp};
use kreach_input::Text;
use kreach_net::Failure;
use kreach_os::paths;
use secrecy::SecretString;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::role::{AssumedRole, Role};
use super::{cache_file, quoted};
use crate::aws::Aws;

/// Shows a prompt and gives the answer, or `None` if there is nobody to ask.
pub type MfaPrompt = Arc<dyn Fn(String) -> Pin<Box<dyn Future<Output = Option<SecretString>> + Send>> + Send + Sync>;

/// This close to expiry the AWS CLI asks for a new code, so that a command does not start on a session that is about to
/// end.
const ASK_BEFORE_EXPIRY: SignedDuration = SignedDuration::from_mins(15);
/// For this long, the outcome of a prompt also answers the callers that were waiting for it.
const REUSE_OUTCOME_FOR: Duration = Duration::from_secs(4);

struct LastPrompt {
    cache_key: String,
    at: Instant,
    outcome: Result<Credentials, Failure>,
}

/// Held while asking, so that a hop, a reference and the cluster's token cost one code between them.
static LAST_PROMPT: Mutex<Option<LastPrompt>> = Mutex::const_new(None);

/// `caller` is awaited only if the cache has no session, or one near its end.
pub(super) async fn credentials(
    profile: &str,
    role: &Role,
    serial: &str,
    caller: impl Future<Output = Result<Aws, Failure>>,
    prompt: Option<&MfaPrompt>,
) -> Result<Credentials, Failure> {
    let cache_key = cache_key(role);
    let path = cache_file("cli", &cache_key);
    let cached = |margin| {
        let grant: AssumedRole = serde_json::from_str(Text::read(path.as_ref()?).ok()?.as_str()).ok()?;
        (grant.expires().duration_since(Timestamp::now()) > margin).then(|| grant.credentials())
    };
    if let Some(credentials) = cached(ASK_BEFORE_EXPIRY) {
        return Ok(credentials);
    }
    // Before the lock is taken: the source profile may want a code of its own.
    let caller = caller.await?;
    let mut last_asked = LAST_PROMPT.lock().await;
    if let Some(asked) =
        last_asked.as_ref().filter(|asked| asked.cache_key == cache_key && asked.at.elapsed() < REUSE_OUTCOME_FOR)
    {
        return asked.outcome.clone();
    }
    let code = match prompt {
        Some(prompt) => prompt(format!("Enter MFA code for {serial}: ")).await,
        None => None,
    };
    let outcome = match code {
        Some(code) => role.assume(&caller, Some(&code)).await.map(|grant| keep(path.as_deref(), grant)),
        None => cached(SignedDuration::ZERO).ok_or_else(|| no_code(profile)),
    };
    last_asked.insert(LastPrompt { cache_key, at: Instant::now(), outcome }).outcome.clone()
}

fn no_code(profile: &str) -> Failure {
    let command = format!("aws sts get-caller-identity --profile {}", quoted(profile));
    Failure::denied(format!("cannot assume the role of the AWS profile `{profile}` without an MFA code"))
        .with_hint(format!("enter one in a terminal: run `kreach check` or `{command}` there"))
}

/// A session that cannot be cached still serves this process.
fn keep(path: Option<&Path>, grant: AssumedRole) -> Credentials {
    if let Some(Err(error)) = path.map(|path| save(path, &grant)) {
        tracing::debug!("the MFA session is not cached: {error}");
    }
    grant.credentials()
}

/// The call's arguments in sorted order, as Python's `json.dumps` writes them for botocore.
fn cache_key(role: &Role) -> String {
    let arguments = [
        ("DurationSeconds", Value::from(role.duration_seconds)),
        ("ExternalId", role.external_id.clone().into()),
        ("RoleArn", role.arn.clone().into()),
        ("RoleSessionName", role.session_name.clone().into()),
        ("SerialNumber", role.mfa_serial.clone().into()),
    ];
    let given = arguments.iter().filter(|(_, value)| !value.is_null());
    let members: Vec<_> = given.map(|(name, value)| format!("\"{name}\": {value}")).collect();
    format!("{{{}}}", members.join(", "))
}

/// The file is private, and appears whole or not at all.
fn save(path: &Path, grant: &AssumedRole) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    paths::create_private_folder(folder)?;
    paths::write_private(path, &serde_json::to_vec(grant)?)
}
