//! A kubeconfig in one of Terraform's outputs, against piping that output to kubectl.

use anyhow::Result;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};
use serde_json::json;

use super::site::Expect::Refusal;
use super::site::{ANA, Site, WHO_AM_I};

const ROOT: &str = r#"
locals { text = file("kubeconfig") }
output "plain" { value = local.text }
output "encoded" { value = base64encode(local.text) }
output "wrapped" { value = join("\n", regexall(".{1,76}", base64encode(local.text))) }
output "object" { value = jsondecode(local.text) }
output "path" { value = abspath("kubeconfig") }
"#;
const WARNING: &str = r#"printf '\nWarning: Deprecated Parameter\n\n  on main.tf line 2:\n   2: backend "s3" {\n'"#;

pub(super) fn tests() -> Vec<Test> {
    tests![a_kubeconfig_comes_from_an_output_in_any_usual_form]
}

fn a_kubeconfig_comes_from_an_output_in_any_usual_form(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let laptop = &site.laptop;
    laptop.write("infra/main.tf", ROOT)?;
    laptop.write("infra/kubeconfig", site.kubeconfig(&json!({}), &json!({ "token": site.token("ana") })))?;
    laptop.program("terraform -chdir=infra apply -auto-approve").ok()?;
    let terraform = fs_err::read_link(laptop.bin().join("terraform"))?;
    let compare = |case: &str, output: &str, by_hand: &str, expect| {
        let from = json!({ "terraform": "infra", "output": output });
        kreach_lab::configure(laptop, json!({ "kubeconfig": { "from": from } }), &json!({}))?;
        let kubectl = site.bash(&format!("KUBECONFIG=<({terraform:?} -chdir=infra output {by_hand}) {WHO_AM_I}"))?;
        site.judge(case, expect, &kubectl, &site.bash(&format!("kreach run -- {WHO_AM_I}"))?);
        anyhow::Ok(())
    };
    compare("base64", "encoded", "-raw encoded | base64 -d", ANA)?;
    compare("base64 over many lines", "wrapped", "-raw wrapped | base64 -d", ANA)?;
    compare("an object", "object", "-json object", ANA)?;
    compare("a file's name", "path", "-raw path", Refusal("use `path` in place of `from`"))?;

    // The lab's Terraform has no cause to warn, so a wrapper adds the lines.
    laptop.script("terraform", &format!("{terraform:?} \"$@\"; {WARNING}"))?;
    compare("a warning after the JSON", "plain", "-raw plain", ANA)?;
    laptop.script("terraform", &format!("{WARNING}; {terraform:?} \"$@\"; echo '::debug::exitcode: 0'"))?;
    compare("lines on both sides", "plain", "-raw plain", ANA)?;
    site.finish()
}
