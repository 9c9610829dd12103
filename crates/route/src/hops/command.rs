//! The `command` hop: a program, started for each stream, that carries bytes over its standard input and output.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use kreach_net::{Dial, Failure, FailureKind, Stream, Target};
use kreach_os::paths;
use kreach_values::Value;
use kreach_values::spec::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Hop, HopContext, Place, piped};
use crate::{Connect, Link, Stateless};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct CommandSpec(Vec<Value>);

impl Hop for CommandSpec {
    fn label(&self) -> String {
        format!("command {}", self.0.first().and_then(Value::literal).unwrap_or_default()).trim_end().to_owned()
    }

    fn check(&self, place: &Place<'_>) -> Result<(), Problem> {
        if self.0.is_empty() {
            return Err(Problem::new("`command` names no program", "write it as [PROGRAM, ARG, ...]"));
        }
        if place.before.is_some() {
            let hint = "the program makes its own connection from this machine; move it to the top of `via`";
            return Err(Problem::new("`command` can only come first", hint));
        }
        Ok(())
    }

    fn values(&self) -> Vec<&Value> {
        self.0.iter().collect()
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        Box::new(CommandHop { words: self.0.clone(), hop })
    }
}

struct CommandHop {
    words: Vec<Value>,
    hop: HopContext,
}

#[async_trait]
impl Connect for CommandHop {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let resolver = &self.hop.context.resolver;
        let words = try_join_all(self.words.iter().map(|word| resolver.text(word))).await?;
        Ok(Arc::new(Stateless(Template { words, hop: self.hop.clone(), refusal: Arc::default() })))
    }

    fn runs_a_program(&self) -> bool {
        true
    }
}

struct Template {
    words: Vec<String>,
    hop: HopContext,
    /// Set once the program has said that its login was refused. The next dial fails with it, and the hop then rests.
    refusal: Arc<OnceLock<Failure>>,
}

#[async_trait]
impl Dial for Template {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        if let Some(refusal) = self.refusal.get() {
            return Err(refusal.clone());
        }
        let port = target.port().to_string();
        let folder = self.hop.context.resolver.root();
        let mut words = self.words.iter().map(|word| fill(word, &[('h', target.host()), ('p', &port)]));
        let mut command = kreach_os::child::command(paths::program(folder, &words.next().unwrap_or_default()));
        self.hop.context.turn_to_ask().await;
        let refusal = self.refusal.clone();
        // As the last hop it starts for every connection, and its chatter would drown the client's output.
        let audience = (!self.hop.is_last).then(|| self.hop.context.clone());
        piped::start(command.args(words).current_dir(folder), &self.hop.context.programs, audience, move |failure| {
            if failure.kind == FailureKind::Denied {
                refusal.get_or_init(|| failure.clone());
            }
            // To the stream's reader, `Denied` would mean that the target had refused.
            Failure { kind: FailureKind::Unreachable, ..failure }
        })
    }
}

/// Replaces `%x` tokens in one pass. `%%` is a percent sign, and an unknown token stays as it is.
pub fn fill(template: &str, tokens: &[(char, &str)]) -> String {
    let mut filled = String::new();
    let mut rest = template.chars().peekable();
    while let Some(character) = rest.next() {
        let next = rest.peek().filter(|_| character == '%');
        match [('%', "%")].iter().chain(tokens).find(|(token, _)| Some(token) == next) {
            Some((_, value)) => {
                filled += value;
                rest.next();
            }
            None => filled.push(character),
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_filled_once() {
        assert_eq!(fill("%h:%p 100%% %%h %x %", &[('h', "%p"), ('p', "22")]), "%p:22 100% %h %x %");
    }
}
