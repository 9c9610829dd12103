//! Watches, which must look the same as the API server's own however many invocations carry them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kreach_lab::aws::lambda::Fault;
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA};
use kreach_lab::{Authenticator, Lab, Process, User, over, tests, wait_for};
use serde_json::{Value, json};

use super::{BOTH_WAYS, SHORT_TIMEOUT, Setting};

const JSON: &str = "Accept: application/json";
const TABLE: &str = "Accept: application/json;as=Table;v=v1;g=meta.k8s.io";
const PROTOBUF: &str = "Accept: application/vnd.kubernetes.protobuf";
const METADATA: &str = "Accept: application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;v=v1;g=meta.k8s.io";

pub(super) fn tests() -> Vec<Test> {
    let once = tests![
        opening_events_and_errors_match_the_api_servers_own,
        a_small_event_arrives_through_buffers_smaller_and_larger_than_the_padding,
        only_a_token_from_kreach_is_renewed,
        an_idle_watch_without_bookmarks_keeps_its_position_fresh,
        a_slice_that_the_relay_cut_does_not_move_the_position,
    ];
    once.into_iter()
        .chain(BOTH_WAYS.into_iter().flat_map(|kind| over!(kind; a_thousand_events_arrive_once_each_and_in_order)))
        .collect()
}

fn wait_for_lines(process: &mut Process, count: usize) -> Result<Vec<String>> {
    process.wait_until(&format!("{count} events"), |outcome| {
        (outcome.stdout.matches('\n').count() >= count).then(|| outcome.stdout.lines().map(str::to_owned).collect())
    })
}

/// An event without what may differ between two equally good watches: key order, ages, and repeated column names.
fn comparable(event: &str) -> Value {
    let mut event = serde_json::from_str(event).unwrap_or_else(|_| json!(event));
    for varies in ["/object/rows/0/cells/2", "/object/columnDefinitions"] {
        event.pointer_mut(varies).map(Value::take);
    }
    event
}

/// Users report different sizes for Lambda's buffer. Past the size of one padding, the heartbeats have to fill it.
fn a_small_event_arrives_through_buffers_smaller_and_larger_than_the_padding(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    for bytes in [0, 15_000, 30_000] {
        setting.function.configure(|settings| settings.held_back_bytes = bytes);
        let name = format!("behind-{bytes}");
        let path = format!("{}?watch=1&fieldSelector=metadata.name={name}", setting.config_maps());
        let mut watch = setting.request(lab, &[&path]).start()?;
        watch.wait_for_output("status 200")?;
        let invocations = setting.function.count(&name);
        setting.create([name.clone()], String::new)?;
        ensure!(wait_for_lines(&mut watch, 1)?[0].contains(&name));
        ensure!(setting.function.count(&name) == invocations, "behind {bytes} bytes, it took another invocation");
    }
    Ok(())
}

fn a_thousand_events_arrive_once_each_and_in_order(lab: &Lab, kind: Kind) -> Result<()> {
    let setting = Setting::new(lab, kind)?;
    setting.create(["before".to_owned()], String::new)?;
    let mut watches = Vec::new();
    for (mark, accept) in [("json", JSON), ("table", TABLE), ("protobuf", PROTOBUF)] {
        let arguments =
            [&*format!("{}?watch=1&mark={mark}", setting.config_maps()), "--header", accept].map(str::to_owned);
        let arguments = arguments.each_ref().map(String::as_str);
        let relayed = setting.request(lab, &arguments);
        let direct = setting.direct_request(lab, &arguments)?;
        watches.push((format!("mark={mark}"), relayed.start()?, direct.start()?));
    }
    let mut kubectl = setting.kubectl("get configmaps --watch").start()?;
    wait_for_lines(&mut kubectl, 2)?;
    for (_, relayed, direct) in &mut watches {
        wait_for_lines(relayed, 1)?;
        wait_for_lines(direct, 1)?;
    }

    setting.function.cut_short_at(SHORT_TIMEOUT);
    for (mark, ..) in &watches {
        for fault in [Fault::Truncate(3000), Fault::Crash(5000), Fault::Refuse(429, "TooManyRequestsException")] {
            setting.function.fail_next(mark, fault);
        }
    }
    let slices = || watches.iter().map(|(mark, ..)| setting.function.count(mark)).min().unwrap_or_default();
    let at_first = slices();
    for batch in 0..25 {
        setting.create((0..40).map(|index| format!("c{}", batch * 40 + index)), String::new)?;
        wait_for("another slice", || Ok((slices() > at_first + batch).then_some(())))?;
    }
    ensure!(setting.function.faults_waiting() == 0);

    for (mark, relayed, direct) in &mut watches {
        let relayed = wait_for_lines(relayed, 1001)?;
        let direct = wait_for_lines(direct, 1001)?;
        let difference = relayed.iter().zip(&direct).find(|(ours, theirs)| comparable(ours) != comparable(theirs));
        ensure!(difference.is_none() && relayed.len() == direct.len(), "{mark}: {difference:?}");
    }
    let rows = wait_for_lines(&mut kubectl, 1002)?;
    let names = rows.iter().skip(2).filter_map(|row| row.split(' ').next());
    ensure!(names.eq((0..1000).map(|index| format!("c{index}"))), "{rows:?}");
    Ok(())
}

fn opening_events_and_errors_match_the_api_servers_own(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    // Neither name nor age gives the order of their versions.
    setting.create(["b", "a", "c"].map(str::to_owned), || "text".to_owned())?;
    setting.admin("label configmap b changed=yes").ok()?;
    let watch = format!("{}?watch=1&timeoutSeconds=1", setting.config_maps());
    let old_form = format!("/api/v1/watch/namespaces/{}/configmaps/a?timeoutSeconds=1", setting.namespace);
    for (path, accept, events) in [
        (&format!("{watch}&resourceVersion=0"), TABLE, 3),
        (&format!("{watch}&labelSelector=changed"), METADATA, 1),
        (&old_form, "Accept: application/cbor, application/json", 1),
    ] {
        let relayed = setting.request(lab, &[path, "--header", accept]).ok()?;
        // A busy API server can let a short timeout pass before it has sent anything.
        let unhurried = path.replace("timeoutSeconds=1", "");
        let direct =
            wait_for_lines(&mut setting.direct_request(lab, &[&unhurried, "--header", accept])?.start()?, events)?;
        ensure!(relayed.lines().count() == events, "{path}: {relayed}");
        for event in relayed.lines().map(comparable) {
            ensure!(direct.iter().any(|other| comparable(other) == event), "{path}: {event} is not in {direct:?}");
        }
        ensure!(relayed.contains(r#""columnDefinitions":[{"#) == (accept == TABLE));
    }

    // The lab's etcd is too old for the API server to offer this form itself.
    let options = "sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
    let events: Vec<_> = setting.request(lab, &[&format!("{watch}&{options}")]).ok()?.lines().map(comparable).collect();
    ensure!(events.iter().map(|event| &event["type"]).eq(["ADDED", "ADDED", "ADDED", "BOOKMARK"].iter()), "{events:?}");
    ensure!(events[3]["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"] == "true");

    // The API server has no history of a resource from before it was defined.
    let group = format!("{}.example.com", setting.namespace);
    let version =
        json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } });
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("things.{group}") },
        "spec": { "group": group, "scope": "Cluster", "names": { "plural": "things", "kind": "Thing" }, "versions": [version] },
    });
    setting.admin("create --validate=false -f -").input(definition.to_string()).ok()?;
    wait_for("the resource", || Ok(setting.admin("get --raw").arg(format!("/apis/{group}/v1/things")).ok().ok()))?;
    let expired = format!("/apis/{group}/v1/things?watch=1&resourceVersion=1&timeoutSeconds=20");
    for (accept, error) in [(JSON, r#""code":410"#.to_owned()), (METADATA, hex::encode("too old resource version"))] {
        let events = setting.request(lab, &[&expired, "--header", accept]).ok()?;
        ensure!(events.lines().count() == 1 && events.contains(&error), "{events}");
    }
    let forbidden = setting.request(lab, &[&watch, "--header", "Impersonate-User: nobody"]).run()?;
    forbidden.says("status 403")?;
    Ok(())
}

fn only_a_token_from_kreach_is_renewed(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    let old = lab.unique("old");
    let new = lab.unique("new");
    let foreign = lab.unique("foreign");
    let expired = Arc::new(AtomicBool::new(false));
    let authenticator: Arc<Authenticator> = {
        let expired = expired.clone();
        let short_lived = [old.clone(), foreign.clone()];
        let new = new.clone();
        Arc::new(move |token: &str| {
            let valid =
                token == new || (short_lived.iter().any(|known| known == token) && !expired.load(Ordering::SeqCst));
            valid.then(|| User { name: "someone".into(), groups: vec!["system:masters".into()], arn: None })
        })
    };
    setting.cluster.authenticate_with(&authenticator);
    let issue = |token: &str| {
        setting.laptop.write("next-token", token)?;
        setting.laptop.program("mv next-token token").ok()
    };
    issue(&old)?;
    // kreach keeps a credential for half of so short a life.
    let half_life = Duration::from_secs(3);
    let status = json!({ "token": "%s", "expirationTimestamp": "%s" });
    let credential =
        json!({ "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status });
    setting.laptop.script("issue-token", &format!("printf '{credential}' $(cat token) $(date -u -d +6sec +%FT%TZ)"))?;
    let plugin = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "issue-token" });
    setting.log_in_as(&json!({ "exec": plugin }))?;
    setting.create(["first".to_owned()], String::new)?;

    let mut own = setting.kubectl("get configmaps --watch").start()?;
    let mut other = setting.kubectl("get configmaps --watch --token").arg(&foreign).start()?;
    own.wait_for_output("first")?;
    other.wait_for_output("first")?;
    wait_for("both watches", || Ok((setting.function.count("watch=true") >= 2).then_some(())))?;
    issue(&new)?;
    std::thread::sleep(half_life);
    expired.store(true, Ordering::SeqCst);
    setting.function.cut_short_at(SHORT_TIMEOUT);

    other.wait()?.says("401 Unauthorized")?;
    setting.create(["second".to_owned()], String::new)?;
    own.wait_for_output("second")?;
    ensure!(setting.function.count(&new) > 0);
    Ok(())
}

/// A watch of a resource that sends no bookmarks, and the position that it starts from, which the cluster has passed.
fn idle_watch(lab: &Lab, setting: &Setting) -> Result<(kreach_lab::Process, String)> {
    let events = format!("/api/v1/namespaces/{}/events", setting.namespace);
    let list: Value = serde_json::from_str(&setting.admin("get --raw").arg(&events).ok()?)?;
    let position = format!("resourceVersion={}", list["metadata"]["resourceVersion"].as_str().context("no version")?);
    setting.create(["moves-the-cluster-on".to_owned()], String::new)?;
    Ok((setting.request(lab, &[&format!("{events}?watch=1&{position}")]).start()?, position))
}

fn an_idle_watch_without_bookmarks_keeps_its_position_fresh(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    let (mut watch, position) = idle_watch(lab, &setting)?;
    let moved_on = |_: &_| (setting.function.count("watch=true") > setting.function.count(&position)).then_some(());
    watch.wait_until("a slice from a newer position", moved_on)?;
    ensure!(watch.outcome()?.stdout.is_empty());
    // No slice may be asked to outlast the minute within which an abandoned watch must stop costing.
    let slices = setting.function.count("watch=true");
    let lasting = |seconds| setting.function.count(&format!("timeoutSeconds={seconds}&"));
    ensure!(slices >= 3 && (1..=45).map(lasting).sum::<usize>() >= slices);
    Ok(())
}

/// Its silence may have been a stall, with events waiting behind it.
fn a_slice_that_the_relay_cut_does_not_move_the_position(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    setting.function.configure(|settings| settings.timeout = Duration::from_secs(12));
    let (mut watch, position) = idle_watch(lab, &setting)?;
    watch.wait_until("a third slice", |_| (setting.function.count("watch=true") >= 3).then_some(()))?;
    ensure!(setting.function.count(&position) >= 3);
    Ok(())
}
