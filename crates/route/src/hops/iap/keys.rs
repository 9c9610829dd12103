//! Puts a short-lived SSH key on an instance, by OS Login or in its metadata, and takes it away again.

use std::time::Duration;

use jiff::Timestamp;
use kreach_google::compute::{self, Instance, InstanceName, Metadata};
use kreach_google::{Google, os_login};
use kreach_net::Failure;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::AdmittedKey;

/// It is also how long the key outlives a `kill -9`. Sessions that are open outlive the key.
const LIFETIME: Duration = Duration::from_mins(10);
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_mins(2);
/// How long the guest agent may take to notice new metadata.
const METADATA_DELAY: Duration = Duration::from_secs(60);
const SSH_KEYS: &str = "ssh-keys";
const TRIES_AFTER_A_CONFLICT: usize = 5;
const OS_LOGIN_HINT: &str =
    "you need roles/compute.osLogin on the instance, and roles/iam.serviceAccountUser on its service account";
const METADATA_HINT: &str = "check that the instance runs Google's guest agent, or give the `ssh` hop a `key`";

#[derive(Default)]
pub(super) struct Keys(Mutex<Option<Installed>>);

struct Installed {
    google: Google,
    on: InstanceName,
    public_key: String,
    by_os_login: bool,
    /// `None` until the cloud has confirmed it.
    terms: Option<Terms>,
}

struct Terms {
    user: String,
    known_by: Instant,
    /// By the wall clock, which keeps running while a laptop sleeps.
    renew_at: Timestamp,
}

impl Keys {
    /// Asks the cloud only if the key is new, or about to expire.
    pub(super) async fn admit(
        &self,
        google: &Google,
        on: &InstanceName,
        described: impl Future<Output = Result<Instance, Failure>>,
        user: Option<&str>,
        public_key: &str,
    ) -> Result<AdmittedKey, Failure> {
        let mut held = self.0.lock().await;
        if let Some(admitted) = held.as_ref().and_then(Installed::admitted) {
            return Ok(admitted);
        }
        let (instance, project, ()) =
            tokio::join!(described, compute::project_metadata(google, &on.project), os_login::find_profile(google));
        let by_os_login = uses_os_login(&instance?.metadata, project)?;
        let public_key = public_key.trim().to_owned();
        // Noted first, so that closing the route removes a key that is half installed.
        let installed =
            held.insert(Installed { google: google.clone(), on: on.clone(), public_key, by_os_login, terms: None });
        installed.terms = Some(installed.install(user).await?);
        installed.admitted().ok_or_else(|| Failure::unreachable("the new key expired at once"))
    }

    /// The instance may have been replaced, so the next login installs the key again.
    pub(super) async fn doubt(&self) {
        self.0.lock().await.iter_mut().for_each(|installed| installed.terms = None);
    }

    pub(super) async fn remove(&self) -> Result<(), Failure> {
        match self.0.lock().await.take() {
            Some(it) if it.by_os_login => os_login::delete_key(&it.google, &it.public_key).await,
            Some(it) => it.put_in_metadata(None).await,
            None => Ok(()),
        }
    }
}

/// The instance's own setting wins, so the project's need not be readable then.
fn uses_os_login(own: &Metadata, project: Result<Metadata, Failure>) -> Result<bool, Failure> {
    let is_on = |key: &str| {
        let value = own.get(key).map_or_else(|| project.as_ref().map(|it| it.get(key)), |value| Ok(Some(value)));
        value.map(|value| value.is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))).map_err(Clone::clone)
    };
    let by_os_login = is_on("enable-oslogin")?;
    if by_os_login && is_on("enable-oslogin-certificates").unwrap_or(false) {
        return Err(Failure::invalid("the instance takes only OS Login certificates, which kreach cannot ask for")
            .with_hint("use a `command` hop with `gcloud compute ssh`, or another instance"));
    }
    Ok(by_os_login)
}

impl Installed {
    fn admitted(&self) -> Option<AdmittedKey> {
        let terms = self.terms.as_ref().filter(|terms| Timestamp::now() < terms.renew_at)?;
        let hint = if self.by_os_login { OS_LOGIN_HINT } else { METADATA_HINT };
        Some(AdmittedKey { user: terms.user.clone(), known_by: terms.known_by, hint })
    }

    async fn install(&self, user: Option<&str>) -> Result<Terms, Failure> {
        let expires = Timestamp::now() + LIFETIME;
        let renew_at = expires - RENEW_BEFORE_EXPIRY;
        if self.by_os_login {
            let user = os_login::import_key(&self.google, &self.on, &self.public_key, expires).await?;
            return Ok(Terms { user, known_by: Instant::now(), renew_at });
        }
        let user = user.map_or_else(usual_user, str::to_owned);
        if !is_user_name(&user) {
            return Err(Failure::invalid("the `user` of the `ssh` hop is not a Linux user name"));
        }
        let note = json!({ "userName": user, "expireOn": expires.strftime("%Y-%m-%dT%H:%M:%S+0000").to_string() });
        self.put_in_metadata(Some(format!("{user}:{} google-ssh {note}", self.public_key))).await?;
        Ok(Terms { user, known_by: Instant::now() + METADATA_DELAY, renew_at })
    }

    /// Makes `line` the only one with this key. Every other line and item stays.
    async fn put_in_metadata(&self, line: Option<String>) -> Result<(), Failure> {
        let mut tries = 0;
        loop {
            let mut metadata = compute::instance(&self.google, &self.on).await?.metadata;
            let before = metadata.get(SSH_KEYS).unwrap_or_default().to_owned();
            if line.is_none() && !before.contains(&self.public_key) {
                return Ok(());
            }
            let others = before.split('\n').filter(|other| !before.is_empty() && !other.contains(&self.public_key));
            metadata.set(SSH_KEYS, &others.chain(line.as_deref()).collect::<Vec<_>>().join("\n"));
            match compute::set_metadata(&self.google, &self.on, &metadata).await {
                Err(error) if error.is_conflict() && tries < TRIES_AFTER_A_CONFLICT => tries += 1,
                outcome => return Ok(outcome?),
            }
        }
    }
}

/// As for gcloud, it is the local one.
fn usual_user() -> String {
    let local = kreach_os::user::name().map(|name| name.to_lowercase());
    local.filter(|name| name != "root" && is_user_name(name)).unwrap_or_else(|| "kreach".to_owned())
}

fn is_user_name(text: &str) -> bool {
    (1..=32).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
