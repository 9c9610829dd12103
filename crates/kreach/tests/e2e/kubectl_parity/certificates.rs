//! Which server certificates are accepted. OpenSSL makes them, and a stand-in serves them.

use std::future::{Ready, ready};

use anyhow::Result;
use kreach_lab::harness::Test;
use kreach_lab::serve::{self, Request, Response, Server};
use kreach_lab::{Certificate, Lab, free_port, tests};
use serde_json::{Value, json};

use super::site::Expect::{self, OnlyKubectl, Refusal};
use super::site::{ANA, Site};

const NAME: &str = "-addext subjectAltName=DNS:api.corp";
const CA: &str = "-addext basicConstraints=critical,CA:true";
const ANY_PURPOSE: &str = "-addext extendedKeyUsage=anyExtendedKeyUsage";
const PAST: &str = "-not_before 20200101000000Z -not_after 20210101000000Z";
const FUTURE: &str = "-not_before 20980101000000Z -not_after 20990101000000Z";
const UNTRUSTED: Expect<'_> = Refusal("invalid peer certificate");

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_certificate_may_be_trusted_by_itself,
        a_chain_is_judged_as_go_judges_it,
        names_match_as_in_go,
        every_usual_key_works_and_must_be_the_servers_own,
        a_server_that_rustls_cannot_talk_to_is_refused,
    ]
}

pub(super) fn everyone_is_ana(_: Request) -> Ready<Response> {
    let status = json!({ "userInfo": { "username": "ana" } });
    ready(serve::json(
        201,
        &json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview", "status": status }),
    ))
}

struct Workshop<'a> {
    lab: &'a Lab,
    site: Site,
}

impl<'a> Workshop<'a> {
    fn new(lab: &'a Lab) -> Result<Self> {
        Ok(Self { lab, site: Site::new(lab)? })
    }

    /// With no issuer it is self-signed. Its chain goes on with the issuer's.
    fn issue(&self, issuer: Option<&Certificate>, options: &[&str]) -> Result<Certificate> {
        self.issue_as(&self.lab.unique("subject"), issuer, options)
    }

    fn issue_as(&self, subject: &str, issuer: Option<&Certificate>, options: &[&str]) -> Result<Certificate> {
        let laptop = &self.site.laptop;
        let mut options = options.join(" ");
        if !options.contains("-newkey") {
            options += " -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        }
        if let Some(issuer) = issuer {
            laptop.write("issuer.pem", format!("{}{}", issuer.chain, issuer.key))?;
            options += " -CA issuer.pem";
        }
        let line = format!("openssl req -x509 -config /dev/null -nodes -keyout key.pem -subj /CN={subject} {options}");
        let chain = laptop.program(&line).ok()? + issuer.map_or("", |issuer| &issuer.chain);
        Ok(Certificate { chain, key: laptop.read("key.pem")? })
    }

    /// Trusts the first certificate of `trusted`, and expects the name `api.corp`.
    fn compare(&self, case: &str, served: &Certificate, trusted: &Certificate, expect: Expect<'_>) -> Result<()> {
        self.compare_with(case, served, &json!({ "certificate-authority": self.bundle(first(trusted))? }), expect)
    }

    fn compare_with(&self, case: &str, served: &Certificate, keys: &Value, expect: Expect<'_>) -> Result<()> {
        let server =
            Server::http(self.lab, self.lab.public_address(), Some(served.server_config(None)?), everyone_is_ana)?;
        self.point_at(&server.https_url(), keys)?;
        self.site.compare(case, expect)
    }

    fn point_at(&self, server: &str, keys: &Value) -> Result<()> {
        let mut cluster =
            json!({ "server": server, "tls-server-name": "api.corp", "certificate-authority-data": null });
        keys.as_object().into_iter().flatten().for_each(|(key, value)| cluster[key] = value.clone());
        self.site.set_cluster(&cluster)
    }

    fn bundle(&self, pem: &str) -> Result<std::path::PathBuf> {
        self.site.laptop.write("bundle.pem", pem)
    }
}

fn first(certificate: &Certificate) -> &str {
    certificate.chain.split_inclusive("-----END CERTIFICATE-----\n").next().unwrap_or_default()
}

fn a_certificate_may_be_trusted_by_itself(lab: &Lab) -> Result<()> {
    let shop = Workshop::new(lab)?;
    let ca = shop.issue(None, &[CA])?;
    for (case, issuer, options, expect) in [
        ("self-signed, as OpenSSL makes it", None, &[NAME, CA][..], ANA),
        ("self-signed, and no authority", None, &[NAME], ANA),
        ("a leaf given as the CA", Some(&ca), &[NAME], ANA),
        ("for another name", None, &["-addext subjectAltName=DNS:other.corp", CA], Refusal("other.corp")),
        ("expired", None, &[NAME, CA, PAST], Refusal("expired")),
        ("not valid yet", Some(&ca), &[NAME, FUTURE], Refusal("not valid yet")),
        ("for clients only", None, &[NAME, "-addext extendedKeyUsage=clientAuth"], UNTRUSTED),
        ("with an unknown critical extension", None, &[NAME, "-addext 1.2.3.4=critical,DER:0500"], UNTRUSTED),
    ] {
        let certificate = shop.issue(issuer, options)?;
        shop.compare(case, &certificate, &certificate, expect)?;
    }
    let own = shop.issue_as("api", None, &[NAME, CA])?;
    let namesake = shop.issue_as("api", None, &[NAME, CA])?;
    shop.compare("another with the same subject", &namesake, &own, UNTRUSTED)?;
    let damaged = "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n";
    let bundle = shop.bundle(&format!("# Ours\n{damaged}{}{}", own.key, own.chain))?;
    shop.compare_with("a bundle with other things in it", &own, &json!({ "certificate-authority": bundle }), ANA)?;
    shop.site.laptop.set_env("SSL_CERT_FILE", shop.bundle(&own.chain)?);
    shop.compare_with("one of the system's roots", &own, &json!({}), ANA)?;
    shop.site.finish()
}

fn a_chain_is_judged_as_go_judges_it(lab: &Lab) -> Result<()> {
    let shop = Workshop::new(lab)?;
    let policy = "-addext certificatePolicies=critical,1.2.3.4";
    let no_path = "-addext basicConstraints=critical,CA:true,pathlen:0";
    let within = "-addext nameConstraints=critical,permitted;DNS:corp";
    let elsewhere = "-addext nameConstraints=critical,permitted;DNS:example";
    let for_clients = "-addext extendedKeyUsage=clientAuth";
    // The options of each certificate, from the trusted one down to the server's.
    let cases: [(&str, &[&[&str]], Expect<'_>); 18] = [
        ("a leaf that is marked as an authority", &[&[CA], &[NAME, CA]], ANA),
        ("the same, under an intermediate", &[&[CA], &[CA], &[NAME, CA]], ANA),
        ("a leaf for any purpose", &[&[CA], &[NAME, ANY_PURPOSE]], ANA),
        ("an intermediate for any purpose", &[&[CA], &[CA, ANY_PURPOSE], &[NAME]], ANA),
        ("critical policies", &[&[CA], &[CA, policy], &[NAME, policy]], ANA),
        ("a root of version 1", &[&["-x509v1"], &[NAME]], ANA),
        ("a name within the constraints", &[&[CA, within], &[NAME]], ANA),
        ("a name outside them", &[&[CA, elsewhere], &[NAME]], UNTRUSTED),
        ("the same, marked as an authority", &[&[CA], &[CA, elsewhere], &[NAME, CA]], UNTRUSTED),
        ("constraints and an unusual leaf", &[&[CA, within], &[NAME, CA]], OnlyKubectl("CaUsedAsEndEntity")),
        ("an expired root", &[&[CA, PAST], &[NAME]], Refusal("expired")),
        ("an expired intermediate", &[&[CA], &[CA, PAST], &[NAME, CA]], UNTRUSTED),
        ("a root that is no authority", &[&[NAME], &[NAME]], UNTRUSTED),
        ("an intermediate that is no authority", &[&[CA], &[NAME], &[NAME, CA]], UNTRUSTED),
        ("an intermediate that may not sign", &[&[CA], &[CA, "-addext keyUsage=cRLSign"], &[NAME, CA]], UNTRUSTED),
        ("an intermediate for clients only", &[&[CA], &[CA, for_clients], &[NAME, CA]], UNTRUSTED),
        ("a path that is too long", &[&[CA], &[no_path], &[CA], &[NAME, CA]], UNTRUSTED),
        ("a signature over SHA-1", &[&[CA], &[NAME, "-sha1"]], UNTRUSTED),
    ];
    for (case, levels, expect) in cases {
        let root = shop.issue(None, levels[0])?;
        let served = levels[1..].iter().try_fold(root.clone(), |issuer, options| shop.issue(Some(&issuer), options))?;
        shop.compare(case, &served, &root, expect)?;
    }

    let root = shop.issue_as("root", None, &[CA])?;
    let namesake = shop.issue_as("root", None, &[CA])?;
    shop.compare("a root with the same subject", &shop.issue(Some(&namesake), &[NAME, CA])?, &root, UNTRUSTED)?;
    let intermediate = shop.issue(Some(&root), &[CA])?;
    shop.compare("an intermediate given as the CA", &shop.issue(Some(&intermediate), &[NAME])?, &intermediate, ANA)?;
    shop.site.finish()
}

fn names_match_as_in_go(lab: &Lab) -> Result<()> {
    let shop = Workshop::new(lab)?;
    let root = shop.issue(None, &[CA])?;
    let bundle = shop.bundle(&root.chain)?;
    let mismatch = Refusal("not valid for name");
    for (listed, wanted, expect) in [
        ("DNS:*.corp", "api.corp", ANA),
        ("DNS:*.corp", "eu.api.corp", mismatch),
        ("DNS:API.Corp", "api.corp.", ANA),
        ("DNS:kube_api.corp", "kube_api.corp", ANA),
        ("DNS:a..b,DNS:api.corp", "api.corp", ANA),
        ("IP:192.0.2.1", "192.0.2.1", ANA),
        ("IP:::ffff:192.0.2.1", "192.0.2.1", ANA),
        ("DNS:192.0.2.1", "192.0.2.1", mismatch),
        // The common name, which is always api.corp, does not count.
        ("email:ana@example.com", "api.corp", mismatch),
    ] {
        let served = shop.issue_as("api.corp", Some(&root), &[&format!("-addext subjectAltName={listed}")])?;
        let keys = json!({ "certificate-authority": bundle, "tls-server-name": wanted });
        shop.compare_with(&format!("{listed} for {wanted}"), &served, &keys, expect)?;
    }
    shop.site.finish()
}

fn every_usual_key_works_and_must_be_the_servers_own(lab: &Lab) -> Result<()> {
    let shop = Workshop::new(lab)?;
    let p521 = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
    for key in ["-newkey rsa:2048 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest", "-newkey ed25519", p521]
    {
        let root = shop.issue(None, &[CA, key])?;
        shop.compare(key, &shop.issue(Some(&root), &[NAME, CA, key])?, &root, ANA)?;
    }
    let weak = shop.issue(None, &[CA, "-newkey rsa:1024"])?;
    shop.compare("a CA of 1024 bits", &shop.issue(Some(&weak), &[NAME])?, &weak, OnlyKubectl("invalid peer"))?;

    let own = shop.issue(None, &[NAME, CA])?;
    let old = shop.issue(None, &["-x509v1", PAST])?;
    let copied = Certificate { chain: own.chain.clone(), key: old.key.clone() };
    let trusting = json!({ "certificate-authority": shop.bundle(&own.chain)? });
    for (case, served, keys, expect) in [
        ("its own key", &own, &trusting, ANA),
        ("a copy of the certificate, with another key", &copied, &trusting, Refusal("BadSignature")),
        ("version 1, unchecked", &old, &json!({ "insecure-skip-tls-verify": true }), ANA),
    ] {
        shop.compare_with(case, served, keys, expect)?;
        let server = Server::http(lab, lab.public_address(), Some(served.tls12_server_config()?), everyone_is_ana)?;
        shop.point_at(&server.https_url(), keys)?;
        shop.site.compare(&format!("{case}, over TLS 1.2"), expect)?;
    }
    shop.site.finish()
}

fn a_server_that_rustls_cannot_talk_to_is_refused(lab: &Lab) -> Result<()> {
    let shop = Workshop::new(lab)?;
    let own = shop.issue(None, &[NAME, CA])?;
    let pem = shop.bundle(&format!("{}{}", own.chain, own.key))?;
    for limit in ["-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA", "-tls1_3 -groups P-521"] {
        let address = format!("{}:{}", lab.public_address(), free_port());
        let openssl = lab.program("openssl")?.args(["s_server", "-www", "-accept", &address, "-cert"]).arg(&pem);
        let mut server = openssl.args(limit.split(' ')).start()?;
        server.wait_for_output("ACCEPT")?;
        shop.point_at(&format!("https://{address}"), &json!({ "certificate-authority": pem }))?;
        let kubectl = shop.site.bash("kubectl get --raw /")?;
        let kreach = shop.site.bash("kreach run -- true")?;
        shop.site.judge(limit, OnlyKubectl("HandshakeFailure"), &kubectl, &kreach);
    }
    shop.site.finish()
}
