//! gcloud's settings: each from its variable, else from the active configuration.

use std::path::PathBuf;

use kreach_cloud::aws::ini_value;
use kreach_cloud::variable;
use kreach_input::Text;
use kreach_net::Failure;
use kreach_os::paths;

pub(crate) fn folder() -> PathBuf {
    variable("CLOUDSDK_CONFIG").map_or_else(|| paths::vendors_settings().join("gcloud"), PathBuf::from)
}

pub(crate) fn get(section: &str, key: &str) -> Result<Option<String>, Failure> {
    let name = format!("CLOUDSDK_{section}_{key}").to_uppercase();
    // An empty variable turns the setting off.
    if std::env::var_os(&name).is_some() {
        return Ok(variable(&name));
    }
    let stored = || Some(Text::read(&folder().join("active_config")).ok()?.as_str().trim().to_owned());
    let active = variable("CLOUDSDK_ACTIVE_CONFIG_NAME").or_else(stored).unwrap_or_else(|| "default".to_owned());
    let file = folder().join("configurations").join(format!("config_{active}"));
    // Read as empty, it would select another login. gcloud keeps the name NONE for no configuration.
    if !file.exists() && !["default", "NONE"].contains(&&*active) {
        return Err(Failure::invalid(format!("gcloud has no configuration `{active}`"))
            .with_hint("check CLOUDSDK_ACTIVE_CONFIG_NAME against `gcloud config configurations list`"));
    }
    Ok(ini_value(&file, section, key)?.filter(|value| !value.is_empty()))
}

/// The URL of the proxy that gcloud is set to use, if it has one of its own.
pub(crate) fn proxy() -> Result<Option<String>, Failure> {
    let Some((address, port)) = get("proxy", "address")?.zip(get("proxy", "port")?) else { return Ok(None) };
    let scheme = match get("proxy", "type")?.map(|kind| kind.to_lowercase()).as_deref() {
        Some("socks5") => "socks5",
        Some("socks4") => return Err(Failure::invalid("gcloud's proxy/type is socks4").with_hint("use socks5 or http")),
        _ => "http",
    };
    let escaped = |(user, password): (String, String)| [user, password].map(|it| kreach_cloud::path_segment(&it));
    let login = get("proxy", "username")?.zip(get("proxy", "password")?).map(|it| escaped(it).join(":") + "@");
    Ok(Some(format!("{scheme}://{}{address}:{port}", login.unwrap_or_default())))
}

/// An API's URL, with a final slash. `root` is what gcloud's override of it includes, such as `compute/v1/`.
pub(crate) fn endpoint(api: &str, root: &str) -> Result<String, Failure> {
    let custom = get("api_endpoint_overrides", api)?;
    Ok(custom.map_or_else(
        || format!("https://{api}.googleapis.com/{root}"),
        |url| format!("{}/", url.trim_end_matches('/')),
    ))
}
