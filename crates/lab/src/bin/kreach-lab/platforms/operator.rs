//! The operator's chart and image, against a real API server. No kubelet runs the Deployment.

use anyhow::{Context, Result, ensure};
use kreach_lab::operator::{Operator, Replica, role_arn, role_mapping};
use kreach_lab::{Cluster, Lab, Program, wait_for};
use serde_json::{Value, json};

use super::files::Files;
use crate::dist::platform::VERSION;

pub(super) fn helm_installs_the_chart(files: &Files, lab: &Lab) -> Result<()> {
    let cluster = lab.cluster()?;
    let kubeconfig = lab.new_folder("helm")?.join("kubeconfig");
    fs_err::write(&kubeconfig, cluster.direct_kubeconfig(&json!({ "token": cluster.admin_token })))?;
    let helm = |line: &str| anyhow::Ok(lab.program("helm")?.args(line.split(' ')).env("KUBECONFIG", &kubeconfig));
    let chart = files.folder.join(format!("kreach-operator-{VERSION}.tgz"));
    let install = |values: &str| {
        helm(&format!("upgrade kreach --install --namespace platform --create-namespace --set {values}"))?
            .arg(&chart)
            .run()
    };
    install("replicas=1")?.failed()?.says("set image.repository")?;
    install("image.repository=a:1")?.failed()?.says("image.tag")?;
    install("image.repository=a,replica=1")?.failed()?.says("replica")?;
    install("image.repository=registry.example.com/kreach")?.exited(0)?;
    install("image.repository=b,clusterAPI=true,args={--owner=team},resources.limits.memory=1Gi")?.exited(0)?;

    let container = "-n platform get deployment kreach-operator -o jsonpath={..containers[0]}";
    let container: Value = serde_json::from_str(&cluster.kubectl(container).ok()?)?;
    ensure!(
        container["image"] == format!("b:{VERSION}") && container["args"] == json!(["--owner=team"]),
        "{container}"
    );
    ensure!(container["resources"]["limits"]["memory"] == "1Gi" && container["resources"]["requests"]["cpu"] == "10m");
    let operator = Operator::as_account(lab, &cluster, "platform", "kreach-operator")?;
    maps_a_role(&cluster, operator.program(lab)?)?;

    helm("uninstall kreach --namespace platform")?.ok()?;
    cluster.kubectl("get iamidentitymapping deployer").ok().context("uninstalling removed the mappings").map(drop)
}

pub(super) fn image_runs_the_operator(files: &Files, lab: &Lab) -> Result<()> {
    let folder = lab.new_folder("image")?;
    let tool = |line: &str| anyhow::Ok(lab.program("/usr/bin/env")?.args(line.split(' ')).current_dir(&folder));
    let source = format!("oci-archive:{}", files.folder.join(format!("kreach-{VERSION}-image.oci.tar")).display());
    for (architecture, machine) in [("arm64", 0xb7), ("amd64", 0x3e)] {
        let copy = tool(&format!("skopeo --insecure-policy --override-arch {architecture} copy"))?;
        copy.args([&source, &format!("oci:layout:{architecture}")]).ok().context("this needs skopeo")?;
        tool(&format!("umoci unpack --rootless --image layout:{architecture} {architecture}"))?
            .ok()
            .context("this needs umoci")?;
        let program = fs_err::read(folder.join(architecture).join("rootfs/usr/local/bin/kreach"))?;
        ensure!(program.get(18) == Some(&machine), "the {architecture} image holds another program");
    }

    let cluster = lab.cluster()?;
    let operator = Operator::install(lab, &cluster, &[])?;
    fs_err::copy(operator.kubeconfig(), folder.join("amd64/rootfs/kubeconfig"))?;
    let config: Value = serde_json::from_slice(&fs_err::read(folder.join("amd64/config.json"))?)?;
    let words = |key: &str| serde_json::from_value::<Vec<String>>(config["process"][key].clone());
    let contained = tool("-i KUBECONFIG=/kubeconfig")?
        .args(words("env")?)
        .args(["/usr/bin/unshare", "--map-user=65532", "--map-group=65532", "--root=amd64/rootfs"])
        .args(words("args")?);
    maps_a_role(&cluster, contained)
}

fn maps_a_role(cluster: &Cluster, operator: Program) -> Result<()> {
    let _replica = Replica::start(operator)?;
    cluster.kubectl("apply -f -").input(role_mapping("deployer", "deployer", &["deployers"]).to_string()).ok()?;
    wait_for("the role to be mapped", || {
        let aws_auth = cluster.kubectl("-n kube-system get configmap aws-auth -o yaml").run()?;
        Ok(aws_auth.contains(&role_arn("deployer")).then_some(()))
    })
}
