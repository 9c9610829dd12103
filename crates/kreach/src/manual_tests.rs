//! The manual's command lines, through the parser. Running them would reach for the hosts that they name, so this is
//! the one check of the manual that is not in tests/e2e/manual.

use anyhow::{Result, anyhow, bail};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use kreach_lab::manual::{check_all, examples, pages};
use kreach_reach::hops::HopSpec;

use crate::Cli;

fn parse(words: &[String]) -> Result<()> {
    // clap leaves a hop as text.
    for hop in words.windows(2).filter(|pair| pair[0] == "--via" && !pair[1].contains('$')) {
        hop[1].parse::<HopSpec>().map_err(|why| anyhow!(why))?;
    }
    match Cli::try_parse_from(words) {
        Err(error) if error.use_stderr() => bail!("{}: {error}", words.join(" ")),
        _ => Ok(()),
    }
}

#[test]
fn every_command_in_the_manuals_examples_parses() -> Result<()> {
    let examples = examples()?;
    let mut checks = Vec::new();
    for example in &examples {
        checks.extend(example.kreach_commands()?.iter().map(|words| (&example.place, parse(words))));
    }
    check_all(checks)
}

/// These leave out what their sentence does not need, and hold placeholders, so only names are checked.
#[test]
fn commands_in_the_manuals_sentences_name_real_options() -> Result<()> {
    let pages = pages()?;
    let cli = Cli::command();
    check_all(pages.iter().flat_map(|page| &page.spans).filter_map(|span| {
        let words: Vec<_> = span.text.split(' ').take_while(|word| !word.contains(['[', '<', '|', '…'])).collect();
        cli.find_subcommand(words.get(1).filter(|_| words[0] == "kreach")?)?;
        let error = Cli::try_parse_from(words).err();
        let unknown = error.filter(|it| matches!(it.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand));
        Some((&span.place, unknown.map_or(Ok(()), |error| Err(error.into()))))
    }))
}
