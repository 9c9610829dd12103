//! Calls Azure's services with the caller's token.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{Method, Request, Response, StatusCode};
use kreach_net::{Failure, Target};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::request::{CallContext, built, secret_header, send_with_retries};
use super::{Account, Azure, ResourceId};

impl Azure {
    /// Calls Resource Manager. `rest` follows the id in the URL, and holds the query.
    pub(super) async fn manage<T: DeserializeOwned>(
        &self,
        purpose: &CallContext<'_>,
        method: Method,
        id: &ResourceId,
        rest: &str,
    ) -> Result<T, Failure> {
        let url = format!("{}{}{rest}", self.cloud.resource_manager, id.path());
        let mut request = Request::builder().method(&method).uri(url);
        if method == Method::POST {
            // Resource Manager answers 411 without it, and hyper leaves it out for an empty body.
            request = request.header(http::header::CONTENT_LENGTH, 0);
        }
        let account = Account::Subscription(id.subscription().to_owned());
        let audience = self.cloud.resource_manager_audience();
        purpose.json(&self.authorized(audience, account, built(request.body(Bytes::new()))?).await?)
    }

    /// Every page of one of Resource Manager's lists. `path` holds the query.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        purpose: &CallContext<'_>,
        account: &Account,
        path: &str,
    ) -> Result<Vec<T>, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page<T> {
            value: Vec<T>,
            next_link: Option<String>,
        }
        let mut items = Vec::new();
        let mut url = format!("{}{path}", self.cloud.resource_manager);
        loop {
            let page: Page<T> = purpose.json(&self.follow(account, &url).await?)?;
            items.extend(page.value);
            let Some(next) = page.next_link.filter(|link| !link.is_empty()) else { return Ok(items) };
            url = next;
        }
    }

    /// Reads a URL that Resource Manager gave. The token goes to no other host.
    pub(super) async fn follow(&self, account: &Account, url: &str) -> Result<Response<Bytes>, Failure> {
        if Target::of_url(url)? != Target::of_url(&self.cloud.resource_manager)? {
            return Err(Failure::rejected("Resource Manager gave a link to another host"));
        }
        let request = built(Request::get(url).body(Bytes::new()))?;
        self.authorized(self.cloud.resource_manager_audience(), account.clone(), request).await
    }

    /// Sends a request with a bearer token. If that is refused, it is sent once more with a new one, from the tenant
    /// that the service asks for.
    pub(super) fn authorized<'a>(
        &'a self,
        audience: &'a str,
        account: Account,
        request: Request<Bytes>,
    ) -> BoxFuture<'a, Result<Response<Bytes>, Failure>> {
        Box::pin(async move {
            let send = async |account: &Account| {
                let token = self.token(audience, account).await?;
                let mut request = request.clone();
                let bearer = secret_header(&format!("Bearer {}", token.secret.expose_secret()))?;
                request.headers_mut().insert(AUTHORIZATION, bearer);
                let reply = send_with_retries(&self.http, request).await?;
                if reply.status() == StatusCode::UNAUTHORIZED {
                    self.login.forget(audience, account, &token).await;
                }
                Ok::<_, Failure>(reply)
            };
            let reply = send(&account).await?;
            if reply.status() != StatusCode::UNAUTHORIZED {
                return Ok(reply);
            }
            let challenge = reply.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
            match (challenge.and_then(challenged_tenant), account) {
                (Some(tenant), Account::Default) => send(&Account::Tenant(tenant)).await,
                (_, account) => send(&account).await,
            }
        })
    }
}

/// Key Vault writes `authorization="https://HOST/TENANT"`, and Storage `authorization_uri=https://HOST/TENANT/…`.
fn challenged_tenant(challenge: &str) -> Option<String> {
    let url = challenge.split_once("authorization")?.1.split_once("https://")?.1;
    let tenant = url.split(['/', '"', ' ', ',']).nth(1)?;
    let is_guid = tenant.len() == 36 && tenant.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_guid.then(|| tenant.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_gives_its_tenant_and_nothing_else() {
        let tenant = "0f0e0d0c-1111-2222-3333-444455556666";
        for challenge in [
            format!(r#"Bearer authorization="https://login.example/{tenant}", resource="https://vault.example""#),
            format!("Bearer authorization_uri=https://login.example/{tenant}/oauth2/authorize resource_id=x"),
        ] {
            assert_eq!(challenged_tenant(&challenge).as_deref(), Some(tenant));
        }
        assert_eq!(challenged_tenant(r#"Bearer authorization="https://login.example/--debug""#), None);
    }
}
