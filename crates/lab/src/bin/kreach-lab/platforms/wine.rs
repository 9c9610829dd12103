//! The Windows build under Wine, through a real sshd. Wine cannot start a Linux child, so kubectl and Terraform run
//! beside it, and start it as their plugin.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kreach_lab::operator::{role_arn, role_mapping};
use kreach_lab::routes::SSH;
use kreach_lab::{Lab, Program, Scene};
use serde_json::{Value, json};

use super::files::Files;
use crate::dist::cross::Cross;
use crate::dist::platform::{VERSION, WINDOWS};
use crate::run;

pub(super) fn windows_build_works(files: &Files, lab: &Lab) -> Result<()> {
    let windows = Windows::set_up(files, lab)?;
    windows.kreach("check").run()?.exited(0)?;
    windows.proxy_carries_kubectl("end-to-end")?;
    windows.proxy_carries_kubectl("local")?;
    windows.run_gives_the_commands_status()?;
    windows.shell_gets_the_variables()?;
    windows.identity_is_applied()?;
    windows.provider_opens_a_tunnel()?;
    windows.context_connects_on_demand()?;
    windows.lost_route_stops_a_batch_file()
}

struct Windows {
    scene: Scene,
    /// A Linux script that starts kreach.exe.
    launcher: PathBuf,
}

impl Windows {
    /// The user logs in through a batch file, from the second file of KUBECONFIG.
    fn set_up(files: &Files, lab: &Lab) -> Result<Self> {
        let scene = Scene::new(lab, SSH)?;
        let laptop = &scene.laptop;
        let program = laptop.bin().join("kreach.exe");
        fs_err::copy(files.kreach(WINDOWS), &program)?;
        let shim = laptop.write("process-prng.c", include_str!("process-prng.c"))?;
        let mut compile = Cross::new(lab.tools())?.zig()?;
        compile.args(["cc", "-target", "x86_64-windows-gnu", "-shared", "-ladvapi32", "-o"]);
        run(compile.arg(laptop.bin().join("bcryptprimitives.dll")).arg(shim))?;

        let version = "client.authentication.k8s.io/v1";
        let status = json!({ "token": scene.cluster.admin_token });
        let credential = json!({ "apiVersion": version, "kind": "ExecCredential", "status": status });
        laptop.write(laptop.bin().join("log-in.cmd"), format!("@echo {credential}\r\n"))?;
        let user = json!({ "exec": { "apiVersion": version, "command": "log-in", "interactiveMode": "Never" } });
        let kubeconfig = laptop.write("windows.kubeconfig", scene.cluster.kubeconfig(&user))?;
        let launcher = laptop.script(
            "kreach-on-wine",
            &format!("KUBECONFIG='Z:\\missing;{}' exec wine {} \"$@\"", on_drive(&kubeconfig), program.display()),
        )?;
        laptop.set_env("WINEPATH", on_drive(&laptop.bin()));
        laptop.set_env("WINEDEBUG", "-all");
        laptop.unset_env("SHELL");
        // Wine's services would otherwise start under each command, and hold its output open.
        laptop.shell("mkdir ~/.wine && wineserver -p && wineboot --init").ok().context("this needs Wine")?;
        Ok(Self { scene, launcher })
    }

    fn kreach(&self, arguments: &str) -> Program {
        self.scene.laptop.program(&format!("kreach-on-wine {arguments}"))
    }

    /// A Linux kubectl, with a kubeconfig that kreach.exe wrote.
    fn kubectl(&self, kubeconfig: &str, arguments: &str) -> Result<Program> {
        let laptop = &self.scene.laptop;
        // The lab kills kubectl's process group afterwards, and Wine leaves a detached tunnel in it.
        let plugin = laptop.script("kreach-plugin", &format!("exec setsid {} \"$@\"", self.launcher.display()))?;
        let mut document: Value = serde_saphyr::from_str(&laptop.read(kubeconfig)?)?;
        for user in document["users"].as_array_mut().context("it has no users")? {
            user["user"]["exec"]["command"] = json!(plugin);
        }
        laptop.write("linux.kubeconfig", document.to_string())?;
        let options = format!("--kubeconfig linux.kubeconfig --context prod -n {}", self.scene.namespace);
        Ok(laptop.program(&format!("kubectl {options} {arguments}")))
    }

    fn proxy_carries_kubectl(&self, tls: &str) -> Result<()> {
        let mut proxy = self.kreach(&format!("proxy --tls {tls} --write-kubeconfig {tls}.kubeconfig")).start()?;
        proxy.wait_for_output("listening on")?;
        proxy.outcome()?.says("$env:KUBECONFIG = 'C:")?;
        self.kubectl(&format!("{tls}.kubeconfig"), &format!("create configmap {tls}"))?.ok()?;
        self.scene.admin(&format!("get configmap {tls}")).ok()?;
        // Wine turns this into Ctrl-C.
        proxy.signal(nix::sys::signal::Signal::SIGINT)?;
        proxy.wait()?.exited(0)?;
        ensure!(self.scene.laptop.read(format!("{tls}.kubeconfig")).is_err(), "Ctrl-C skipped the clean-up");
        Ok(())
    }

    fn run_gives_the_commands_status(&self) -> Result<()> {
        let laptop = &self.scene.laptop;
        laptop.write(laptop.bin().join("show.cmd"), "@type %KUBECONFIG%\r\n@exit %1\r\n")?;
        self.kreach("run -- show 3").run()?.exited(3)?.says("__credential")?;
        self.kreach("run -- show 256").run()?.exited(1)?;
        self.kreach("run -- missing").run()?.exited(127)?;
        laptop.shell("ls ~/.wine/drive_c/users/*/Temp").run()?.exited(0)?.never_says("kreach-run-").map(drop)
    }

    fn shell_gets_the_variables(&self) -> Result<()> {
        // Wine's cmd.exe reads only one line from a pipe.
        let shell = self.kreach("shell").env("SHELL", "cmd").input("echo [%KREACH_CLUSTER%] & exit 4\r\n");
        shell.run()?.exited(4)?.says("[prod]").map(drop)
    }

    fn identity_is_applied(&self) -> Result<()> {
        self.scene.laptop.write("mapping.yaml", role_mapping("deployer", "deployer", &["deployers"]).to_string())?;
        self.kreach("identity apply prod -f mapping.yaml --yes").ok()?;
        let aws_auth = self.scene.cluster.kubectl("-n kube-system get configmap aws-auth -o yaml");
        aws_auth.run()?.says(&role_arn("deployer")).map(drop)
    }

    fn provider_opens_a_tunnel(&self) -> Result<()> {
        let laptop = &self.scene.laptop;
        self.kreach("provider install --yes").run()?.exited(0)?.says(r"\windows_amd64\terraform-provider-kreach_v")?;
        let folder = laptop
            .home()
            .join(format!(".terraform.d/plugins/registry.terraform.io/kreach/kreach/{VERSION}/linux_amd64"));
        fs_err::create_dir_all(&folder)?;
        fs_err::copy(&self.launcher, folder.join("terraform-provider-kreach"))?;
        let required = r#"required_providers { kreach = { source = "kreach/kreach" } }"#;
        laptop
            .write("main.tf", format!("terraform {{\n{required}\n}}\nephemeral \"kreach_tunnel\" \"prod\" {{}}\n"))?;
        laptop.unset_env("TF_CLI_CONFIG_FILE");
        laptop.program("terraform init").ok()?;
        laptop.program("terraform plan").run()?.exited(0)?.says("Opening complete").map(drop)
    }

    fn context_connects_on_demand(&self) -> Result<()> {
        self.kreach("kubeconfig prod --merge --yes").ok()?;
        let tunnel_after_a_call = || {
            self.kubectl("windows.kubeconfig", "get configmap local")?.ok()?;
            let status: Value = serde_json::from_str(&self.kreach("status --json").ok()?)?;
            status[0]["tunnel"]["pid"].as_u64().with_context(|| format!("no tunnel is running: {status}"))
        };
        ensure!(tunnel_after_a_call()? == tunnel_after_a_call()?, "the second call did not use the first one's tunnel");
        self.kreach("stop").run()?.exited(0)?.says("stopped prod").map(drop)
    }

    fn lost_route_stops_a_batch_file(&self) -> Result<()> {
        let steps = "@copy %KUBECONFIG% run.kubeconfig\r\n@echo waiting\r\n@set /p line=\r\n@echo carried on\r\n";
        self.scene.laptop.write("steps.cmd", steps)?;
        let mut command = self.kreach(r"run --route-timeout 2s -- .\steps.cmd").start()?;
        command.wait_for_output("waiting")?;
        self.scene.route.take_down()?;
        let _client = self.kubectl("run.kubeconfig", "get configmaps")?.start()?;
        command.wait()?.exited(125)?.says("hop 1")?.never_says("carried on").map(drop)
    }
}

fn on_drive(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', r"\")
}
