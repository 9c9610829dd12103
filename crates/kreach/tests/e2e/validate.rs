//! `kreach validate`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Outcome, tests};
use serde_json::Value;

const CONFIG: &str = "clusters:\n  prod:\n    eks: { name: prod }\n    via: &office\n      - ssh: { host: bastion }\n";
const ALLOWLIST: &str = "apiVersion: kreach.dev/v1alpha1
kind: APIAllowlist
metadata: { name: edge }
spec:
  target: { eks: { name: prod } }
  from:
    - cidr: 81.2.69.0/24
";

pub(crate) fn tests() -> Vec<Test> {
    tests![
        sound_files_pass_however_they_were_saved_and_nothing_is_run,
        every_fault_of_kreach_yaml_is_named_at_its_line,
        every_fault_of_every_manifest_is_named_at_its_line,
        what_is_defined_twice_is_an_error_only_for_one_cluster,
        a_check_that_looked_at_nothing_does_not_pass,
        what_kubectl_would_refuse_or_merge_is_an_error,
    ]
}

struct Project<'a>(&'a Lab, PathBuf);

impl<'a> Project<'a> {
    fn with(lab: &'a Lab, files: &[(&str, &str)]) -> Result<Self> {
        let folder = lab.new_folder("project")?;
        for (name, content) in files {
            let path = folder.join(name);
            fs_err::create_dir_all(path.parent().unwrap_or(&folder))?;
            fs_err::write(path, content)?;
        }
        Ok(Self(lab, folder))
    }

    fn validate(&self, line: &str, status: i32) -> Result<Outcome> {
        let kreach = self.0.program(self.0.kreach())?.current_dir(&self.1);
        kreach.arg("validate").args(line.split_whitespace()).run()?.exited(status)
    }

    /// Requires just these errors, each as the start of `FILE:LINE: MESSAGE`.
    fn finds(&self, line: &str, expected: &[&str]) -> Result<()> {
        let report: Value = serde_json::from_str(&self.validate(&format!("--json {line}"), 3)?.stdout)?;
        let errors = report["findings"].as_array().into_iter().flatten().filter(|found| found["severity"] == "error");
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let errors: Vec<_> = errors
            .map(|found| format!("{}:{}: {}", text(&found["file"]), found["line"], text(&found["message"])))
            .collect();
        let matches = errors.len() == expected.len() && errors.iter().zip(expected).all(|(a, b)| a.starts_with(b));
        ensure!(matches, "expected {expected:#?}, found {errors:#?}");
        Ok(())
    }
}

fn mapping(role: &str, rest: &str) -> String {
    format!(
        "apiVersion: iamauthenticator.k8s.aws/v1alpha1\nkind: IAMIdentityMapping\nspec:\n  \
         arn: arn:aws:iam::111122223333:role/{role}\n  username: {role}\n  {rest}\n"
    )
}

fn sound_files_pass_however_they_were_saved_and_nothing_is_run(lab: &Lab) -> Result<()> {
    let references = "env: { A: { terraform: absent, output: a }, B: { file: absent } }";
    let config = format!("{CONFIG}    {references}\n  dev: {{ via: [{{ command: [touch, ran] }}] }}\n");
    let project = Project::with(
        lab,
        &[
            ("kreach.yaml", &config),
            ("access/kustomization.yaml", "resources: [edge.yaml, ops.yml]\n"),
            ("access/edge.yaml", &format!("\u{feff}kind: Namespace\n---\n{ALLOWLIST}").replace('\n', "\r\n")),
            ("access/ops.yml", &mapping("ops", "groups: [system:masters]")),
            ("chart/values.yaml", "replicas: 2\n"),
            ("wide.yaml", &ALLOWLIST.replace("81.2.69.0/24", "0.0.0.0/0")),
        ],
    )?;
    project.validate("", 0)?.says("Checked 1 file: 0 errors, 0 warnings.")?;
    project.validate("kreach.yaml access access/edge.yaml", 0)?.says("Checked 3 files: 0 errors, 0 warnings.")?;
    project.validate(".", 0)?.says("wide.yaml:7: warning: 0.0.0.0/0 admits the whole internet")?;
    ensure!(!project.1.join("ran").exists());
    Ok(())
}

fn every_fault_of_kreach_yaml_is_named_at_its_line(lab: &Lab) -> Result<()> {
    let config = format!(
        "{CONFIG}    lazzy: true
    route-timeout: 5m
    destinations: [db, cache]
  empty: {{}}
  staging:
    via: *office
    env: {{ KUBECONFIG: x }}
  scalar: 3
  dev:
    via: [{{ shh: {{ host: a }} }}]
clustres: {{}}
"
    );
    let project = Project::with(lab, &[("kreach.yaml", &config), ("broken/kreach.yaml", "clusters:\n  a: [\n")])?;
    project.validate("", 3)?.says("hint: did you mean `lazy`?")?;
    project.finds(
        "kreach.yaml broken",
        &[
            "broken/kreach.yaml:",
            "kreach.yaml:6: unknown name `lazzy`",
            "kreach.yaml:7: the route timeout",
            "kreach.yaml:8: cluster `prod`: a destination",
            "kreach.yaml:8: cluster `prod`: a destination",
            "kreach.yaml:10: cluster `staging`: kreach sets KUBECONFIG",
            "kreach.yaml:13: ",
            "kreach.yaml:15: unknown name `shh`",
            "kreach.yaml:16: unknown name `clustres`",
        ],
    )
}

fn every_fault_of_every_manifest_is_named_at_its_line(lab: &Lab) -> Result<()> {
    let sources = "    - cidr: 192.0.2.7/3\n    - ownNat: {}\n    - cidr: 10.0.0.0/8\n  exclusiv: true\n";
    let near_miss = ALLOWLIST.replace("APIAllowlist", "ApiAllowList").replace("edge", "core");
    let mappings = [
        mapping("a", "group: [x]"),
        mapping("b", "groups: [system:master]"),
        mapping("c", "groups: ["),
        mapping("d", "groups: x"),
        mapping("e", "groups: [x]"),
    ];
    let project = Project::with(
        lab,
        &[("lists.yaml", &format!("{ALLOWLIST}{sources}---\n{near_miss}")), ("roles.yaml", &mappings.join("---\n"))],
    )?;
    project.validate(".", 3)?.says("did you mean `ownNAT`?")?;
    project.finds(
        "lists.yaml roles.yaml",
        &[
            "lists.yaml:8: spec.from[1]: 192.0.2.7/3 would admit all of 192.0.0.0/3",
            "lists.yaml:9: unknown name `ownNat`",
            "lists.yaml:10: spec.from[3]: EKS takes no private range",
            "lists.yaml:11: unknown name `exclusiv`",
            "lists.yaml:13: this is not quite an allowlist",
            "roles.yaml:6: unknown name `group`",
            "roles.yaml:9: ",
            "roles.yaml:2",
            "roles.yaml:27: `groups`",
        ],
    )
}

fn what_is_defined_twice_is_an_error_only_for_one_cluster(lab: &Lab) -> Result<()> {
    let both = format!("{}---\n{ALLOWLIST}", mapping("ops", "groups: [x]"));
    let project = Project::with(lab, &[("prod/a.yaml", &both), ("prod/b.yaml", &both), ("staging/a.yaml", &both)])?;
    project
        .finds(".", &["./prod/b.yaml:2: ./prod/a.yaml:2 maps", "./prod/b.yaml:8: ./prod/a.yaml:8 has an allowlist"])?;
    project.validate("prod/a.yaml staging", 0)?.says("unless they are for different clusters").map(drop)
}

fn a_check_that_looked_at_nothing_does_not_pass(lab: &Lab) -> Result<()> {
    let project = Project::with(lab, &[("empty.yaml", ""), ("other/app.yaml", "kind: Deployment\n")])?;
    project.validate("", 2)?.says("there is no kreach.yaml")?;
    project.validate("other absent.yaml", 2)?.says("there is no file or folder absent.yaml")?;
    project.finds("empty.yaml other", &["empty.yaml:null: this holds no", "other:null: this holds no"])
}

fn what_kubectl_would_refuse_or_merge_is_an_error(lab: &Lab) -> Result<()> {
    let with = |metadata: &str, role, groups| mapping(role, &format!("groups: [{groups}]\nmetadata: {{ {metadata} }}"));
    let mappings = [
        with("name: dev", "a", "'no', \"on\", nope"),
        with("name: dev", "b", "x"),
        with("name: Dev_Team", "c", "x"),
        with("name: n", "d", "x"),
        with("name: e", "e", "no, 007"),
        with("name: f, annotations: { kreach.dev/force: true }", "f", "x"),
    ];
    let list = format!("{}      description: off\n", ALLOWLIST.replace("edge", "edge-"));
    Project::with(lab, &[("lists.yaml", &list), ("roles.yaml", &mappings.join("---\n"))])?.finds(
        "lists.yaml roles.yaml",
        &[
            "lists.yaml:3: Kubernetes does not take the name `edge-`",
            "lists.yaml:8: kubectl does not read `off` as text",
            "roles.yaml:15: roles.yaml:7 has a mapping called `dev` too",
            "roles.yaml:23: Kubernetes does not take the name `Dev_Team`",
            "roles.yaml:31: kubectl does not read `n` as text",
            "roles.yaml:38: kubectl does not read `no` as text",
            "roles.yaml:38: kubectl does not read `007` as text",
            "roles.yaml:47: kubectl does not read `true` as text",
        ],
    )
}
