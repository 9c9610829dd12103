//! What `ssh -G` cannot judge. The end-to-end tests compare everything else with it.

use std::sync::Arc;

use kreach_input::Ui;
use kreach_route::context::Context;

use super::*;

struct Silent;

impl Ui for Silent {
    fn note(&self, _: &str) {}

    fn warn(&self, _: &str) {}
}

async fn load_as(user: Option<&str>, files: &[(&str, &str)]) -> Result<HostConfig, Failure> {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".ssh")).unwrap();
    for (name, content) in files {
        std::fs::write(home.path().join(".ssh").join(name), content).unwrap();
    }
    let context = Context::new(home.path(), Arc::new(Silent), Default::default(), Default::default());
    let account = Account { home: home.path().to_owned(), ..Account::default() };
    let request = Request { alias: Some("a".into()), user: user.map(Into::into), port: None, is_first_hop: true };
    load(&ThisMachine(&context), account, request).await
}

async fn refusal(files: &[(&str, &str)]) -> String {
    load_as(None, files).await.unwrap_err().message
}

#[tokio::test]
async fn an_include_loop_is_refused() {
    assert!(refusal(&[("config", "Include config\n")]).await.ends_with("includes itself"));
}

#[tokio::test]
async fn includes_that_multiply_are_refused() {
    let twenty = |name: &str| format!("Include{}\n", format!(" {name}").repeat(20));
    let files = [("config", &*twenty("a")), ("a", &twenty("b")), ("b", &twenty("c")), ("c", "")];
    assert!(refusal(&files).await.ends_with("16 MiB or 4096 files"));
}

#[tokio::test]
async fn two_stars_in_an_include_mean_one() {
    for (main, port) in [("Include **.conf", 1), ("Include **/a.conf", 22)] {
        assert_eq!(load_as(None, &[("config", main), ("a.conf", "Port 1")]).await.unwrap().port().unwrap(), port);
    }
}

#[tokio::test]
async fn a_file_with_a_byte_order_mark_and_crlf_is_read() {
    let config = load_as(None, &[("config", "\u{feff}Host a\r\n\tPort=2\r\n")]).await.unwrap();
    assert_eq!(config.port().unwrap(), 2);
}

#[tokio::test]
async fn a_user_name_from_outside_never_becomes_shell_syntax() {
    for user in ["a;touch x", "$(id)", "`id`", "a b", "-oProxyCommand=x", "$HOME", "a\\", "a\nb", "*"] {
        let failure = load_as(Some(user), &[("config", "Match exec \"true %r\"")]).await.unwrap_err();
        assert!(failure.message.contains("not safe"), "{user}");
    }
    for user in ["ACME\\mira", "mira@acme.example", "build01$"] {
        load_as(Some(user), &[("config", "Match exec \"true %r\"")]).await.unwrap();
    }
}

#[tokio::test]
async fn an_unknown_keyword_is_never_passed_over_in_silence() {
    assert!(refusal(&[("config", "ProxyJmp door")]).await.ends_with("config:1: `ProxyJmp` is not a keyword"));
    let text = "IgnoreUnknown Fine*\nFineTuning 1\nUseKeychain yes\nWormhole yes\nHost other\nProxyJmp door";
    let warnings = load_as(None, &[("config", text)]).await.unwrap().warnings;
    assert!(
        matches!(&warnings[..], [only] if only.contains("config:4: kreach does not know `Wormhole`")),
        "{warnings:?}"
    );
}
