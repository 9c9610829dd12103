//! What the last release offered and stored must keep working.
//!
//! The files in `samples` were written by that release, apart from the inputs that it was given. The suites of
//! identity, allowlists and on-demand contexts open their own.

mod paths;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::SHA256;
use bytes::BytesMut;
use kreach_input::Text;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};
use kreach_reach::config::Config;
use kreach_relay::wire::{Decoder, Ending, Frame, PREAMBLE, ProblemKind, Request};
use serde_json::{Value, json};

pub(crate) fn tests() -> Vec<Test> {
    tests![no_key_of_a_kreach_yaml_is_lost, the_relays_requests_and_replies_are_read_and_written_alike]
}

/// The release's digest of JSON, written out again so that a change to kreach's own shows.
pub(crate) fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    hex::encode(&aws_lc_rs::digest::digest(&SHA256, value.to_string().as_bytes()).as_ref()[..16])
}

/// A sample object, without the fields that only its first API server could have set.
pub(crate) fn to_create(sample: &str) -> Result<Value> {
    let mut object: Value = serde_json::from_str(sample)?;
    let metadata = object["metadata"].as_object_mut().context("the sample has no metadata")?;
    metadata.retain(|key, _| !["uid", "resourceVersion"].contains(&key.as_str()));
    Ok(object)
}

fn no_key_of_a_kreach_yaml_is_lost(_: &Lab) -> Result<()> {
    for sample in [include_str!("samples/init.kreach.yaml"), include_str!("samples/every-key.kreach.yaml")] {
        let config = Config::parse(&Text::from_bytes("kreach.yaml", sample.as_bytes())?, Path::new("/"))?;
        let written: Value = serde_saphyr::from_str(sample)?;
        for (name, keys) in written["clusters"].as_object().context("the sample has no clusters")? {
            let spec = config.entry(Some(name))?.spec;
            ensure!(spec.digest() == digest(keys.clone()), "{keys} is read as {}", json!(spec));
        }
    }
    Ok(())
}

fn the_relays_requests_and_replies_are_read_and_written_alike(_: &Lab) -> Result<()> {
    let payload = include_bytes!("samples/relay-request.json");
    let request = Request::decode(payload).ok().context("the request is refused")?;
    ensure!(request.body == "{}" && request.slice.is_some_and(|slice| slice.millis == 45_000));
    ensure!(request.encode()? == payload[..]);

    let mut endings = Vec::new();
    for line in include_str!("samples/relay-replies.hex").lines() {
        let reply = hex::decode(line)?;
        let mut decoder = Decoder::default();
        decoder.push(&reply);
        let mut written = BytesMut::from(&PREAMBLE[..]);
        while let Some(frame) = decoder.next_frame()? {
            frame.encode_into(&mut written);
            match frame {
                Frame::Head(head) => ensure!(head.status == 200 && head.headers == request.headers),
                Frame::Data(data) => ensure!(data == "{}"),
                Frame::Padding(_) => {}
                Frame::End(ending) => endings.push(Ok(ending)),
                Frame::Failed(problem) => endings.push(Err(problem.kind)),
            }
        }
        ensure!(written == reply);
    }
    ensure!(endings == [Ok(Ending::Complete), Ok(Ending::Cut), Ok(Ending::Full), Err(ProblemKind::Interrupted)]);
    Ok(())
}
