//! Files as people save them: each ordinary form gives the same result, or a message that names the cause.

use anyhow::{Context, Result, ensure};
use kreach_input::Text;
use kreach_lab::harness::Test;
use kreach_lab::outscale::Outscale;
use kreach_lab::{Lab, Laptop, Outcome, tests};
use serde_json::{Value, json};

use crate::ssh::Bastion;

pub(crate) fn tests() -> Vec<Test> {
    tests![
        kreach_yaml_and_kubeconfigs_give_one_result,
        aws_auth_gives_one_result,
        mappings_give_one_result_and_an_empty_file_removes_nobody,
        allowlists_give_one_result,
    ]
}

const KREACH_YAML: &str = "clusters:
  prod:
    kubeconfig:
      path: kubeconfig
      context: prod # Zoë's
";

const KUBECONFIG: &str = "clusters:
  - name: prod
    cluster: { server: 'https://prod.invalid' }
contexts:
  - name: prod
    context: { cluster: prod, user: zoë }
users:
  - name: zoë
    user:
      token: expected
";

const AWS_AUTH: &str = "apiVersion: v1
kind: ConfigMap
metadata:
  name: aws-auth
  namespace: kube-system
data:
  mapRoles: |
    - rolearn: arn:aws:iam::111122223333:role/ops
      username: zoë:{{SessionName}}
      groups:
        - expected
";

const MAPPING: &str = "apiVersion: iamauthenticator.k8s.aws/v1alpha1
kind: IAMIdentityMapping
metadata:
  name: ops
spec:
  arn: arn:aws:iam::111122223333:role/ops
  username: zoë:{{SessionName}}
  groups:
    - expected
";

const ALLOWLIST: &str = "apiVersion: kreach.dev/v1alpha1
kind: APIAllowlist
metadata:
  name: edge
spec:
  target:
    outscale: { securityGroup: sg-1 }
  port: 8443
  from:
    - cidr: 81.2.69.0/24
      description: Zoë is expected
";

fn kreach_yaml_and_kubeconfigs_give_one_result(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    laptop.write("kubeconfig", KUBECONFIG)?;
    for (name, sample, when_empty) in
        [("kreach.yaml", KREACH_YAML, "lists no cluster"), ("kubeconfig", KUBECONFIG, "has no context")]
    {
        try_every_form(sample, when_empty, |saved| {
            laptop.write(name, saved).and_then(|_| laptop.program("kreach token").run())
        })?;
        laptop.write(name, sample)?;
    }
    Ok(())
}

fn aws_auth_gives_one_result(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    try_every_form(AWS_AUTH, "holds no ConfigMap", |saved| {
        laptop.program("kreach identity import -f -").input(saved).run()
    })
}

fn mappings_give_one_result_and_an_empty_file_removes_nobody(lab: &Lab) -> Result<()> {
    let Bastion { laptop, sshd: _sshd, .. } = Bastion::new(lab)?;
    laptop.write("mappings/other.yaml", MAPPING.replace("ops", "other").replace("expected", "others"))?;
    try_every_form(MAPPING, "team.yaml holds no IAMIdentityMapping", |saved| {
        laptop.write("mappings/team.yaml", saved)?;
        laptop.program("kreach identity plan -f mappings").run()
    })
}

fn allowlists_give_one_result(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let outscale = Outscale::start(lab)?;
    outscale.resources().put_net("vpc-1", "10.0.0.0/16");
    outscale.resources().put_group("sg-1", "vpc-1");
    outscale.env().into_iter().for_each(|(name, value)| laptop.set_env(name, value));
    try_every_form(ALLOWLIST, "holds no object", |saved| {
        laptop.program("kreach allowlist plan --caller 81.2.69.1 -f -").input(saved).run()
    })
}

/// `read` gives kreach the file, and kreach prints the word `expected` from it.
fn try_every_form(sample: &str, when_empty: &str, read: impl Fn(&[u8]) -> Result<Outcome>) -> Result<()> {
    let result = read(sample.as_bytes())?.exited(0)?.stdout;
    ensure!(result.contains("expected"), "{result}");
    for (form, saved) in ordinary_forms(sample)? {
        let outcome = read(&saved)?.exited(0).context(form)?;
        ensure!(outcome.stdout == result, "{form}: expected {result} from {outcome}");
    }
    for (saved, cause) in [
        (sample.replacen("\n  ", "\n\t", 1).into_bytes(), "indented with a tab"),
        (sample.replace("  ", "\u{a0} ").into_bytes(), "no-break space"),
        (sample.chars().map(|latin1| latin1 as u8).collect(), "not UTF-8"),
        (Vec::new(), when_empty),
        (b"---\n# generated\n".to_vec(), when_empty),
    ] {
        read(&saved)?.failed()?.says(cause)?;
    }
    Ok(())
}

fn ordinary_forms(sample: &str) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let value: Value = Text::from_bytes("sample", sample.as_bytes())?.yaml()?.context("an empty sample")?;
    let windows = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
    let mut forms = vec![
        ("CRLF and a BOM", windows.clone()),
        ("CR", sample.replace('\n', "\r")),
        ("spaces at line ends, and no last line end", sample.trim_end().replace('\n', "  \n")),
        ("empty documents", format!("---\n# none\n---\n{sample}---\n")),
        ("JSON, indented with tabs", format!("{value:#}").replace("\n  ", "\n\t")),
    ];
    if value.get("kind").is_some() {
        let other = "apiVersion: v1\nkind: Namespace\nmetadata: { name: team }\n";
        forms.push(("a List", json!({ "apiVersion": "v1", "kind": "List", "items": [value] }).to_string()));
        forms.push(("joined to another file", format!("{other}---\n{windows}")));
    }
    let forms = forms.into_iter().map(|(form, text)| (form, text.into_bytes()));
    Ok(forms.chain([("UTF-16LE", utf16(u16::to_le_bytes)), ("UTF-16BE", utf16(u16::to_be_bytes))]).collect())
}
