//! Drafts a kreach.yaml from the user's kubeconfig. Asking and writing are left to the caller.

mod recognise;

use std::fmt::Write;
use std::path::Path;

use kreach_input::{Text, nearest};
use kreach_net::Failure;
use kreach_values::input_failure;
use serde_json::{Value, json};

use crate::config::flow::{HEADER, flow};
use crate::config::{ClusterSpec, Config};
use crate::hops::HopSpec;
use crate::source::users_contexts;

const NO_ROUTE: &str = "    # With no `via`, kreach connects directly. List the hops in order, for example:
    # via:
    #   - ssh: {host: bastion.example.com, user: ops}
";

/// One cluster of the file to be.
pub struct Draft {
    pub name: String,
    pub context: String,
    /// Its key in kreach.yaml, and what goes under that.
    source: (&'static str, Value),
    /// The context's own API server, for a source that would otherwise take any cluster of that name.
    server: Option<String>,
    via: Vec<Value>,
}

/// One for each of these contexts, or with none named for every context.
pub fn drafts(wanted: &[String]) -> Result<Vec<Draft>, Failure> {
    let mut contexts = users_contexts()?;
    let names = || contexts.iter().map(|context| context.name.as_str());
    if let Some(unknown) = wanted.iter().find(|name| names().all(|known| known != *name)) {
        let hint = nearest(unknown, names()).map_or_else(
            || "`kubectl config get-contexts` lists them".into(),
            |meant| format!("did you mean `{meant}`?"),
        );
        return Err(Failure::invalid(format!("the kubeconfig has no usable context `{unknown}`")).with_hint(hint));
    }
    contexts.retain(|context| wanted.is_empty() || wanted.contains(&context.name));
    let mut drafts: Vec<Draft> = Vec::new();
    for context in contexts {
        let (stem, source) = recognise::cluster(&context);
        let mut names = (1..).map(|n| if n == 1 { stem.clone() } else { format!("{stem}-{n}") });
        let name = names.find(|name| drafts.iter().all(|draft| draft.name != *name)).unwrap_or_default();
        let server = (source.0 != "kubeconfig").then_some(context.url);
        drafts.push(Draft { name, context: context.name, source, server, via: Vec::new() });
    }
    if drafts.is_empty() {
        return Err(Failure::invalid("the kubeconfig has no context to start from")
            .with_hint("add one, for example with `aws eks update-kubeconfig` or `az aks get-credentials`"));
    }
    Ok(drafts)
}

impl Draft {
    /// Takes hops in their `--via` form.
    pub fn set_route(&mut self, hops: &[impl AsRef<str>]) -> Result<(), Failure> {
        let mut specs = Vec::new();
        for hop in hops.iter().map(AsRef::as_ref) {
            let spec: HopSpec = hop.parse().map_err(Failure::invalid)?;
            spec.hop()
                .check_shareable()
                .map_err(|problem| Failure::invalid(problem.message).with_hint(problem.hint))?;
            specs.push(spec);
        }
        let via = specs.iter().map(|spec| json!(spec)).collect();
        ClusterSpec::default().set_route(specs).map_err(input_failure)?;
        self.via = via;
        Ok(())
    }
}

/// The file's text, which kreach is known to accept.
pub fn render(drafts: &[Draft]) -> Result<String, Failure> {
    let mut text = HEADER.to_owned();
    for Draft { name, context, source: (kind, source), server, via } in drafts {
        let _ = writeln!(text, "  # From the context {}.\n  {}:", json!(context), flow(&json!(name)));
        if *kind == "aks" {
            text += "    # Add `subscription` unless the cluster is in your default one.\n";
        }
        let _ = writeln!(text, "    {kind}: {}", flow(source));
        if let Some(url) = server {
            text += "    # kreach refuses any other, so a login to another account cannot lead to a namesake.\n";
            let _ = writeln!(text, "    server: {}", flow(&json!(url)));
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
            let draft = Draft { name: "no".into(), context: word.into(), source, server: None, via: Vec::new() };
            let text = render(&[draft]).unwrap();
            let read: Value = Text::from_bytes("f", text.as_bytes()).unwrap().yaml().unwrap().unwrap();
            assert_eq!(read["clusters"], json!({ "no": { "kubeconfig": { "context": word }, "tls": "local" } }));
        }
    }
}
