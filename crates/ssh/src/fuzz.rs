//! Fuzzes SSH's files, and private keys as people store them.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use base64::prelude::*;
use futures_util::FutureExt;
use kreach_input::Text;
use kreach_net::Failure;
use secrecy::ExposeSecret;

use super::config::{self, Account, Machine, Request};
use super::host_key::known_hosts::Known;
use super::host_key::parse_pins;
use super::key_text::repair;

const HOST_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

/// A repaired key needs no more repair, and comes back the same from each usual way of storing it.
pub fn key(data: &[u8]) {
    let repaired = |stored: &str| repair(stored).map(|key| key.expose_secret().to_owned());
    let Ok(key) = repaired(&String::from_utf8_lossy(data)) else { return };
    // PuTTY's form is passed on nearly as it is, for the library to judge.
    if key.starts_with("-----BEGIN") {
        let as_json = serde_json::json!(key).to_string();
        for stored in
            [&key, &key.replace('\n', "\r\n"), &key.replace('\n', " "), &as_json, &BASE64_STANDARD.encode(&key)]
        {
            assert_eq!(repaired(stored).as_ref(), Ok(&key), "{stored}");
        }
    }
}

/// No text hides the lines after it, and a line about another host adds nothing.
pub fn known_hosts(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let counts = |text: &str| {
        let mut known = Known::default();
        known.add(text, Path::new("known_hosts"), "[bastion]:2222");
        [known.keys.len(), known.revoked.len(), known.authorities.len()]
    };
    let [keys, revoked, authorities] = counts(&text);
    let longer = format!("{text}\n@revoked * {HOST_KEY}\n[bastion]:2222 {HOST_KEY}\nbastion {HOST_KEY}\n");
    assert_eq!(counts(&longer), [keys + 1, revoked + 1, authorities]);
    assert!(parse_pins(&text).iter().all(|pins| !pins.is_empty()), "no pin at all would mean no check");
}

/// Has one file, the user's, and runs nothing.
struct OneFile(String);

#[async_trait]
impl Machine for OneFile {
    fn read(&self, path: &Path) -> Result<Option<Text>, Failure> {
        Ok(Text::from_bytes("config", self.0.as_bytes()).ok().filter(|_| path.ends_with("config")))
    }

    fn files_matching(&self, _: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    async fn succeeds(&self, _: &str) -> std::io::Result<bool> {
        Ok(true)
    }

    async fn resolves(&self, _: &str) -> bool {
        false
    }

    async fn ssh_version(&self) -> Option<String> {
        None
    }
}

/// A block for another host changes nothing, and the first value wins.
pub fn ssh_config(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let settings = |text: String| {
        let request = Request { alias: Some("bastion".to_owned()), ..Request::default() };
        let loaded = config::load(&OneFile(text), Account::default(), request).now_or_never();
        let config = loaded.expect("nothing waits").ok()?;
        Some((config.host(), config.user().to_owned(), config.port().ok(), config.files("identityfile", &[]).ok()))
    };
    // No name can match a pattern that is also negated.
    let other = "Host * !*\nHostName wrong\nUser wrong\nPort 1\nIdentityFile wrong\n";
    assert_eq!(settings(format!("{other}Host *\n{text}\n{other}")), settings(format!("Host *\n{text}")));
    assert!(settings(format!("HostName first\n{text}")).is_none_or(|(host, ..)| host == "first"));
}
