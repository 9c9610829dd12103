//! What changes in a request on its way from the front to the API server.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONNECTION, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};
use kreach_front::Request;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretString};

use crate::source::{ApiServer, Credential};

/// Whose login a request carries.
#[derive(Clone)]
pub(super) enum Login {
    /// The client's own `Authorization` header, or none.
    Clients,
    /// The client holds the secret that kreach's plugin hands out, and that stands for this.
    Own(Credential),
}

impl Login {
    pub(super) fn credential(&self) -> Option<&Credential> {
        match self {
            Self::Clients => None,
            Self::Own(credential) => Some(credential),
        }
    }
}

/// The API server reads only the first `Authorization` header, and its scheme in any case.
pub(super) fn holds_secret(headers: &HeaderMap, secret: &SecretString) -> bool {
    let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split_once(' ')).is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer")
            && verify_slices_are_equal(token.trim().as_bytes(), secret.expose_secret().as_bytes()).is_ok()
    })
}

/// The request with the API server's URL and the right login. Its other headers are as the client sent them.
pub(super) fn address(request: &Request, server: &ApiServer, login: &Login) -> Result<http::Request<Bytes>, Failure> {
    let mut headers = request.headers.clone();
    headers.remove(HOST);
    if let Login::Own(credential) = login {
        headers.remove(AUTHORIZATION);
        if let Some(token) = &credential.token {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))
                .map_err(|_| Failure::invalid("the token holds a character that HTTP does not allow"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
    }
    // Anything else could run into the server's name, and so name another.
    let url = request.path.starts_with('/').then(|| format!("{}{}", server.url, request.path));
    let url = url.and_then(|url| url.parse().ok());
    let mut addressed = http::Request::new(request.body.clone());
    *addressed.uri_mut() = url.ok_or_else(|| Failure::rejected("the request's path is not valid"))?;
    *addressed.method_mut() = request.method.clone();
    *addressed.headers_mut() = headers;
    Ok(addressed)
}

/// Removes the headers that speak of one connection. Any that `Connection` names are kept, so that none can take
/// away an impersonation.
pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let unnamed = ["keep-alive", "proxy-connection"].map(HeaderName::from_static);
    for name in [CONNECTION, EXPECT, TE, TRANSFER_ENCODING, UPGRADE].into_iter().chain(unnamed) {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use kreach_net::tls::Trust;

    use super::*;

    fn request(path: &str, authorization: &str) -> Request {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, authorization.parse().unwrap())]);
        Request { path: path.into(), headers, ..Request::default() }
    }

    #[test]
    fn only_the_whole_secret_counts() {
        for (header, holds) in [("Bearer s3", true), ("bearer s3", true), ("Bearer s", false), ("Basic s3", false)] {
            assert_eq!(holds_secret(&request("/", header).headers, &"s3".into()), holds, "{header}");
        }
        assert!(!holds_secret(&HeaderMap::new(), &"s3".into()));
    }

    #[test]
    fn the_secret_never_leaves_and_a_path_cannot_name_another_server() {
        let server = ApiServer::new("https://rancher.example.com/k8s/c-1/", Trust::System).unwrap();
        let certificate = Credential::new(None, Some(("chain".into(), "key".into())), None).unwrap();
        let sent = address(&request("/api?a=b", "Bearer s3"), &server, &Login::Own(certificate)).unwrap();
        assert_eq!(sent.uri(), "https://rancher.example.com/k8s/c-1/api?a=b");
        assert!(sent.headers().is_empty());
        assert!(address(&request("*", "x"), &server, &Login::Clients).is_err());
    }
}
