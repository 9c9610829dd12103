//! Turns an `s3://` or `azblob://` back end into the bucket or container that it means.

use kreach_cloud::aws::s3::Bucket;
use kreach_cloud::azure::blob::{Access, Container};
use kreach_net::Failure;

use super::options::{ResourceUrl, is_true};

pub(super) fn s3(url: &ResourceUrl, name: &str) -> Bucket {
    let scheme = if url.flag("disable_https") || url.flag("disableSSL") { "http" } else { "https" };
    let with_scheme =
        |endpoint: String| if endpoint.contains("://") { endpoint } else { format!("{scheme}://{endpoint}") };
    Bucket {
        name: name.to_owned(),
        endpoint: url.option("endpoint").map(with_scheme),
        path_style: url.flag("use_path_style") || url.flag("s3ForcePathStyle"),
    }
}

/// `domain` is the cloud's own, for when neither the URL nor a variable gives one.
pub(super) fn azblob(
    url: &ResourceUrl,
    name: &str,
    domain: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Container, Failure> {
    let connection = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let connection = |wanted: &str| {
        let mut pairs = connection.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim().to_owned())
    };
    let setting = |option: &str, name: &str| url.option(option).or_else(|| variable(&format!("AZURE_STORAGE_{name}")));

    let account = setting("storage_account", "ACCOUNT").or_else(|| connection("AccountName"));
    // A connection string that is left over from other work must not send us to another account.
    let connection =
        |wanted| connection(wanted).filter(|_| connection("AccountName").is_none_or(|own| Some(own) == account));
    let checked_account = || {
        account.clone().filter(|account| account.bytes().all(|byte| byte.is_ascii_alphanumeric())).ok_or_else(|| {
            Failure::invalid(format!("azblob://{name} needs the name of a storage account"))
                .with_hint("add ?storage_account=NAME to the back end, or set AZURE_STORAGE_ACCOUNT")
        })
    };
    let endpoint = match connection("BlobEndpoint") {
        Some(endpoint) => endpoint.trim_end_matches('/').to_owned(),
        None => {
            let account = checked_account()?;
            let protocol = setting("protocol", "PROTOCOL").unwrap_or_else(|| "https".into());
            let domain = setting("domain", "DOMAIN")
                .or_else(|| Some(format!("blob.{}", connection("EndpointSuffix")?)))
                .unwrap_or_else(|| domain.to_owned());
            let flag = |option, name| setting(option, name).is_some_and(|value| is_true(&value));
            if flag("localemu", "IS_LOCAL_EMULATOR")
                || domain.starts_with("localhost")
                || domain.starts_with("127.0.0.1")
            {
                format!("{protocol}://{domain}/{account}")
            } else if flag("cdn", "IS_CDN") {
                format!("{protocol}://{domain}")
            } else {
                format!("{protocol}://{account}.{domain}")
            }
        }
    };
    let key = variable("AZURE_STORAGE_KEY").or_else(|| connection("AccountKey"));
    let signature = variable("AZURE_STORAGE_SAS_TOKEN").or_else(|| connection("SharedAccessSignature"));
    let access = match (key, signature) {
        (Some(key), _) => Access::Key { account: checked_account()?, key: key.into() },
        (None, Some(signature)) => Access::Signature(signature.into()),
        (None, None) => Access::Entra,
    };
    Ok(Container { endpoint, name: name.to_owned(), access })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_s3_endpoint_may_leave_out_its_scheme() {
        let bucket = s3(&ResourceUrl::parse("s3://b?endpoint=minio:9000&disableSSL=true&s3ForcePathStyle=true"), "b");
        assert_eq!((bucket.endpoint.as_deref(), bucket.path_style), (Some("http://minio:9000"), true));
    }

    #[test]
    fn a_connection_string_serves_only_its_own_account() {
        let container = |url| {
            let connection = "AccountName=mine;AccountKey=a2V5==;EndpointSuffix=other.example";
            let variable = |name: &str| name.ends_with("CONNECTION_STRING").then(|| connection.to_owned());
            let container = azblob(&ResourceUrl::parse(url), "c", "blob.example", variable).unwrap();
            (container.endpoint, matches!(container.access, Access::Key { .. }))
        };
        assert_eq!(container("azblob://c"), ("https://mine.blob.other.example".into(), true));
        assert_eq!(container("azblob://c?storage_account=team"), ("https://team.blob.example".into(), false));
    }
}
