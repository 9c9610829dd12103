//! `logs -f`, which must look like one stream however many invocations carry it.

use anyhow::{Result, ensure};
use kreach_lab::aws::lambda::Fault;
use kreach_lab::harness::Test;
use kreach_lab::routes::Kind;
use kreach_lab::{Kubelet, Lab, over, wait_for};

use super::{BOTH_WAYS, SHORT_TIMEOUT, Setting};

pub(super) fn tests() -> Vec<Test> {
    BOTH_WAYS.into_iter().flat_map(|kind| over!(kind; no_line_is_lost_or_repeated_across_slices)).collect()
}

fn no_line_is_lost_or_repeated_across_slices(lab: &Lab, kind: Kind) -> Result<()> {
    let setting = Setting::new(lab, kind)?;
    let kubelet = Kubelet::start(lab, &setting.cluster, &setting.namespace)?;
    ["old", "older than the tail", "tail"].into_iter().for_each(|line| kubelet.log(line));
    ensure!(setting.kubectl("logs -f app --limit-bytes 6").ok()? == "old\nol");

    // One at a time, so that each is known to be following before anything is logged.
    let mut followers = Vec::new();
    let log = format!("/api/v1/namespaces/{}/pods/app/log?follow=true", setting.namespace);
    for (mark, options) in [("mark=a", "&tailLines=1"), ("mark=b", "&tailLines=0"), ("mark=c", "&timestamps=true")] {
        followers.push(setting.kubectl("get --raw").arg(format!("{log}&{mark}{options}")).start()?);
        if options == "&tailLines=0" {
            wait_for("a slice after the look at the tail", || Ok((setting.function.count(mark) > 1).then_some(())))?;
        } else if let Some(follower) = followers.last_mut() {
            follower.wait_for_output("tail\n")?;
        }
    }

    setting.function.cut_short_at(SHORT_TIMEOUT);
    setting.function.fail_next("mark=a", Fault::Truncate(2000));
    let mut expected = String::new();
    for batch in 0..5 {
        let slices = || ["mark=a", "mark=b", "mark=c"].map(|mark| setting.function.count(mark));
        let before = slices();
        for line in (0..200).map(|index| if index % 2 == 0 { format!("{batch} {index}") } else { "again".to_owned() }) {
            kubelet.log(&line);
            expected += &format!("{line}\n");
        }
        wait_for("new slices", || Ok(slices().iter().zip(before).all(|(now, before)| *now > before).then_some(())))?;
    }
    kubelet.end_log();

    let outputs: Vec<_> = followers.iter_mut().map(|it| Ok(it.wait()?.exited(0)?.stdout)).collect::<Result<_>>()?;
    ensure!(outputs[0] == format!("tail\n{expected}"), "{}", outputs[0]);
    ensure!(outputs[1] == expected, "{}", outputs[1]);
    let stamped = outputs[2].lines().filter_map(|line| line.split_once("Z ")).map(|(_, text)| text);
    ensure!(stamped.skip(3).eq(expected.lines()), "{}", outputs[2]);
    Ok(())
}
