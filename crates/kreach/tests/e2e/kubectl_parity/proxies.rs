//! Which proxy a cluster with no `via` goes through. Only the proxy can resolve the server's name.

use anyhow::Result;
use base64::prelude::*;
use kreach_lab::harness::Test;
use kreach_lab::{API_HOST, Authority, Lab, WebProxy, tests};
use serde_json::json;

use super::site::Expect::{OnlyKubectl, Refusal};
use super::site::{ANA, Site, WHO_AM_I};

const HOST: &str = "api.corp.test";

pub(super) fn tests() -> Vec<Test> {
    tests![
        no_proxy_is_read_as_go_reads_it.needs_namespaces(),
        a_proxy_is_chosen_and_trusted_as_by_kubectl.needs_namespaces()
    ]
}

fn no_proxy_is_read_as_go_reads_it(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let proxy = WebProxy::start(lab)?;
    let address = lab.public_address().to_string();
    let port = site.gateway.address.port();
    for (host, list, is_proxied) in [
        (HOST, "*.corp.test".to_owned(), false),
        (HOST, format!("{HOST}:{port}"), false),
        (HOST, format!("*.corp.test:{port}"), false),
        (HOST, format!("{HOST}:443"), true),
        (HOST, "other.test, CORP.test ".to_owned(), false),
        (HOST, "other.test,*".to_owned(), false),
        (HOST, format!(".{HOST}"), true),
        (HOST, "orp.test,*corp.test,api.*".to_owned(), true),
        (HOST, "other.test corp.test".to_owned(), true),
        (HOST, format!("https://{HOST}"), true),
        (HOST, "0.0.0.0/0".to_owned(), true),
        ("api.xn--bro-hoa.test", "büro.test".to_owned(), false),
        (&address, format!("{address}:{port}"), false),
        (&address, format!("{address}:443"), true),
        (&address, format!("{address}/8"), false),
        (&address, format!("::ffff:{address}"), false),
        (&address, "*".to_owned(), false),
        (&address, "192.0.2.0/24,.1".to_owned(), true),
    ] {
        site.set_cluster(&json!({ "server": format!("https://{host}:{port}") }))?;
        for line in [WHO_AM_I, "kreach check"] {
            let outcome = site.laptop.program(line).env("HTTPS_PROXY", proxy.url()).env("NO_PROXY", &list).run()?;
            let should_work = is_proxied || host == address;
            let holds = proxy.take_tunnels().is_empty() != is_proxied && (outcome.status == Some(0)) == should_work;
            site.check(holds, || format!("NO_PROXY={list} for {host}: expected proxied: {is_proxied} of {outcome}"));
        }
    }
    site.finish()
}

fn a_proxy_is_chosen_and_trusted_as_by_kubectl(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let proxy = WebProxy::start(lab)?;
    let url = proxy.url();
    let server = format!("https://{HOST}:{}", site.gateway.address.port());
    site.set_cluster(&json!({ "server": server }))?;
    for (start, expect) in [
        (format!("https_proxy={url}"), ANA),
        (format!("HTTPS_PROXY= https_proxy={}", url.trim_start_matches("http://")), ANA),
        (format!("HTTPS_PROXY={url} NO_PROXY=other.test no_proxy=corp.test"), ANA),
        (format!("HTTP_PROXY={url} ALL_PROXY={url}"), Refusal(HOST)),
    ] {
        site.compare_after(&start, &start, expect)?;
    }
    site.set_cluster(&json!({ "server": server, "proxy-url": url }))?;
    site.compare_after("NO_PROXY=corp.test", "`proxy-url` is not subject to NO_PROXY", ANA)?;
    site.set_cluster(&json!({}))?;
    site.compare_after("HTTPS_PROXY='http://a b:%'", "a proxy variable that is no URL", OnlyKubectl("HTTPS_PROXY"))?;

    // kubectl checks the proxy's certificate for `tls-server-name` too.
    let office = Authority::new("office")?;
    let secure = WebProxy::start_with_tls(lab, &office.server(&[&lab.public_address().to_string(), API_HOST])?)?;
    let bundle = BASE64_STANDARD.encode(site.cluster.authority.pem() + &office.pem());
    site.set_cluster(&json!({ "server": server, "proxy-url": secure.url(), "certificate-authority-data": bundle }))?;
    site.compare("an HTTPS proxy whose CA is in the kubeconfig", ANA)?;
    site.set_cluster(&json!({ "server": server, "certificate-authority-data": bundle }))?;
    site.compare_after(&format!("HTTPS_PROXY={}", secure.url()), "the same, in HTTPS_PROXY", ANA)?;
    site.set_cluster(&json!({ "server": server, "proxy-url": secure.url() }))?;
    site.compare("an HTTPS proxy whose CA is nowhere", Refusal("UnknownIssuer"))?;
    site.finish()
}
