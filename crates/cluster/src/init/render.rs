//! The text of a new kreach.yaml.

use std::fmt::Write;
use std::path::Path;

use kreach_input::Text;
use kreach_net::Failure;
use kreach_values::input_failure;
use serde_json::{Value, json};

use super::draft::Draft;
use crate::config::Config;
use crate::config::flow::{HEADER, flow};

const NO_ROUTE: &str = "    # With no `via`, kreach connects directly. List the hops in order, for example:
    # via:
    #   - ssh: {host: bastion.example.com, user: ops}
";

/// The file's text, which kreach is known to accept.
pub fn render(drafts: &[Draft]) -> Result<String, Failure> {
    let mut text = HEADER.to_owned();
    for Draft { name, source: (kind, source), server, namespace, via, .. } in drafts {
        let _ = writeln!(text, "  {}:", flow(&json!(name)));
        if *kind == "aks" && source.get("subscription").is_none() {
            text += "    # Add `subscription` unless the cluster is in your default one.\n";
        }
        if *source == json!({}) {
            text += "    # Each person names their own context in kreach.local.yaml. Without that: the current one.\n";
        }
        let _ = writeln!(text, "    {kind}: {}", flow(source));
        if let Some(url) = server {
            text += "    # kreach refuses any other, so a login or a context cannot lead to a namesake.\n";
            let _ = writeln!(text, "    server: {}", flow(&json!(url)));
        }
        if let Some(namespace) = namespace {
            let _ = writeln!(text, "    namespace: {}", flow(&json!(namespace)));
        }
        text += "    # Faster, and watches outlive an outage. With `end-to-end`, kreach cannot read what it carries.\n";
        text += "    tls: local\n";
        text += if via.is_empty() { NO_ROUTE } else { "    # The hops, in order.\n    via:\n" };
        for (kind, hop) in via.iter().filter_map(Value::as_object).flatten() {
            let _ = writeln!(text, "      - {kind}: {}", flow(hop));
        }
    }
    let read = Text::from_bytes("the new kreach.yaml", text.as_bytes());
    read.and_then(|text| Config::parse(&text, Path::new("."))).map_err(input_failure)?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_text_stays_text() {
        for word in ["no", "1.10", "a: b # c", "two\nlines", "{x}", "*y", "é\"", "null", "007"] {
            let source = ("kubeconfig", json!({ "context": word }));
            let draft = Draft { context: word.into(), ..Draft::new("no", source) };
            let text = render(&[draft]).unwrap();
            let read: Value = Text::from_bytes("f", text.as_bytes()).unwrap().yaml().unwrap().unwrap();
            assert_eq!(read["clusters"], json!({ "no": { "kubeconfig": { "context": word }, "tls": "local" } }));
        }
    }
}
