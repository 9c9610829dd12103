//! Repairs a private key that a secret store, a CI variable or an editor has damaged, and names what was stored in
//! its place when it is no key at all. Decoding the key is left to the SSH library.

use base64::prelude::*;
use kreach_input::Text;
use secrecy::SecretString;

const BEGIN: &str = "-----BEGIN";
const DASHES: &str = "-----";
const PUTTY: &str = "PuTTY-User-Key-File-";
const LABELS: [&str; 5] =
    ["OPENSSH PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "ENCRYPTED PRIVATE KEY", "PRIVATE KEY"];
const PUBLIC_KEY_STARTS: [&str; 5] = ["ssh-", "ecdsa-sha2-", "sk-ssh-", "sk-ecdsa-", "---- BEGIN SSH2 PUBLIC"];
const PLACEHOLDERS: [&str; 4] = ["[secret]", "<sensitive>", "(sensitive value)", "***"];

/// Each message follows the name of where the text came from. None quotes the text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NotAKey {
    #[error("is empty")]
    Empty,
    #[error("is the placeholder `{0}`, which a tool printed instead of the key")]
    Placeholder(&'static str),
    #[error("is a public key")]
    Public,
    #[error("is a JSON object, not a key")]
    Object(Vec<String>),
    #[error("is a certificate or a kind of key that SSH cannot use")]
    OtherKind,
    #[error("is a private key that is cut short or damaged")]
    Damaged,
    #[error("is not a private key")]
    Unknown,
}

impl NotAKey {
    pub(crate) fn hint(&self) -> String {
        match self {
            Self::Empty | Self::Damaged => "store the whole key again, from its BEGIN line to its END line".into(),
            Self::Placeholder(_) => {
                "refer to the output itself, or export it with `pulumi stack output --show-secrets` or \
                 `terraform output -raw`"
                    .into()
            }
            Self::Public => "give the private half, which starts with -----BEGIN and has no .pub in its name".into(),
            Self::Object(fields) => format!("pick the key with `field`, one of: {}", fields.join(", ")),
            Self::OtherKind | Self::Unknown => "give a key in OpenSSH, PKCS#1, SEC1, PKCS#8 or PuTTY form".into(),
        }
    }
}

/// The key in `stored`, as its maker wrote it.
pub(crate) fn repair(stored: &str) -> Result<SecretString, NotAKey> {
    match repair_unwrapped(stored) {
        Err(NotAKey::Unknown) => {
            let letters: String = unescaped(unquoted(stored)).split_whitespace().collect();
            let inner = BASE64_STANDARD_NO_PAD.decode(letters.trim_end_matches('=')).map_err(|_| NotAKey::Unknown)?;
            repair_unwrapped(Text::from_bytes("key", &inner).map_err(|_| NotAKey::Unknown)?.as_str())
        }
        outcome => outcome,
    }
}

fn repair_unwrapped(stored: &str) -> Result<SecretString, NotAKey> {
    let text = unquoted(stored);
    if let Ok(object) = serde_json::from_str::<serde_json::Map<_, _>>(text) {
        return Err(NotAKey::Object(object.keys().cloned().collect()));
    }
    // A PuTTY key's comment is covered by its MAC, so backslashes in a whole file must stay.
    let text = if text.starts_with(PUTTY) && text.contains('\n') { text.to_owned() } else { unescaped(text) };
    if text.starts_with(PUTTY) {
        return Ok(text.lines().flat_map(|line| [line.trim_start(), "\n"]).collect::<String>().into());
    }
    // `openssl ecparam` writes the curve in a block before the key, and a bundle may start with a certificate.
    let blocks: Vec<_> = text.split(BEGIN).skip(1).filter_map(|block| block.split_once(DASHES)).collect();
    for (label, rest) in &blocks {
        if let Some(label) = LABELS.iter().find(|known| known.split(' ').eq(label.split_whitespace())) {
            return armoured(label, rest.split_once("-----END").ok_or(NotAKey::Damaged)?.0);
        }
    }
    let is_public = PUBLIC_KEY_STARTS.iter().any(|start| text.starts_with(start))
        || blocks.iter().any(|(label, _)| label.ends_with("PUBLIC KEY"));
    Err(match PLACEHOLDERS.into_iter().find(|placeholder| *placeholder == text) {
        Some(placeholder) => NotAKey::Placeholder(placeholder),
        None if text.is_empty() => NotAKey::Empty,
        None if is_public => NotAKey::Public,
        None if blocks.is_empty() => NotAKey::Unknown,
        None => NotAKey::OtherKind,
    })
}

fn unquoted(text: &str) -> &str {
    text.trim_matches(|character: char| character.is_whitespace() || "\u{feff}\"'".contains(character))
}

/// Undoes JSON's and the shell's escapes, however many times they were applied. No key holds a backslash.
fn unescaped(text: &str) -> String {
    let mut pieces = text.split('\\');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_at_checked(1) {
            Some(("n", rest)) => plain.extend(["\n", rest]),
            Some(("r" | "t", rest)) => plain.push_str(rest),
            _ => plain.push_str(piece),
        }
    }
    plain
}

fn armoured(label: &str, inside: &str) -> Result<SecretString, NotAKey> {
    let inside: String = inside.split_whitespace().collect();
    let (headers, body) = match inside.strip_prefix("Proc-Type:4,ENCRYPTEDDEK-Info:") {
        Some(rest) => {
            // With its line break gone, only the cipher's block size tells where the IV ends.
            let (cipher, rest) = rest.split_once(',').ok_or(NotAKey::Damaged)?;
            let (iv, body) =
                rest.split_at_checked(if cipher.starts_with("DES") { 16 } else { 32 }).ok_or(NotAKey::Damaged)?;
            let is_name = cipher.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            if !is_name || cipher.contains("--") || hex::decode(iv).is_err() {
                return Err(NotAKey::Damaged);
            }
            (format!("Proc-Type: 4,ENCRYPTED\nDEK-Info: {cipher},{iv}\n\n"), body)
        }
        None => (String::new(), &*inside),
    };
    if body.is_empty() || BASE64_STANDARD.decode(body).is_err() {
        return Err(NotAKey::Damaged);
    }
    let line_length = if label.starts_with("OPENSSH") { 70 } else { 64 };
    let body = body.as_bytes().chunks(line_length).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\n");
    Ok(format!("{BEGIN} {label}{DASHES}\n{headers}{body}\n-----END {label}{DASHES}\n").into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use secrecy::ExposeSecret;

    use super::*;

    const BODY: &str = "bm90IGEga2V5LCBvbmx5IGl0cyBzaGFwZTogdGhlIGxpbmVzIG11c3QgY29tZSBi\nnnrt/+8=";

    fn repaired(stored: &str) -> Result<String, NotAKey> {
        repair(stored).map(|key| key.expose_secret().to_owned())
    }

    #[test]
    fn every_usual_damage_is_undone() {
        let headers = "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00112233445566778899AABBCCDDEEFF\n\n";
        for (label, headers) in [("PRIVATE KEY", ""), ("EC PRIVATE KEY", ""), ("RSA PRIVATE KEY", headers)] {
            let key = format!("-----BEGIN {label}-----\n{headers}{BODY}\n-----END {label}-----\n");
            let as_json = serde_json::to_string(&key).unwrap();
            for stored in [
                key.trim_end().to_owned(),
                key.replace('\n', "\r\n"),
                key.replace('\n', "\\r\\n"),
                key.replace('\n', " "),
                key.replace('\n', ""),
                key.replace(' ', "\n"),
                key.replace('\n', "\n    "),
                format!("\u{feff}{key}"),
                format!("-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n{key}"),
                as_json.replace('/', "\\/"),
                serde_json::to_string(&as_json).unwrap(),
                BASE64_STANDARD.encode(&key),
                BASE64_STANDARD.encode(format!("\u{feff}{}", key.replace('\n', "\r\n"))).replace('L', "\nL"),
            ] {
                assert_eq!(repaired(&stored).as_ref(), Ok(&key), "{stored}");
            }
        }
    }

    #[test]
    fn what_is_stored_instead_of_a_key_is_named() {
        for (stored, what) in [
            (" \n", NotAKey::Empty),
            ("\"[secret]\"\n", NotAKey::Placeholder("[secret]")),
            ("ssh-ed25519 AAAA ops", NotAKey::Public),
            (&BASE64_STANDARD.encode("ssh-rsa AAAA"), NotAKey::Public),
            ("-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----", NotAKey::Public),
            (r#"{"pem": "-----BEGIN PRIVATE KEY-----"}"#, NotAKey::Object(vec!["pem".into()])),
            ("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----", NotAKey::OtherKind),
            ("-----BEGIN PRIVATE KEY-----\nAAAA", NotAKey::Damaged),
            ("-----BEGIN PRIVATE KEY-----\nAA!A\n-----END PRIVATE KEY-----", NotAKey::Damaged),
            ("hunter2", NotAKey::Unknown),
        ] {
            assert_eq!(repaired(stored), Err(what), "{stored}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_repaired_key_needs_no_more_repair(
            inside in r"(Proc-Type: 4,ENCRYPTED DEK-Info: DES,)?(AAAA|\\n|\\|é| |=){0,24}"
        ) {
            if let Ok(key) = repaired(&format!("-----BEGIN PRIVATE KEY-----{inside}-----END PRIVATE KEY-----")) {
                prop_assert_eq!(repaired(&key), Ok(key));
            }
        }
    }
}
