//! Fuzzes SSH's files, and private keys as people store them.

use std::path::Path;

use base64::prelude::*;
use secrecy::ExposeSecret;

use super::config::HostConfig;
use super::host_key::parse_pins;
use super::key_text::repair;
use super::known_hosts::Known;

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

/// A block for another host changes nothing, the first value wins, and there is one way in at most.
pub fn ssh_config(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let settings = |text: &str| {
        let mut config = HostConfig::new("bastion", None, "me".to_owned());
        config.add(text, |_, _| Ok(())).expect("only an Include can fail");
        assert!(config.raw("proxyjump").is_none() || config.raw("proxycommand").is_none());
        (config.host_name(), config.user(), config.first("port"), config.all("identityfile"))
    };
    let other = "Host other\nHostName wrong\nUser wrong\nPort 1\nIdentityFile wrong\n";
    assert_eq!(settings(&format!("{other}Host *\n{text}\n{other}")), settings(&text));
    assert_eq!(settings(&format!("HostName first\n{text}")).0, "first");
}
