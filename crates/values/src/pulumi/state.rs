//! Reads a checkpoint or an export, keeping only the stack's own outputs and how they are encrypted.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use kreach_net::Failure;
use ruzstd::decoding::StreamingDecoder;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::super::output::{state_text, unreadable};
use super::Error;

const ROOT_TYPE: &str = "pulumi:pulumi:Stack";
/// Pulumi refuses a state with a feature that it does not know, since values may then mean something else.
const KNOWN_FEATURES: [&str; 8] = [
    "byteString",
    "extensionParameterization",
    "hooks",
    "refreshBeforeUpdate",
    "replaceWith",
    "snippets-prototype",
    "taint",
    "views",
];

/// Each is parsed only when it is asked for.
type Outputs = BTreeMap<String, Box<RawValue>>;

/// Empty for a stack that was never deployed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Deployment {
    #[serde(rename = "resources", deserialize_with = "root_outputs")]
    pub outputs: Outputs,
    /// `type` and `state`.
    #[serde(rename = "secrets_providers")]
    pub secrets: Value,
}

#[derive(Deserialize)]
struct Stored {
    #[serde(alias = "Version")]
    version: u32,
    #[serde(default)]
    features: Vec<String>,
    #[serde(alias = "Checkpoint")]
    checkpoint: Option<Checkpoint>,
    #[serde(alias = "Deployment")]
    deployment: Option<Deployment>,
}

#[derive(Deserialize)]
struct Checkpoint {
    #[serde(alias = "Latest")]
    latest: Option<Deployment>,
}

impl Deployment {
    pub(super) fn parse(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let unpacked: Box<dyn Read> = match bytes {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(bytes)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(
                StreamingDecoder::new(bytes)
                    .map_err(|error| Failure::invalid(format!("cannot read {name}: {error}")))?,
            ),
            _ => Box::new(bytes),
        };
        let stored: Stored = serde_json::from_str(state_text(name, unpacked)?.as_str())
            .map_err(|error| unreadable(name, "a Pulumi state", &error))?;
        if !matches!(stored.version, 3 | 4) {
            return Err(Error::NeedsCli(format!("version {} of the state format", stored.version)));
        }
        if let Some(feature) = stored.features.iter().find(|feature| !KNOWN_FEATURES.contains(&feature.as_str())) {
            return Err(Error::NeedsCli(format!("the state feature {feature:?}")));
        }
        Ok(stored.checkpoint.and_then(|checkpoint| checkpoint.latest).or(stored.deployment).unwrap_or_default())
    }
}

/// Drops each other resource as it is read: a large stack would take many times its size in memory.
fn root_outputs<'de, D: Deserializer<'de>>(resources: D) -> Result<Outputs, D::Error> {
    #[derive(Deserialize)]
    struct Resource {
        r#type: String,
        parent: Option<String>,
        outputs: Option<Outputs>,
    }
    struct Root;
    impl<'de> Visitor<'de> for Root {
        type Value = Outputs;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of resources")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(Outputs::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut resources: A) -> Result<Self::Value, A::Error> {
            let mut root = None;
            while let Some(Resource { r#type, parent, outputs }) = resources.next_element()? {
                if r#type == ROOT_TYPE && parent.is_none_or(|parent| parent.is_empty()) {
                    root.get_or_insert(outputs.unwrap_or_default());
                }
            }
            Ok(root.unwrap_or_default())
        }
    }
    resources.deserialize_any(Root)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outputs(state: &Value) -> Result<Value, Error> {
        Deployment::parse("s", state.to_string().as_bytes()).map(|deployment| json!(deployment.outputs))
    }

    #[test]
    fn only_the_root_stacks_outputs_are_kept() {
        let resources = json!([
            { "type": ROOT_TYPE, "parent": "urn", "outputs": { "a": 1 } },
            { "type": "tls:index:PrivateKey", "outputs": { "a": 2 } },
            { "type": ROOT_TYPE, "outputs": { "a": 3 } },
        ]);
        for state in [
            json!({ "version": 3, "checkpoint": { "Latest": { "resources": resources } } }),
            json!({ "version": 4, "features": ["views"], "deployment": { "resources": resources } }),
        ] {
            assert_eq!(outputs(&state).unwrap(), json!({ "a": 3 }));
        }
        assert_eq!(outputs(&json!({ "version": 3, "checkpoint": { "stack": "new" } })).unwrap(), json!({}));
        assert_eq!(outputs(&json!({ "version": 3, "deployment": { "resources": null } })).unwrap(), json!({}));
    }

    #[test]
    fn a_newer_format_is_left_to_the_cli() {
        for state in [json!({ "version": 5 }), json!({ "version": 4, "features": ["new"] })] {
            assert!(matches!(outputs(&state), Err(Error::NeedsCli(_))));
        }
    }

    #[test]
    fn a_state_that_unpacks_without_end_is_refused() {
        let mut megabyte = Vec::new();
        flate2::read::GzEncoder::new(&[b' '; 1 << 20][..], flate2::Compression::fast())
            .read_to_end(&mut megabyte)
            .unwrap();
        let Err(Error::Failed(failure)) = Deployment::parse("s", &megabyte.repeat(1000)) else { panic!("it was read") };
        assert_eq!(failure.message, "s is larger than 128 MiB");
    }
}
