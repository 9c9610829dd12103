//! `kubectl exec` and `cp`, each in one invocation.

use anyhow::{Result, ensure};
use kreach_lab::aws::lambda::Fault;
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA};
use kreach_lab::through::RunningProxy;
use kreach_lab::{Kubelet, Lab, Terminal, over, tests};

use super::{BOTH_WAYS, Setting};

pub(super) fn tests() -> Vec<Test> {
    let once = tests![a_cut_is_an_error_and_no_command_runs_twice, what_cannot_be_carried_is_refused_before_it_runs];
    let twice = BOTH_WAYS.into_iter().flat_map(|kind| over!(kind; input_output_status_and_files_cross));
    once.into_iter().chain(twice).collect()
}

fn input_output_status_and_files_cross(lab: &Lab, kind: Kind) -> Result<()> {
    let setting = Setting::new(lab, kind)?;
    let _kubelet = Kubelet::start(lab, &setting.cluster, &setting.namespace)?;
    let outcome =
        setting.kubectl("exec -i app -- sh -c").arg("tr a-z A-Z; echo oops >&2; exit 7").input("hello").run()?;
    ensure!(outcome.stdout == "HELLO", "{outcome}");
    outcome.exited(7)?.says("oops")?;
    ensure!(setting.kubectl("exec -i app -- wc -c").input(vec![0; 4 << 20]).ok()?.trim() == "4194304");

    let content: Vec<u8> = (0..3_000_000).map(|_| fastrand::u8(..)).collect();
    setting.laptop.write("sent", &content)?;
    setting.kubectl("cp sent app:there").ok()?;
    setting.kubectl("cp app:there back").ok()?;
    ensure!(fs_err::read(setting.laptop.project().join("back"))? == content);
    Ok(())
}

fn a_cut_is_an_error_and_no_command_runs_twice(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    let kubelet = Kubelet::start(lab, &setting.cluster, &setting.namespace)?;
    let runs = || fs_err::read_to_string(kubelet.folder().join("runs")).unwrap_or_default().lines().count();
    // With no `kreach run` around it, kubectl's own status is all there is.
    let proxy = RunningProxy::start(&setting.laptop, setting.laptop.program("kreach proxy"))?;
    let exec = |script: &str| {
        proxy.kubectl(&format!("-n {} exec app -- sh -c", setting.namespace)).arg(format!("echo >> runs; {script}"))
    };
    setting.function.fail_next("/exec?", Fault::Refuse(429, "TooManyRequestsException"));
    exec("true").ok()?;
    for (before, fault) in (1..).zip([Fault::LoseReply, Fault::Truncate(20_000), Fault::Crash(20_000)]) {
        setting.function.fail_next("/exec?", fault);
        exec("seq 100000").run()?.exited(1)?.says("may have run, and was not run again")?;
        ensure!(runs() == before + 1, "{fault:?} left {} runs", runs());
    }

    let mut streaming = exec("echo started; sleep 200").start()?;
    streaming.wait_for_output("started")?;
    setting.function.kill_running();
    streaming.wait()?.exited(1)?.says("may have run").map(drop)
}

fn what_cannot_be_carried_is_refused_before_it_runs(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    let _kubelet = Kubelet::start(lab, &setting.cluster, &setting.namespace)?;
    setting.kubectl("exec -i app -- cat").input(vec![0; 5 << 20]).run()?.exited(1)?.says("at most 4 MiB of input")?;
    let spdy = setting.kubectl("exec app -- true").env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "false");
    spdy.run()?.exited(1)?.says("kubectl 1.30 or later")?;
    Terminal::start(setting.kubectl("exec -it app -- sh"))?.expect("with a terminal needs a two-way")?.exits(1)?;
    ensure!(setting.function.count("/exec?") == 0);

    let namespace = &setting.namespace;
    setting.admin("create role reader --verb get --resource pods").ok()?;
    setting.admin("create rolebinding reader --role reader --user reader").ok()?;
    setting.run(&format!("kubectl -n {namespace} --as reader exec app -- true")).run()?.exited(1)?.says("403").map(drop)
}
