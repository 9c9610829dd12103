//! The algorithms that kreach offers: all of OpenSSH's defaults that russh has, as ssh_config then changes them.

use kreach_net::Failure;
use russh::keys::{Algorithm, PublicKey};
use russh::{Preferred, cipher, kex, mac};

use super::config::{HostConfig, Line, matches_list};

/// sntrup761 comes after Curve25519 because its keys are slow to make, and a login is on the path of every command.
const KEY_EXCHANGES: &str = "mlkem768x25519-sha256,curve25519-sha256,curve25519-sha256@libssh.org,\
    sntrup761x25519-sha512,sntrup761x25519-sha512@openssh.com,ecdh-sha2-nistp256,ecdh-sha2-nistp384,ecdh-sha2-nistp521,\
    diffie-hellman-group-exchange-sha256,diffie-hellman-group16-sha512,diffie-hellman-group18-sha512,\
    diffie-hellman-group14-sha256,diffie-hellman-group17-sha512,diffie-hellman-group15-sha512";
/// AES-GCM comes first because it costs half the CPU of ChaCha20 on any recent processor.
const CIPHERS: &str = "aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,\
    aes256-ctr,aes192-ctr,aes128-ctr";
const AEAD_CIPHERS: [cipher::Name; 3] = [cipher::AES_256_GCM, cipher::AES_128_GCM, cipher::CHACHA20_POLY1305];
const MACS: &str = "hmac-sha2-512-etm@openssh.com,hmac-sha2-256-etm@openssh.com,hmac-sha2-512,hmac-sha2-256,\
    hmac-sha1-etm@openssh.com,hmac-sha1";
const HOST_KEYS: &str =
    "ssh-ed25519,ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521,rsa-sha2-512,rsa-sha2-256,ssh-rsa";
const CERTIFICATE_SUFFIX: &str = "-cert-v01@openssh.com";
/// Not key exchanges, but announced among them.
const EXTENSIONS: [kex::Name; 2] = [kex::EXTENSION_SUPPORT_AS_CLIENT, kex::EXTENSION_OPENSSH_STRICT_KEX_AS_CLIENT];

pub(crate) fn offered(config: &HostConfig) -> Result<Preferred, Failure> {
    // russh knows these names too, but ssh never lets a session go unprotected.
    let protects = |name: &str| !["none", "clear"].contains(&name);
    let mut exchanges = chosen(config, "kexalgorithms", KEY_EXCHANGES, |name| {
        kex::Name::try_from(name).ok().filter(|_| protects(name))
    })?;
    exchanges.extend(EXTENSIONS);
    let mut ciphers =
        chosen(config, "ciphers", CIPHERS, |name| cipher::Name::try_from(name).ok().filter(|_| protects(name)))?;
    let macs = match chosen(config, "macs", MACS, |name| mac::Name::try_from(name).ok().filter(|_| protects(name))) {
        Ok(macs) => macs,
        // A cipher that authenticates by itself uses no MAC, whichever are announced.
        Err(_) if ciphers.iter().any(|name| AEAD_CIPHERS.contains(name)) => {
            ciphers.retain(|name| AEAD_CIPHERS.contains(name));
            vec![mac::HMAC_SHA512_ETM]
        }
        Err(failure) => return Err(failure),
    };

    let certified: Vec<_> = HOST_KEYS.split(',').map(|name| format!("{name}{CERTIFICATE_SUFFIX}")).collect();
    let host_keys = chosen(config, "hostkeyalgorithms", &format!("{},{HOST_KEYS}", certified.join(",")), |name| {
        let bare = name.strip_suffix(CERTIFICATE_SUFFIX).unwrap_or(name);
        let algorithm = HOST_KEYS.split(',').find(|known| *known == bare)?.parse().ok()?;
        Some(HostKeyKind { algorithm, is_certificate: bare != name })
    })?;
    let (certificates, keys): (Vec<_>, Vec<_>) = host_keys.into_iter().partition(|kind| kind.is_certificate);
    Ok(Preferred {
        kex: exchanges.into(),
        key: keys.into_iter().map(|kind| kind.algorithm).collect(),
        host_key_certificates: certificates.into_iter().map(|kind| kind.algorithm).collect(),
        cipher: ciphers.into(),
        mac: macs.into(),
        ..Preferred::DEFAULT
    })
}

#[derive(PartialEq)]
struct HostKeyKind {
    algorithm: Algorithm,
    is_certificate: bool,
}

/// Applies a keyword's list to the defaults: `+` appends, `-` removes, `^` puts first, and anything else replaces.
fn chosen<T: PartialEq>(
    config: &HostConfig,
    keyword: &str,
    defaults: &str,
    supported: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>, Failure> {
    let defaults: Vec<_> = defaults.split(',').collect();
    let Some(line) = config.line(keyword) else { return Ok(defaults.into_iter().filter_map(supported).collect()) };
    let patterns = line.value().trim_start_matches(['+', '-', '^']).split(',');
    let mut listed = Vec::new();
    for pattern in patterns.clone() {
        listed.push(pattern);
        listed.extend(defaults.iter().filter(|name| matches_list([pattern], name)));
    }
    let names = match line.value().chars().next() {
        Some('+') => [defaults, listed].concat(),
        Some('^') => [listed, defaults].concat(),
        Some('-') => defaults.into_iter().filter(|name| !matches_list(patterns.clone(), name)).collect(),
        _ => listed,
    };
    let mut algorithms = Vec::new();
    for algorithm in names.into_iter().filter_map(supported) {
        if !algorithms.contains(&algorithm) {
            algorithms.push(algorithm);
        }
    }
    if algorithms.is_empty() {
        return Err(line.unsupported("leaves no algorithm that kreach has"));
    }
    Ok(algorithms)
}

/// A keyword such as PubkeyAcceptedAlgorithms, whose default here is every algorithm.
#[derive(Clone)]
pub(crate) struct Accepted(Option<Line>);

impl Accepted {
    pub(crate) fn by(config: &HostConfig, keyword: &str) -> Self {
        Self(config.line(keyword).cloned())
    }

    pub(crate) fn includes(&self, name: &str) -> bool {
        let Some(list) = self.0.as_ref().map(Line::value).filter(|list| !list.starts_with(['+', '^'])) else {
            return true;
        };
        match list.strip_prefix('-') {
            Some(removed) => !matches_list(removed.split(','), name),
            None => matches_list(list.split(','), name),
        }
    }
}

/// RequiredRSASize.
pub(crate) fn is_too_short(key: &PublicKey, least_rsa_bits: usize) -> bool {
    key.key_data().rsa().is_some_and(|rsa| (rsa.key_size() as usize) < least_rsa_bits)
}
