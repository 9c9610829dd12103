//! How a kubeconfig is written, and where it is found.

use anyhow::{Result, ensure};
use base64::prelude::*;
use kreach_lab::harness::Test;
use kreach_lab::{API_HOST, Lab, tests};
use serde_json::json;

use super::site::Expect::{OnlyKreach, Refusal, User};
use super::site::{ANA, KUBECONFIG, Site, WHO_AM_I};
use crate::on_demand;

pub(super) fn tests() -> Vec<Test> {
    tests![yaml_is_read_as_kubectl_reads_it, files_are_found_as_kubectl_finds_them, a_hand_merged_file_takes_a_merge]
}

/// The context `ana` is current; `ben` logs in as another user.
fn sample(site: &Site) -> String {
    format!(
        "apiVersion: v1
kind: Config
current-context: ana
clusters:
- name: lab
  cluster:
    server: {}
    tls-server-name: {API_HOST}
    certificate-authority-data: {}
users:
- name: ana
  user:
    token: {}
- name: ben
  user: {{ token: {} }}
contexts:
- name: ana
  context: &context
    cluster: lab
    user: ana
- name: ben
  context: {{ cluster: lab, user: ben }}
",
        site.gateway.https_url(),
        site.cluster.ca_base64(),
        site.token("ana"),
        site.token("ben"),
    )
}

fn yaml_is_read_as_kubectl_reads_it(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let sample = sample(&site);
    let with = |lines: &str| format!("{sample}{lines}\n");
    let in_cluster = |lines: &str| sample.replace("users:", &format!("{lines}\nusers:"));
    let in_user = |lines: &str| sample.replacen("- name: ben", &format!("{lines}\n- name: ben"), 1);
    let in_users = |lines: &str| sample.replace("contexts:", &format!("{lines}\ncontexts:"));
    let without_ca = sample.replace("certificate-authority-data", "unused");
    let aliases: Vec<_> = (0..150).map(|n| format!("- {{name: c{n}, context: *context}}")).collect();
    let ca = site.cluster.ca_base64();
    let wrapped_ca = format!("|\n      {}\n      {}", &ca[..64], &ca[64..]);
    for (case, text, expect) in [
        ("`kind` and `current-context` twice", with("kind: Config\ncurrent-context: ben"), User("ben")),
        ("a token twice", in_user(&format!("    token: {}", site.token("eve"))), User("eve")),
        ("a list twice", with("contexts: [{name: ben, context: {cluster: lab}}]"), Refusal("no context `ana`")),
        ("a second document", with("---\ncurrent-context: ben"), ANA),
        ("a second document that is damaged", with("---\nusers: [ana"), ANA),
        ("`yes` for true", without_ca.replace("users:", "    insecure-skip-tls-verify: yes\nusers:"), ANA),
        ("`Off` for false", without_ca.replace("users:", "    insecure-skip-tls-verify: Off\nusers:"), Refusal("TLS")),
        ("a null flag", in_cluster("    insecure-skip-tls-verify:\n    proxy-url: ~"), ANA),
        ("another cluster with a null server", in_cluster("- name: old\n  cluster: {server: null}"), ANA),
        ("an item with no name", in_cluster("- cluster: {server: 'https://old.test'}"), ANA),
        ("an empty item", with("-"), ANA),
        ("a key that is indented too little", with("  user: ben"), ANA),
        ("nulls in another plugin", in_users("- {name: x, user: {exec: {command: ~, args: [~], env: [~]}}}"), ANA),
        ("an extra with no values", in_user("    as: eve\n    as-user-extra: {team: null}"), User("eve")),
        ("an empty `as`", in_user("    as: ''\n    as-uid: ''"), ANA),
        ("an odd extension", in_cluster("    extensions: [{extension: {1: on, at: 2024-01-01}}]"), ANA),
        ("a no-break space in another context", with("- name: old\u{a0}\n  context: {}"), ANA),
        ("a no-break space in this context", sample.replace("user: ana", "user: ana\u{a0}"), Refusal("no-break")),
        ("a merge key", sample.replace("cluster: lab, user: ben", "<<: *context, user: ben"), ANA),
        ("many lines commented out", in_cluster(&"# - name: old\n    # user:\n".repeat(200)), ANA),
        ("many aliases", with(&aliases.join("\n")), ANA),
        ("a tab after a colon", sample.replace("current-context: ", "current-context:\t"), ANA),
        ("a list that closes at the margin", in_user("    as: eve\n    as-groups: [\n'a',\n]"), User("eve")),
        ("tags", sample.replace("user: ana", "user: !!str ana\n    note: !private x"), ANA),
        ("a CA over two lines", sample.replace(&ca, &wrapped_ca), ANA),
        ("a scheme in capitals", sample.replace("https:", "HTTPS:"), ANA),
        ("a query after the server", sample.replace("\n    tls-", "/?timeout=32s\n    tls-"), ANA),
        ("indented with a tab", sample.replace("\n    server", "\n\tserver"), Refusal("indented with a tab")),
        ("a name twice", with("- {name: ana, context: {cluster: lab, user: ben}}"), OnlyKreach),
        ("a server with no scheme", sample.replace("https://", ""), OnlyKreach),
    ] {
        site.laptop.write(KUBECONFIG, text)?;
        site.compare(case, expect)?;
    }
    site.finish()
}

fn files_are_found_as_kubectl_finds_them(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let laptop = &site.laptop;
    laptop.write("file", sample(&site))?;
    laptop.write("ben", "current-context: ben\n")?;
    laptop.write("encoded", BASE64_STANDARD.encode(sample(&site)))?;
    for (case, start, expect) in [
        ("a process substitution", "KUBECONFIG=<(cat file)", ANA),
        ("one in a list", "KUBECONFIG=ben:<(cat file)", User("ben")),
        ("standard input", "cat file | KUBECONFIG=/dev/stdin", ANA),
        ("a named pipe", "rm -f pipe; mkfifo pipe; cat file > pipe & KUBECONFIG=pipe", ANA),
        ("gaps in the list", "KUBECONFIG=:missing:/dev/null:file:file:", ANA),
        ("only a missing file", "KUBECONFIG=missing KUBERNETES_MASTER=:", Refusal("there is no kubeconfig at missing")),
        ("a file in base64", "KUBECONFIG=encoded", Refusal("encoded:1")),
    ] {
        site.compare_after(start, case, expect)?;
    }
    site.bash("KUBECONFIG=<(cat file) kreach kubeconfig prod")?.failed()?.says("is a pipe")?;

    // Opening the pipe to write returns once kreach has opened it to read.
    let interrupt = "KUBECONFIG=pipe kreach run -- true & exec 3> pipe; kill -TERM $!; wait $!";
    site.bash(interrupt)?.exited(143)?;

    let relative = json!({ "certificate-authority-data": null, "certificate-authority": "../ca.crt" });
    laptop.write("dotfiles/kube/config", site.kubeconfig(&relative, &json!({ "tokenFile": "../token" })))?;
    laptop.write("../home/ca.crt", site.cluster.authority.pem())?;
    laptop.write("../home/token", site.token("ana"))?;
    std::os::unix::fs::symlink(laptop.project().join("dotfiles/kube"), laptop.home().join(".kube"))?;
    site.compare("`..` from a folder that is a link", ANA)?;
    site.finish()
}

fn a_hand_merged_file_takes_a_merge(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let original = format!("{}kind: Config\ncurrent-context: ben\n", sample(&site));
    site.laptop.write(KUBECONFIG, &original)?;
    let user = on_demand::User(&site.laptop);
    user.merge("")?;
    site.bash(&format!("{WHO_AM_I} --context prod"))?.exited(0)?.says("ben")?;
    let merged = site.laptop.read(KUBECONFIG)?;
    let mut lines = merged.lines();
    ensure!(original.lines().all(|old| lines.any(|line| line == old)), "{merged}");
    Ok(())
}
