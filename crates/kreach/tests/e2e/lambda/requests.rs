//! Ordinary requests: what arrives, what is tried again, and what never is.

use anyhow::{Result, ensure};
use kreach_lab::aws::lambda::{Fault, State};
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA};
use kreach_lab::{Lab, over, tests, wait_for};
use serde_json::{Value, json};

use super::{BOTH_WAYS, Setting, config_map};

const RELAY_MEMORY_BYTES: u64 = 32 << 20;

pub(super) fn tests() -> Vec<Test> {
    let once = tests![
        a_sleeping_function_is_woken_before_the_child_starts,
        a_slow_request_survives_holding_the_last_slot,
        requests_run_in_parallel_up_to_the_cap,
        streaming_is_given_up_only_if_it_fails_twice_where_invoke_works
    ];
    let twice = BOTH_WAYS.into_iter().flat_map(|kind| {
        over!(kind;
            the_cluster_sees_the_real_user_and_headers_pass_through,
            large_requests_and_replies_arrive_whole_or_are_refused,
            a_write_is_never_sent_twice_and_a_read_is_retried,
        )
    });
    once.into_iter().chain(twice).collect()
}

fn the_cluster_sees_the_real_user_and_headers_pass_through(lab: &Lab, kind: Kind) -> Result<()> {
    let setting = Setting::new(lab, kind)?;
    let whoami = setting.laptop.program("kreach -vv run --eks prod --via lambda://relay -- kubectl auth whoami");
    whoami
        .current_dir(setting.laptop.home())
        .run()?
        .exited(0)?
        .says(&setting.cloud.admin.arn)?
        .never_says("k8s-aws-v1")?;
    ensure!((setting.function.count(r#""stream":true"#) > 0) == (kind.name == LAMBDA.name));
    let check = setting.laptop.program("kreach check").run()?;
    check.exited(0)?.says("hop 1 (lambda relay)")?.says("prod.kreach.invalid")?;
    setting.kubectl("get secrets --as nobody").run()?.exited(1)?.says(r#"User "nobody" cannot list"#)?;

    let compressed = setting.request(lab, &["/openapi/v2", "--header", "Accept-Encoding: gzip"]).run()?.exited(0)?;
    let compressed = compressed.says("content-encoding: gzip")?;
    let tag = compressed.stderr.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap_or_default();
    let unchanged =
        setting.request(lab, &["/openapi/v2", "--header", &format!("If-None-Match: {}", tag.to_uppercase())]);
    unchanged.run()?.exited(0)?.says("status 304")?.never_says("transfer-encoding")?;
    setting.request(lab, &["/version", "--method", "HEAD"]).run()?.exited(0)?.never_says("transfer-encoding")?;
    ensure!(setting.function.log().is_empty(), "the relay logged: {}", setting.function.log());
    Ok(())
}

fn large_requests_and_replies_arrive_whole_or_are_refused(lab: &Lab, kind: Kind) -> Result<()> {
    let setting = Setting::new(lab, kind)?;
    let post = |bytes: usize| {
        // etcd stores no object of this size, so the bulk is white space, with the object's end after it.
        let object = config_map("large", "whole").to_string();
        setting.laptop.write("body", format!("{{{}{}", " ".repeat(bytes - object.len()), &object[1..]))?;
        setting.request(lab, &[&setting.config_maps(), "--method", "POST", "--body", "body"]).run()
    };
    post(3 << 20)?.exited(0)?.says("status 201")?.says(r#""key":"whole""#)?;
    post(5 << 20)?.exited(0)?.says("status 413")?.says("at most 4 MiB")?;
    setting.admin("delete configmap large").ok()?;

    let mut random = fastrand::Rng::with_seed(1);
    let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(1_000_000).collect();
    setting.create((0..50).map(|index| format!("c{index}")), || text.clone())?;
    let is_whole = |list: &str| {
        let list: Value = serde_json::from_str(list).unwrap_or_default();
        list["items"]
            .as_array()
            .is_some_and(|items| items.iter().filter(|item| item["data"]["key"] == text).count() == 50)
    };
    let list = || setting.kubectl("get --raw").arg(setting.config_maps());
    if kind.name == LAMBDA.name {
        ensure!(is_whole(&list().ok()?), "the list is not whole");
        // Past what kreach reads ahead, so the client already has a 200.
        setting.function.fail_next("configmaps", Fault::Truncate(8_000_000));
        list().run()?.exited(1)?.says("unexpected EOF")?.says("cut short")?;
    } else {
        list().run()?.exited(1)?.says("Error from server")?.says("over 6 MB")?;
        ensure!(is_whole(&setting.kubectl("get configmaps --chunk-size 5 -o json").ok()?), "the pages are not whole");
        // The opening events of a watch are paged by kreach.
        let watch = setting.request(lab, &[&format!("{}?watch=1&timeoutSeconds=1", setting.config_maps())]).ok()?;
        ensure!(watch.lines().filter(|event| event.contains(&text)).count() == 50);
    }
    setting.admin("delete --raw").arg(setting.config_maps()).ok()?;
    let peak = setting.function.usage().peak_memory_bytes;
    ensure!((1..RELAY_MEMORY_BYTES).contains(&peak), "the relay grew to {peak} bytes");
    Ok(())
}

fn a_write_is_never_sent_twice_and_a_read_is_retried(lab: &Lab, kind: Kind) -> Result<()> {
    let setting = Setting::new(lab, kind)?;
    // Each POST that runs makes another object.
    let object = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "generateName": "once-" } });
    let create = || setting.kubectl("create --validate=false -f -").input(object.to_string()).run();
    let created = || anyhow::Ok(setting.admin("get configmaps -o name").ok()?.lines().count());
    let after_running = [Fault::LoseReply, Fault::Truncate(40), Fault::Crash(40)];

    let before_running =
        [(429, "TooManyRequestsException"), (409, "ResourceConflictException"), (502, "ENINotReadyException")];
    for (status, code) in before_running {
        setting.function.fail_next("/configmaps", Fault::Refuse(status, code));
    }
    create()?.exited(0)?;
    ensure!((created()?, setting.function.faults_waiting()) == (1, 0));

    for (earlier, fault) in (1..).zip(after_running) {
        setting.function.fail_next("/configmaps", fault);
        create()?.exited(1)?.says("may or may not have been made")?;
        wait_for("the one write", || Ok((created()? > earlier).then_some(())))?;
        ensure!(created()? == earlier + 1, "{fault:?} repeated a write");
    }
    // Here it did not run, but nobody can know that.
    setting.function.fail_next("/configmaps", Fault::Refuse(500, "ServiceException"));
    create()?.exited(1)?;
    ensure!(created()? == 4);

    after_running.into_iter().for_each(|fault| setting.function.fail_next("/configmaps", fault));
    ensure!(setting.kubectl("get configmaps -o name").ok()?.lines().count() == 4);
    ensure!(setting.function.faults_waiting() == 0);
    Ok(())
}

fn a_sleeping_function_is_woken_before_the_child_starts(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    setting.function.configure(|settings| settings.state = State::Inactive);
    let mut run = setting.laptop.program("kreach run -- sh -c").arg("echo started; kubectl get namespaces").start()?;
    run.wait_for_output("to wake")?;
    run.wait_until("more attempts than a failure gets", |_| (setting.function.usage().refused > 4).then_some(()))?;
    run.outcome()?.never_says("started")?;
    setting.function.configure(|settings| settings.state = State::Active);
    run.wait()?.exited(0)?.says("kube-system")?;
    Ok(())
}

fn streaming_is_given_up_only_if_it_fails_twice_where_invoke_works(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    for (failures, gives_up) in [(1, false), (2, true)] {
        (0..failures).for_each(|_| setting.function.fail_next(r#""stream":true"#, Fault::LoseReply));
        let check = setting.laptop.program("kreach -v check").run()?.exited(0)?;
        ensure!(check.contains("using plain Invoke") == gives_up, "{check}");
    }
    Ok(())
}

/// Its second try, and the checks of the route, are all throttled.
fn a_slow_request_survives_holding_the_last_slot(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, super::BOTH_WAYS[1])?;
    setting.configure(&json!({ "route-timeout": "8s" }))?;
    setting.function.configure(|settings| settings.concurrency = 1);
    setting.run("kubectl get --raw /debug/pprof/allocs?seconds=12").ok()?;
    ensure!(setting.function.usage().refused > 0, "nothing was throttled");
    Ok(())
}

fn requests_run_in_parallel_up_to_the_cap(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    setting.configure_hop(&json!({ "function": "relay", "concurrency": 3 }))?;
    // The API server takes as long over this as it is told to.
    let slow = "kubectl get --raw '/debug/pprof/allocs?seconds=1' >/dev/null && echo done";
    let many =
        || setting.laptop.program("kreach run -- sh -c").arg(format!("for _ in $(seq 9); do {slow} & done; wait"));
    ensure!(many().ok()?.lines().count() == 9);
    // On a slow machine a check of the route, or a second try at a slow read, may run beside them.
    let most = setting.function.usage().most_at_once;
    ensure!((3..=7).contains(&most), "{most} ran at once");

    setting.function.configure(|settings| settings.concurrency = 2);
    ensure!(many().ok()?.lines().count() == 9);
    ensure!(setting.function.usage().refused > 0, "nothing was throttled");
    Ok(())
}
