//! SSH keys as people store them, against a real sshd.

use anyhow::{Context, Result};
use base64::prelude::*;
use kreach_lab::harness::Test;
use kreach_lab::pulumi::Stack;
use kreach_lab::routes::token_source;
use kreach_lab::{Lab, Laptop, Outcome, SshKey, Sshd, tests};
use serde_json::{Value, json};

use super::pulumi::{keep, output};
use crate::azure::configure;

pub(super) fn tests() -> Vec<Test> {
    tests![every_form_of_key_logs_in_however_it_was_stored, what_is_wrong_with_a_stored_key_is_named]
}

fn set_up(lab: &Lab) -> Result<(Laptop, Sshd)> {
    let laptop = Laptop::new(lab)?;
    token_source(&laptop, &*lab.cluster()?)?;
    Ok((laptop, Sshd::start(lab, lab.public_address())?))
}

fn check(laptop: &Laptop, sshd: &Sshd, key: Value) -> Result<Outcome> {
    let mut hop = sshd.hop();
    hop["ssh"]["key"] = key;
    configure(laptop, &json!({ "via": [hop] }))?;
    laptop.program("kreach check").run()
}

fn every_form_of_key_logs_in_however_it_was_stored(lab: &Lab) -> Result<()> {
    let (laptop, sshd) = set_up(lab)?;
    let mut keys = Vec::new();
    for (kind, form, label) in [
        ("ed25519", "RFC4716", "OPENSSH PRIVATE"),
        ("rsa", "PEM", "RSA PRIVATE"),
        ("ecdsa", "PEM", "EC PRIVATE"),
        ("rsa", "PKCS8", "BEGIN PRIVATE"),
        ("ecdsa", "PKCS8", "BEGIN PRIVATE"),
    ] {
        let key = SshKey::generate(lab, kind, "")?;
        lab.private_program("ssh-keygen")?.args(["-q", "-p", "-N", "", "-m", form, "-f"]).arg(&key.path).ok()?;
        anyhow::ensure!(key.private()?.contains(label), "ssh-keygen did not write {label}");
        keys.push((key.private()?, key.public));
    }
    // What Terraform's and Pulumi's TLS providers give as `private_key_pem`, and OpenSSH itself may refuse.
    let pem = lab.program("openssl")?.args(["genpkey", "-algorithm", "ed25519"]).ok()?;
    let public = lab.program("openssl")?.args(["pkey", "-pubout"]).input(pem.clone()).ok()?;
    let der = BASE64_STANDARD.decode(public.lines().nth(1).unwrap_or_default())?;
    let blob = [b"\0\0\0\x0bssh-ed25519\0\0\0\x20", &der[der.len() - 32..]].concat();
    keys.push((pem, format!("ssh-ed25519 {}", BASE64_STANDARD.encode(blob))));
    sshd.authorize(&keys.iter().map(|(_, public)| public.as_str()).collect::<Vec<_>>())?;

    let damages: [fn(&str) -> String; 6] = [
        |key| format!("\u{feff}{}", key.trim_end().replace('\n', "\r\n")),
        |key| key.replace('\n', "\\n"),
        |key| key.replace('\n', " "),
        |key| key.replace('\n', ""),
        |key| key.lines().flat_map(|line| ["    ", line, "\n"]).collect(),
        |key| BASE64_STANDARD.encode(key),
    ];
    for (key, _) in &keys {
        for damage in damages {
            laptop.set_env("KEY", damage(key));
            check(&laptop, &sshd, json!({ "env": "KEY" }))?.exited(0)?;
        }
    }
    Ok(())
}

fn what_is_wrong_with_a_stored_key_is_named(lab: &Lab) -> Result<()> {
    let (laptop, sshd) = set_up(lab)?;
    let key = sshd.key.private()?;
    let stack = Stack::with_passphrase("open sesame")?.output("exposed", &*key).secret("sealed", &*key)?;
    let stack = stack.output("masked", "[secret]").output("public", &*sshd.key.public);
    keep(&laptop, "state", &stack.output("both", json!({ "pem": key, "user": "ops" })).output("cut", &key[..200]))?;
    laptop.set_env("PULUMI_CONFIG_PASSPHRASE", "open sesame");
    let with = |name| check(&laptop, &sshd, output("file://state", name))?.never_says(&key[120..170]);

    with("sealed")?.exited(0)?.never_says("not marked secret")?;
    with("exposed")?.exited(0)?.says("not marked secret")?;
    with("masked")?.failed()?.says("is the placeholder `[secret]`")?;
    with("public")?.failed()?.says("is a public key")?;
    with("both")?.failed()?.says("is a JSON object")?.says("one of: pem, user")?;
    with("cut")?.failed()?.says("cut short")?;

    let pem = lab.program("openssl")?.args(["genpkey", "-algorithm", "ed25519"]).ok()?;
    let encrypt = "pkcs8 -topk8 -scrypt -scrypt_N 16384 -scrypt_r 8 -scrypt_p 1 -passout pass:sesame".split(' ');
    let usual = lab.program("openssl")?.args(encrypt).input(pem).ok()?;
    laptop.set_env("KEY", &usual);
    check(&laptop, &sshd, json!({ "env": "KEY" }))?.failed()?.says("needs a passphrase")?;
    // openssl will not write such a key, so r and p are raised in the usual one.
    let mut der = BASE64_STANDARD.decode(usual.lines().filter(|line| !line.starts_with('-')).collect::<String>())?;
    let parameters = der.windows(10).position(|bytes| bytes == b"\x02\x02\x40\x00\x02\x01\x08\x02\x01\x01");
    let parameters = parameters.context("the key has no scrypt parameters")?;
    der[parameters + 6] = 127;
    der[parameters + 9] = 127;
    let label = "ENCRYPTED PRIVATE KEY";
    laptop.set_env("KEY", format!("-----BEGIN {label}-----\n{}\n-----END {label}-----", BASE64_STANDARD.encode(der)));
    check(&laptop, &sshd, json!({ "env": "KEY" }))?.failed()?.says("more than 1 GiB of scrypt").map(drop)
}
