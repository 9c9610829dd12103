//! IAM Identity Center: exchanges the token that `aws sso login` left for a role's credentials.

use aws_credential_types::Credentials;
use bytes::Bytes;
use http::Request;
use jiff::{SignedDuration, Timestamp};
use kreach_input::Text;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::{cache_file, keys, quoted, refused_login, sdk};
use crate::aws::config::{Config, Profile};
use crate::aws::{Aws, Operation, Service};

const PORTAL: Service = Service { id: "SSO", name: "portal.sso" };
/// The SDK's own margin.
const RENEW_BEFORE_EXPIRY: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct Sso {
    profile: String,
    session: Option<String>,
    start_url: String,
    region: String,
    account: String,
    role: String,
}

impl Sso {
    /// `None` for a profile that names neither an account nor a role, even if it names a session.
    pub(super) fn of(config: &Config, profile: Profile<'_>) -> Result<Option<Self>, Failure> {
        if !profile.has("sso_account_id") && !profile.has("sso_role_name") {
            return Ok(None);
        }
        let fault = |problem: String| profile.misconfigured(&problem, "correct it, or run `aws configure sso`");
        let find =
            |name| config.sso_session(name).ok_or_else(|| fault(format!("names a missing sso-session, `{name}`")));
        let session = profile.get("sso_session").map(find).transpose()?;
        let of_session = |key: &str| session?.get(key);
        let differs = |key: &&str| profile.has(key) && profile.get(key) != of_session(key);
        if let Some(key) = session.and_then(|session| session.keys().find(differs)) {
            return Err(fault(format!("and its sso-session differ in {key}")));
        }
        let required = |key: &str| {
            let value = of_session(key).or(profile.get(key));
            value.map(str::to_owned).ok_or_else(|| fault(format!("uses SSO, but has no {key}")))
        };
        Ok(Some(Self {
            profile: profile.name.to_owned(),
            session: profile.get("sso_session").map(str::to_owned),
            start_url: required("sso_start_url")?,
            region: required("sso_region")?,
            account: required("sso_account_id")?,
            role: required("sso_role_name")?,
        }))
    }

    pub(super) async fn credentials(&self, anonymous: &Aws) -> Result<Credentials, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply {
            role_credentials: Keys,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Keys {
            access_key_id: String,
            secret_access_key: String,
            session_token: String,
            /// In milliseconds since 1970.
            expiration: i64,
        }
        let aws = anonymous.in_region(&self.region).map_err(|_| {
            Failure::invalid(format!("the sso_region of the AWS profile `{}` is not an AWS region", self.profile))
        })?;
        let token = match self.cached_token() {
            Some(token) => token,
            None => sdk::renewed_sso_token(&aws, &self.start_url, self.cache_key())
                .await
                .map_err(|failure| self.needs_login(&failure.message))?,
        };
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("account_id", &self.account), ("role_name", &self.role)])
            .finish();
        let request = Request::get(format!("{}/federation/credentials?{query}", aws.endpoint(PORTAL)))
            .header("x-amz-sso_bearer_token", token.expose_secret())
            .body(Bytes::new());
        let resource = format!("the role {} of the account {}", self.role, self.account);
        let operation = Operation::read(Service { name: "sso", ..PORTAL }, "GetRoleCredentials", resource);
        let reply = aws.call(&operation, request).await.map_err(|error| match error.code() {
            Some("UnauthorizedException") => self.needs_login("Identity Center refused its token"),
            _ => refused_login(error, "check sso_account_id and sso_role_name, and that you are assigned that role"),
        })?;
        let Reply { role_credentials: keys } = crate::aws::call::from_json(&operation, &reply)?;
        let expiry = Timestamp::from_millisecond(keys.expiration).ok().map(Into::into);
        Ok(Credentials::new(keys.access_key_id, keys.secret_access_key, Some(keys.session_token), expiry, "SSO"))
    }

    /// What the cache file is named after.
    fn cache_key(&self) -> &str {
        self.session.as_ref().unwrap_or(&self.start_url)
    }

    /// The cached token, if it is not close to expiry. The AWS CLI accepts more timestamp formats than the SDK does.
    fn cached_token(&self) -> Option<SecretString> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Cached {
            access_token: SecretString,
            expires_at: String,
        }
        let text = Text::read(&cache_file("sso", self.cache_key())?).ok()?;
        let cached: Cached = serde_json::from_str(text.as_str()).ok()?;
        let left = keys::parse_time(&cached.expires_at)?.duration_since(Timestamp::now());
        (left > RENEW_BEFORE_EXPIRY).then_some(cached.access_token)
    }

    fn needs_login(&self, cause: &str) -> Failure {
        Failure::denied(format!("the AWS SSO login is missing or has expired: {cause}"))
            .with_hint(format!("run `aws sso login --profile {}`", quoted(&self.profile)))
    }
}
