//! Provider blocks, variables and removed files: each either uses the route, or Terraform is stopped unharmed.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Cluster, Lab, Terminal, tests};
use serde_json::json;

use super::PROMPT;
use super::root::{ARN, Root};

pub(super) fn tests() -> Vec<Test> {
    tests![
        the_users_own_names_and_stale_variables_lead_through_the_route,
        a_block_that_chooses_another_cluster_is_stopped_under_any_wrapper,
        a_variable_that_a_script_sets_is_checked_too,
        removing_kreachs_files_stops_terraform,
        a_provider_that_fails_by_itself_is_reported,
        a_script_that_cleans_up_hides_no_loss,
        a_login_that_may_not_read_releases_is_stopped,
        a_saved_plan_that_would_do_harm_is_never_applied,
        a_release_that_is_let_go_on_purpose_is_no_loss,
    ]
}

const REFRESH: &str = "terraform apply -refresh-only -auto-approve";
const CLEAN_UP: &str = r#"
resource "terraform_data" "clean_up" {
  provisioner "local-exec" { command = "rm .terraform/terraform.tfstate" }
}
"#;
const DESTROY: &str = "terraform destroy -auto-approve";

fn the_users_own_names_and_stale_variables_lead_through_the_route(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    let own_kubeconfig = root.laptop.home().join(".kube/config").display().to_string();
    let staging = root.staging.https_url();
    let stale = [
        ("KUBE_CONFIG_PATHS", &*own_kubeconfig),
        ("KUBE_CONFIG_PATH", &own_kubeconfig),
        ("KUBE_CTX", "staging"),
        ("KUBE_CTX_CLUSTER", "staging"),
        ("KUBE_CTX_AUTH_INFO", "staging"),
        ("KUBE_HOST", &staging),
        ("KUBE_PROXY_URL", &staging),
        ("KUBE_TOKEN", "expired"),
        ("KUBE_INSECURE", "true"),
        ("KUBE_TLS_SERVER_NAME", "staging"),
        ("KUBE_CLUSTER_CA_CERT_DATA", "stale"),
        ("KUBE_CLIENT_CERT_DATA", "stale"),
        ("KUBE_USER", "stale"),
    ];
    let by_name =
        format!("config_context = {ARN:?}\nconfig_context_cluster = {ARN:?}\nconfig_context_auth_info = {ARN:?}");
    for (block, variables) in [
        ("", &stale[..]),
        ("", &[("KUBE_CTX", ARN)]),
        (&by_name, &[]),
        ("config_context = var.context", &[("TF_VAR_context", ARN)]),
        ("proxy_url = \"socks5://127.0.0.1:9\"", &[]),
        (&format!("config_path = \"~/.kube/config\" # kreach:ignore\nconfig_context = {ARN:?}"), &[]),
    ] {
        root.set_helm_block(block)?;
        let refresh = root.run(REFRESH).with(|command| command.envs(variables.iter().copied())).run()?;
        root.is_unharmed(refresh.exited(0)?.says("No changes")?.never_says("warning")?).context(block.to_owned())?;
    }
    root.run("helm status hello --kube-context").arg(ARN).ok()?;
    root.run("helm status hello").env("HELM_KUBECONTEXT", "staging").ok()?;

    root.set_helm_block("")?;
    root.run(DESTROY).env("KUBE_CTX", ARN).env("KUBE_CONFIG_PATHS", &own_kubeconfig).ok()?;
    ensure!(!root.has_release()?, "Terraform only believed that it had removed the release");
    Ok(())
}

fn a_block_that_chooses_another_cluster_is_stopped_under_any_wrapper(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    let terraform = fs_err::canonicalize(root.laptop.bin().join("terraform"))?;
    let by_path =
        format!("cd ..; {} -chdir=project destroy -auto-approve; touch project/next-step", terraform.display());
    let host = format!("host = {:?}\ninsecure = true\ntoken = \"x\"", root.staging.https_url());
    for (block, reason) in [
        ("config_path = \"~/.kube/config\"", "providers.tf:3: the helm provider's `config_path`"),
        ("config_context = \"staging\"", "providers.tf:3: the helm provider's `config_context` is `staging`"),
        ("config_context = var.context", "`config_context` is `typo`"),
        // These pass the check of the files, and are stopped at their first connection.
        ("config_path = \"~/.kube/config\" # kreach:ignore", "is neither the API server nor a destination"),
        (&host, "is neither the API server nor a destination"),
        (&format!("host = {:?}", root.cluster.host_and_port()), "plain HTTP"),
    ] {
        root.set_helm_block(block)?;
        let is_in_files = reason.contains("config_");
        let wrapped = root.run("sh -c").arg(&by_path);
        for destroy in is_in_files.then(|| root.run(DESTROY)).into_iter().chain([wrapped]) {
            root.is_unharmed(destroy.env("TF_VAR_context", "typo").run()?.exited(125)?.says(reason)?)?;
        }
    }

    root.set_helm_block("config_path = \"~/.kube/config\"")?;
    root.run("sh -c").arg("terraform validate && terraform state list").ok()?;
    let mut shell = Terminal::start(root.laptop.program("kreach shell").env("SHELL", "/bin/bash"))?;
    shell.expect("(prod) ")?.send(&format!("{DESTROY}; exit 9\n"))?.expect("providers.tf:3")?.exits(9)?;
    root.is_unharmed(root.laptop.program("true").run()?)
}

fn a_variable_that_a_script_sets_is_checked_too(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    for (setting, reason) in [
        ("export KUBE_CONFIG_PATHS=~/.kube/config;", "KUBE_CONFIG_PATHS names another kubeconfig"),
        ("KUBE_CONFIG_PATH=~/.kube/config", "KUBE_CONFIG_PATH no longer names"),
        ("env -u KUBE_CONFIG_PATH -u KUBE_PROXY_URL", "KUBE_CONFIG_PATH no longer names"),
        ("KUBE_CTX=staging", "KUBE_CTX is `staging`"),
        ("HELM_DRIVER=memory", "set HELM_DRIVER, or the block's helm_driver, to secret"),
        ("HELM_DRIVER=configmap", "keeps helm_release.hello in secrets"),
    ] {
        let destroy = root.run("bash -c").arg(format!("{setting} {DESTROY}; touch next-step"));
        root.is_unharmed(destroy.run()?.exited(125)?.says(reason)?)?;
    }
    root.is_unharmed(root.run("sh -c").arg(format!("KUBE_CONFIG_PATH=$KUBECONFIG {REFRESH}")).run()?.exited(0)?)
}

fn removing_kreachs_files_stops_terraform(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    let laptop = &root.laptop;
    for removed in ["runtime", "version-1"] {
        laptop.shell("mkdir -p runtime version-1").ok()?;
        let kreach = laptop.project().join("version-1/kreach");
        if !kreach.exists() {
            fs_err::copy(lab.kreach(), &kreach)?;
        }
        // Through a shell, which does not fail while another test's fork still holds the copy open.
        let line =
            "until version-1/kreach --version; do sleep 0.1; done; exec version-1/kreach run -- terraform destroy";
        let mut destroy = laptop.shell(line).env("XDG_RUNTIME_DIR", laptop.project().join("runtime")).start()?;
        destroy.wait_for_output(PROMPT)?;
        fs_err::remove_dir_all(laptop.project().join(removed))?;
        writeln!(destroy.stdin()?, "yes")?;
        root.is_unharmed(destroy.wait()?.exited(125)?.says("was removed")?.never_says("Destroy complete")?)?;
    }
    Ok(())
}

/// Nothing in the files or the variables shows these faults.
fn a_provider_that_fails_by_itself_is_reported(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    root.set_helm_block("exec = { api_version = \"client.authentication.k8s.io/v1beta1\", command = \"false\" }")?;
    root.is_unharmed(root.run("terraform plan").run()?.exited(125)?.says("never came through the route")?)?;

    root.set_helm_block("token = \"expired\"")?;
    let import = format!("terraform import helm_release.hello {}/hello", root.namespace);
    root.run(DESTROY).run()?.exited(125)?.says("the cluster still has it installed")?.says(&import)?;
    root.set_helm_block("")?;
    // With no release in the state, the provider has no reason to connect.
    root.run("terraform plan").run()?.exited(0)?.never_says("kreach")?;
    root.is_unharmed(root.run(&import).run()?.exited(0)?)?;

    // With nothing else to do, Terraform is done within a moment of loading the provider.
    root.set_helm_block("token = \"expired\"")?;
    root.laptop.write("main.tf", "")?;
    root.run("terraform apply -auto-approve").run()?.exited(125)?.says(&import)?;
    Ok(())
}

fn a_script_that_cleans_up_hides_no_loss(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    let state = root.backend.state();
    // A provisioner cleans up, so that this is sure to come before kreach reads the remote state again.
    root.laptop.write("clean.tf", CLEAN_UP)?;
    let apply = "terraform apply -auto-approve";
    root.is_unharmed(root.run(apply).run()?.exited(0)?.says("cannot check that Terraform kept its Helm releases")?)?;

    for file in ["backend.tf", "clean.tf"] {
        fs_err::remove_file(root.laptop.project().join(file))?;
    }
    root.laptop.write("terraform.tfstate", state)?;
    root.laptop.program("terraform init").ok()?;
    let script = format!("KUBE_TOKEN=stale {REFRESH}; rm -rf .terraform");
    let outcome = root.run("sh -c").arg(script).run()?;
    outcome.exited(125)?.says("the cluster still has it installed")?.says("check KUBE_TOKEN").map(drop)
}

fn a_saved_plan_that_would_do_harm_is_never_applied(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    let harm = "the saved plan drops helm_release.hello";
    root.set_helm_block("token = \"expired\"")?;
    for mode in ["-destroy", ""] {
        root.run(&format!("terraform plan {mode} -out saved")).run()?.exited(125)?.says(harm)?;
        root.is_unharmed(root.run("terraform apply saved").run()?.exited(125)?.says(harm)?)?;
    }
    let script = "terraform plan -refresh-only -out saved; terraform apply saved; touch next-step";
    root.is_unharmed(root.run("sh -c").arg(script).run()?.exited(125)?.says(harm)?)?;

    // The variable is in the plan alone, which was made without kreach.
    root.set_helm_block("config_path = var.context")?;
    root.laptop.program("terraform plan -destroy -refresh=false -out saved -var context=~/.kube/config").ok()?;
    root.is_unharmed(root.run("terraform apply saved").run()?.exited(125)?.says("`config_path` replaces")?)
}

fn a_release_that_is_let_go_on_purpose_is_no_loss(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    root.laptop.write("main.tf", "removed {\nfrom = helm_release.hello\nlifecycle {\ndestroy = false\n}\n}")?;
    root.run("sh -ec")
        .arg("terraform plan -out saved; terraform apply saved")
        .run()?
        .exited(0)?
        .never_says("kreach")?;
    ensure!(root.has_release()? && !root.backend.state().contains("helm_release"));
    Ok(())
}

fn a_login_that_may_not_read_releases_is_stopped(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    root.admin("create serviceaccount viewer").ok()?;
    root.log_in_with(root.admin("create token viewer").ok()?.trim())?;
    root.is_unharmed(root.run(REFRESH).run()?.exited(125)?.says("may not list the secrets")?)?;

    // The release is on one cluster of two, as it usually is.
    let other = Cluster::start(lab)?;
    root.laptop.write("other.kubeconfig", other.kubeconfig(&json!({ "token": other.admin_token })))?;
    let entry = |source| json!({ "kubeconfig": source, "via": root.route.entry()["via"] });
    let clusters =
        json!({ "prod": entry(json!({ "context": ARN })), "other": entry(json!({ "path": "other.kubeconfig" })) });
    root.laptop.write("kreach.yaml", json!({ "clusters": clusters }).to_string())?;
    let destroy = || root.laptop.program(&format!("kreach run other,prod -- {DESTROY}")).run();
    root.set_helm_block("config_context = \"prod\"")?;
    root.is_unharmed(destroy()?.exited(125)?.says("may not list the secrets")?)?;
    root.log_in_with(&root.cluster.admin_token)?;
    root.set_helm_block("config_context = \"prod\"\ntoken = \"expired\"")?;
    destroy()?.exited(125)?.says("the cluster still has it installed")?;
    Ok(())
}
