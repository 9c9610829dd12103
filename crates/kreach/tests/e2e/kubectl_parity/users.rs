//! Users whose credential is in the kubeconfig, or in a file that it names.

use anyhow::Result;
use base64::prelude::*;
use kreach_lab::harness::Test;
use kreach_lab::serve::{self, Server};
use kreach_lab::{Lab, free_port, tests};
use serde_json::json;

use super::site::Expect::{OnlyKubectl, Refusal, User};
use super::site::{ANA, Site, exec_credential, plugin_user};

pub(super) fn tests() -> Vec<Test> {
    tests![credentials_are_chosen_as_kubectl_chooses_them, what_kreach_leaves_to_kubectl_is_named]
}

fn id_token(site: &Site, expires: i64) -> String {
    // The site reads its second part as the user's name.
    let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({ "exp": expires }).to_string());
    format!("{}.signature", site.token(&claims))
}

fn oidc_user(issuer: &str, id_token: &str, refresh_token: &str) -> serde_json::Value {
    let config =
        json!({ "idp-issuer-url": issuer, "client-id": "lab", "id-token": id_token, "refresh-token": refresh_token });
    json!({ "auth-provider": { "name": "oidc", "config": config } })
}

fn credentials_are_chosen_as_kubectl_chooses_them(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let laptop = &site.laptop;
    let ana = site.token("ana");
    let issued = site.cluster.authority.client("cleo", "staff")?;
    let ben = laptop.write("ben", format!("{}\n", site.token("ben")))?;
    let empty = laptop.write("empty", "\n")?;
    let chain = laptop.write("chain", &issued.chain)?;
    let key = laptop.write("key", &issued.key)?;
    let other_key = laptop.write("other-key", site.cluster.authority.client("dan", "staff")?.key)?;
    let both = laptop.write("both", format!("Bag Attributes\n{}{}", issued.key, issued.chain))?;
    let mislabelled = laptop.write("mislabelled", issued.key.replace("PRIVATE KEY", "EC PRIVATE KEY"))?;
    laptop.script("plugin", &format!("echo '{}'", exec_credential(&json!({ "token": site.token("eve") }))))?;
    let valid = id_token(&site, 4_000_000_000);
    let holder = valid.split('.').nth(1).unwrap_or_default();
    let issuer = site.gateway.https_url();
    for (case, user, expect) in [
        ("a token and a token file", json!({ "token": ana, "tokenFile": ben }), User("ben")),
        ("a token and a missing token file", json!({ "token": ana, "tokenFile": "missing" }), ANA),
        ("a token and an empty token file", json!({ "token": ana, "tokenFile": empty }), ANA),
        ("only a missing token file", json!({ "tokenFile": "missing" }), Refusal("missing does not exist")),
        ("a token and a plugin", json!({ "token": ana, "exec": plugin_user(&json!({}))["exec"] }), ANA),
        ("a key that is left over", json!({ "token": ana, "client-key": "missing" }), ANA),
        ("a certificate with no key", json!({ "client-certificate": chain }), Refusal("only half")),
        ("another's key", json!({ "client-certificate": chain, "client-key": other_key }), Refusal("does not belong")),
        ("one file for both", json!({ "client-certificate": both, "client-key": both }), User("cleo")),
        ("a mislabelled key", json!({ "client-certificate": chain, "client-key": mislabelled }), User("cleo")),
        (
            "a certificate and a password",
            json!({ "client-certificate": chain, "client-key": key, "username": "admin", "password": "old" }),
            User("cleo"),
        ),
        ("an OIDC token", oidc_user(&issuer, &valid, ""), User(holder)),
        ("an OIDC token that has expired", oidc_user(&issuer, &id_token(&site, 1), ""), Refusal("has expired")),
        ("a provider that is gone", json!({ "auth-provider": { "name": "gcp" } }), Refusal("auth-provider")),
    ] {
        site.set_user(&user)?;
        site.compare(case, expect)?;
    }
    site.finish()
}

fn what_kreach_leaves_to_kubectl_is_named(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let fresh = id_token(&site, 4_000_000_000);
    let issuer = Server::public(lab, move |request| {
        let endpoint = format!("https://{}/token", serve::header(&request, "host").unwrap_or_default());
        let reply = json!({ "token_endpoint": endpoint, "access_token": "unused", "id_token": fresh });
        std::future::ready(serve::json(200, &reply))
    })?;
    site.set_user(&oidc_user(&issuer.https_url(), &id_token(&site, 1), "refresh"))?;
    let run = || site.laptop.program("kreach run -- kubectl get --raw /version").run();
    run()?.exited(125)?.says("run `kubectl version` outside kreach")?;
    let closed_port = format!("https://{}:{}", lab.public_address(), free_port());
    site.laptop.program("kubectl version --server").arg(closed_port).run()?.failed()?;
    run()?.exited(0)?;

    let plain = Server::http(lab, lab.public_address(), None, super::certificates::everyone_is_ana)?;
    site.set_cluster(&json!({ "server": format!("http://{}", plain.address) }))?;
    site.compare("a server without TLS", OnlyKubectl("not https"))?;
    site.finish()
}
