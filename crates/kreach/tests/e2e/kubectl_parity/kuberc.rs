//! kuberc's plugin policy. kubectl has it from 1.35, so an older one is no oracle: the expected results then rest on
//! kubectl's source alone. `KREACH_LAB_PROGRAMS` brings a newer one into the comparison.

use anyhow::{Context, Result};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};
use serde_json::{Value, json};

use super::site::{Site, WHO_AM_I, exec_credential};

const FIRST_MINOR_WITH_POLICY: u32 = 35;
const HEAD: &str = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n";
const DENIED: Option<&str> = Some("does not allow the plugin");

pub(super) fn tests() -> Vec<Test> {
    tests![a_plugin_runs_only_if_the_policy_allows_it]
}

fn a_plugin_runs_only_if_the_policy_allows_it(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let laptop = &site.laptop;
    let version: Value = serde_json::from_str(&laptop.program("kubectl version --client -o json").ok()?)?;
    let minor: u32 = version["clientVersion"]["minor"].as_str().context("no version")?.parse()?;
    let body = format!("echo >> runs; echo '{}'", exec_credential(&json!({ "token": site.token("ana") })));
    let plugin = laptop.script("plugin", &body)?;
    let namesake = laptop.script("other/plugin", &body)?;
    let plugin = plugin.to_string_lossy();
    let namesake = namesake.to_string_lossy();

    let policy = |name: &str| format!("{HEAD}credentialPluginPolicy: {name}\n");
    let allowing = |entries: &str| format!("{}credentialPluginAllowlist: [{entries}]\n", policy("Allowlist"));
    let deny = policy("DenyAll");
    laptop.write("denying", &deny)?;
    for (start, kuberc, command, refusal) in [
        ("", deny.clone(), "plugin", DENIED),
        ("", policy("AllowAll"), "plugin", None),
        ("", policy("''"), "plugin", None),
        ("", allowing("{name: aws}, {name: plugin}"), "plugin", None),
        ("", allowing("{name: aws}"), "plugin", DENIED),
        ("", allowing(&format!("{{name: {plugin}}}")), "plugin", None),
        ("", allowing("{name: plugin}"), &*plugin, None),
        ("", allowing("{name: plugin}"), "../../bin/plugin", None),
        ("", allowing("{name: plugin}"), &*namesake, DENIED),
        ("", allowing("{command: plugin, name: plugin}"), "plugin", None),
        ("", allowing(""), "plugin", Some("missing or empty")),
        ("", allowing("{nmae: plugin}"), "plugin", Some("has no `command`")),
        ("", allowing("{name: ./plugin}"), "plugin", Some("needless")),
        ("", policy("denyAll"), "plugin", Some("is not AllowAll, DenyAll or Allowlist")),
        ("", format!("{HEAD}credentialPluginAllowlist: [{{name: plugin}}]"), "plugin", Some("needs `credential")),
        ("", format!("{}---\n{deny}", HEAD.replace("v1beta1", "v9")), "plugin", DENIED),
        ("", "aliases: [damaged".to_owned(), "plugin", None),
        ("KUBERC=denying", policy("AllowAll"), "plugin", DENIED),
        ("KUBERC=missing", policy("AllowAll"), "plugin", Some("missing")),
        ("KUBERC=off", deny.clone(), "plugin", None),
        ("KUBECTL_KUBERC=false", deny.clone(), "plugin", None),
    ] {
        laptop.write("../home/.kube/kuberc", &kuberc)?;
        site.set_plugin(&json!({ "command": command }))?;
        let kubectl = (minor >= FIRST_MINOR_WITH_POLICY).then_some((WHO_AM_I, ""));
        for (line, cause) in kubectl.into_iter().chain([("kreach token", refusal.unwrap_or_default())]) {
            laptop.write("runs", "")?;
            let outcome = site.bash(&format!("{start} {line}"))?;
            let has_run = !laptop.read("runs")?.is_empty();
            let has_worked = outcome.status == Some(0);
            let holds = has_run == refusal.is_none() && has_worked == has_run && outcome.contains(cause);
            site.check(holds, || format!("{command} under\n{kuberc}\nexpected {refusal:?} of {outcome}"));
        }
    }

    // kubectl skips a file that it cannot read, and the policy with it.
    laptop.write("../home/.kube/kuberc", format!("{deny}aliases: [damaged"))?;
    site.bash("kreach token")?.failed()?.says("kuberc:")?;
    site.finish()
}
