//! The command-line reference, in Markdown, from the same definitions as `--help`.

use clap::{Arg, Command};

use super::{table, usage};

/// Many commands share these options, so they get one table.
const ROUTE: &str = "Route options";

/// `commands` starts with `kreach` itself.
pub(super) fn blocks(commands: &[Command]) -> Vec<String> {
    let mut blocks = vec![
        "# The command line".to_owned(),
        "`kreach COMMAND --help` and the [man pages](../install.md#completions-and-man-pages) say the same.".to_owned(),
    ];
    for (index, command) in commands.iter().enumerate() {
        blocks.push(format!("## {}", name(command)));
        blocks.extend(command.get_long_about().or(command.get_about()).map(|about| sentence(&about.to_string())));
        blocks.push(format!("```text\n{}\n```", usage(command)));
        if command.has_subcommands() {
            blocks.push(table(["Command", "What it does"], command.get_subcommands().map(summary)));
        }
        let listed = |argument: &&Arg| {
            !is_route(argument) && (index == 0 || !(argument.is_global_set() || argument.get_id() == "help"))
        };
        blocks.extend(arguments(command.get_arguments().filter(listed).collect()));
        let route: Vec<_> = command.get_arguments().filter(is_route).filter_map(Arg::get_long).collect();
        if !route.is_empty() {
            blocks.push(format!("Also the [route options](#route-options) `--{}`.", route.join("`, `--")));
        }
        blocks.extend(command.get_after_help().iter().flat_map(|text| with_examples(&text.to_string())));
    }
    let mut route: Vec<&Arg> = Vec::new();
    for argument in commands.iter().flat_map(Command::get_arguments).filter(is_route) {
        if route.iter().all(|seen| seen.get_id() != argument.get_id()) {
            route.push(argument);
        }
    }
    blocks.push(format!("## {ROUTE}"));
    blocks.extend(arguments(route));
    blocks
}

fn is_route(argument: &&Arg) -> bool {
    argument.get_help_heading() == Some(ROUTE) && !argument.is_positional()
}

fn name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

fn summary(command: &Command) -> [String; 2] {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    [format!("[`{}`](#{})", command.get_name(), name(command).replace(' ', "-")), about]
}

/// clap drops the full stop after a lone paragraph.
fn sentence(about: &str) -> String {
    let paragraphs: Vec<_> = about.split("\n\n").map(|text| format!("{}.", text.trim_end_matches('.'))).collect();
    paragraphs.join("\n\n")
}

fn arguments(mut arguments: Vec<&Arg>) -> Option<String> {
    arguments.sort_by_key(|argument| !argument.is_positional());
    (!arguments.is_empty()).then(|| table(["Argument", "Meaning", "Default"], arguments.into_iter().map(row)))
}

fn row(argument: &Arg) -> [String; 3] {
    let short = argument.get_short().map(|short| format!("`-{short}`, ")).unwrap_or_default();
    let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    // A default that is not one fixed value is written into the help, in clap's own form.
    let (meaning, described) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let mut meaning = meaning.to_owned();
    let mut defaults = Vec::new();
    if argument.get_action().takes_values() {
        let choices: Vec<_> = argument.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
        if !choices.is_empty() {
            meaning = format!("{meaning}: {}", choices.join(", "));
        }
        defaults.extend(argument.get_env().map(|name| format!("`${}`", name.display())));
        defaults.extend(argument.get_default_values().iter().map(|value| format!("`{}`", value.display())));
        defaults.extend(described.strip_suffix(']').map(str::to_owned));
    }
    let default = if argument.is_required_set() { "required".to_owned() } else { defaults.join(", else ") };
    [format!("{short}`{argument}`"), meaning, default]
}

/// In help texts, the indented lines of a paragraph are commands.
fn with_examples(text: &str) -> Vec<String> {
    let paragraph = |text: &str| match text.split_once("\n  ") {
        Some((lead, lines)) => format!("{lead}\n\n```text\n{}\n```", lines.replace("\n  ", "\n")),
        None => text.to_owned(),
    };
    text.split("\n\n").map(paragraph).collect()
}
