//! The manuals that are made from the code: `kreach man`, and the reference pages that `cargo lab generate` writes.

mod command_line;
mod keys;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Command;
use clap_mangen::Man;

use kreach_console::error::Result;
use kreach_console::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kreach man ~/.local/share/man/man1\n  man kreach-run")]
pub(crate) struct ManArgs {
    /// The folder, which is made if it is missing. kreach's earlier pages there are replaced
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl ManArgs {
    pub(crate) fn run(self, definition: Command) -> Result {
        fs_err::create_dir_all(&self.folder)?;
        let commands = commands(definition);
        for command in &commands {
            // clap_mangen's own synopsis leaves out `--` and the options' values, and it files examples under "EXTRA".
            let description = [command.get_long_about().or(command.get_about()), command.get_after_help()];
            let description: Vec<_> = description.into_iter().flatten().map(ToString::to_string).collect();
            let page = command.clone().override_usage(usage(command)).long_about(description.join("\n\n"));
            let page = Man::new(page.after_help(None)).source(concat!("kreach ", env!("CARGO_PKG_VERSION")));
            page.render(&mut fs_err::File::create(self.folder.join(page.get_filename()))?)?;
        }
        output::note(format_args!("wrote {} pages in {}", commands.len(), self.folder.display()));
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Reference {
    Cli,
    KreachYaml,
}

impl Reference {
    pub(crate) fn run(self, definition: Command) -> Result {
        let blocks = match self {
            Self::Cli => command_line::blocks(&commands(definition)),
            Self::KreachYaml => keys::blocks(&kreach_reach::config::json_schema()),
        };
        output::data("<!-- Made from the code by `cargo lab generate`. Do not edit. -->")?;
        blocks.iter().try_for_each(|block| output::data(format_args!("\n{block}")))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// `kreach` itself and every public command below it, each before its own subcommands.
fn commands(definition: Command) -> Vec<Command> {
    fn with_descendants(command: &Command) -> Vec<Command> {
        std::iter::once(command.clone()).chain(command.get_subcommands().flat_map(with_descendants)).collect()
    }
    let mut top = definition.disable_help_subcommand(true);
    top.build();
    with_descendants(&top)
}

/// One line for each form.
fn usage(command: &Command) -> String {
    let text = command.clone().render_usage().to_string();
    text.trim_start_matches("Usage:").lines().map(str::trim).collect::<Vec<_>>().join("\n")
}

fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| cell.replace('|', "\\|").replace('\n', " ")).join(" | "));
    let rows: String = rows.map(|row| format!("\n| {row} |")).collect();
    format!("| {} |\n|{}{rows}", headings.join(" | "), "---|".repeat(N))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli;

    #[test]
    fn every_command_and_argument_has_help() {
        for command in commands(cli::public()) {
            assert!(command.get_about().is_some(), "{}", command.get_name());
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{} {}", command.get_name(), argument.get_id());
            }
        }
    }

    /// clap_complete does not escape it, and zsh then takes what follows for a program to run.
    #[test]
    fn no_value_name_holds_a_colon() {
        for argument in commands(cli::public()).iter().flat_map(Command::get_arguments) {
            assert!(!argument.to_string().contains(':'), "{argument}");
        }
    }

    #[test]
    fn every_example_in_the_help_parses() {
        let texts: Vec<_> =
            commands(cli::public()).iter().filter_map(Command::get_after_help).map(ToString::to_string).collect();
        let examples: Vec<_> =
            texts.iter().flat_map(|text| text.lines()).filter(|line| line.starts_with("  kreach ")).collect();
        assert!(examples.len() >= 10, "{examples:?}");
        for example in examples {
            let words = example.split_whitespace().take_while(|word| *word != "|");
            assert_eq!(cli::public().try_get_matches_from(words).err().map(|error| error.to_string()), None);
        }
    }
}
