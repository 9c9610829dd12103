//! Finds the shell in an example, and the calls of kreach in that.

use anyhow::{Context, Result};
use serde_json::Value;

use super::Example;

/// Words that end a command's arguments.
const OPERATORS: [&str; 9] = ["|", "||", "&&", ";", "&", "<", ">", ">>", "2>&1"];
/// Where GitHub Actions and GitLab CI keep shell.
const SCRIPT_KEYS: [&str; 3] = ["run", "script", "before_script"];

impl Example {
    /// A `sh` block, the typed lines of a `console` block, or the steps of a pipeline. `None` for any other block.
    pub fn script(&self) -> Option<String> {
        let joined = self.text.replace("\\\n", " ");
        let lines = match self.language.as_str() {
            "sh" => return Some(joined),
            "console" => joined.lines().filter_map(|line| line.strip_prefix("$ ")).map(str::to_owned).collect(),
            "yaml" => steps(&serde_saphyr::from_str(&joined).ok()?, false),
            _ => Vec::new(),
        };
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    /// The words of each call of kreach, those that another call runs included.
    pub fn kreach_commands(&self) -> Result<Vec<Vec<String>>> {
        let mut commands = Vec::new();
        for line in self.script().unwrap_or_default().lines().filter(|line| line.contains("kreach")) {
            let words = shlex::split(line).with_context(|| format!("cannot split `{line}` into words"))?;
            for command in words.split(|word| OPERATORS.contains(&word.as_str())) {
                let starts_a_command = |at: &usize| {
                    let before = at.checked_sub(1).map(|before| command[before].as_str());
                    before.is_none_or(|word| ["--", "if", "sudo"].contains(&word) || word.contains('='))
                };
                let starts = (0..command.len()).filter(|at| command[*at] == "kreach").filter(starts_a_command);
                commands.extend(starts.map(|at| command[at..].to_vec()));
            }
        }
        Ok(commands)
    }
}

fn steps(value: &Value, is_script: bool) -> Vec<String> {
    match value {
        Value::String(line) if is_script => vec![line.clone()],
        Value::Array(items) => items.iter().flat_map(|item| steps(item, is_script)).collect(),
        Value::Object(keys) => {
            keys.iter().flat_map(|(key, value)| steps(value, SCRIPT_KEYS.contains(&&**key))).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(language: &str, text: &str) -> Vec<String> {
        let example = Example { place: String::new(), language: language.into(), text: text.into() };
        example.kreach_commands().unwrap().iter().map(|words| words.join(" ")).collect()
    }

    #[test]
    fn calls_are_found_wherever_a_command_can_start() {
        let script = "cargo build -p kreach\nA=b kreach run -- \\\n kreach check > f # why\ncat f | kreach stop";
        assert_eq!(commands("sh", script), ["kreach run -- kreach check", "kreach check", "kreach stop"]);
        assert_eq!(commands("console", "$ kreach stop\nkreach has stopped"), ["kreach stop"]);
        assert_eq!(commands("yaml", "job: {name: kreach x, script: [kreach stop]}"), ["kreach stop"]);
    }
}
