//! Which commands may start while the route is still being proved. Their start then costs no time of its own.

use std::path::Path;
use std::process::Command;

/// kubectl's own commands that change nothing and ask nothing. No alias or plugin can take these names.
const READING_VERBS: [&str; 9] =
    ["api-resources", "api-versions", "describe", "events", "explain", "get", "logs", "top", "version"];
const FLAGS_WITH_A_VALUE: [&str; 3] = ["-n", "--namespace", "--context"];

/// Whether it does no harm to start this command and then kill it.
pub(super) fn only_reads(command: &Command) -> bool {
    if Path::new(command.get_program()).file_stem().is_none_or(|name| name != "kubectl") {
        return false;
    }
    let mut arguments = command.get_args().map(|argument| argument.to_string_lossy());
    while let Some(argument) = arguments.next() {
        if FLAGS_WITH_A_VALUE.contains(&&*argument) {
            arguments.next();
        } else if !(argument.starts_with("--") && argument.contains('=')) {
            return READING_VERBS.contains(&&*argument);
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verb_that_is_surely_the_verb_counts() {
        for (line, expected) in [
            ("kubectl get pods", true),
            ("/bin/kubectl -n shop --context=prod logs app", true),
            ("kubectl -n get delete pod app", false),
            ("kubectl --as get delete pod app", false),
            ("kubectl delete pod get", false),
            ("kubectl", false),
            ("helm get values hello", false),
        ] {
            let mut words = line.split(' ');
            assert_eq!(only_reads(Command::new(words.next().unwrap()).args(words)), expected, "{line}");
        }
    }
}
