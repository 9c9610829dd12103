//! Fills in the `%` tokens and `${VARIABLES}` of ssh_config.

use std::path::PathBuf;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use kreach_net::Failure;

use super::{HostConfig, Line};
use crate::SshSpec;

/// Where expanded text goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// A path, a name or one argument.
    Word,
    /// A shell, which expands variables itself.
    Shell,
}

impl HostConfig {
    pub(crate) fn expand(&self, line: &Line, text: &str) -> Result<String, Failure> {
        self.expand_with(line, text, &[])
    }

    /// With the tokens that only this keyword has.
    pub(crate) fn expand_with(&self, line: &Line, text: &str, own_tokens: &[(char, &str)]) -> Result<String, Failure> {
        self.fill(line, text, own_tokens, Use::Word)
    }

    pub(crate) fn path(&self, line: &Line, word: &str) -> Result<PathBuf, Failure> {
        Ok(self.account.expand_tilde(&self.expand(line, word)?))
    }

    pub(crate) fn shell_command(&self, line: &Line, command: &str) -> Result<String, Failure> {
        self.fill(line, command, &[], Use::Shell)
    }

    fn fill(&self, line: &Line, text: &str, own_tokens: &[(char, &str)], used_in: Use) -> Result<String, Failure> {
        let mut filled = String::new();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            if character == '%' {
                let letter = characters.next().unwrap_or(' ');
                match own_tokens.iter().find(|(own, _)| *own == letter) {
                    Some((_, value)) => filled += value,
                    None => filled += &self.token(line, letter, used_in)?,
                }
            } else if let ('$', Use::Word, Some(rest)) = (character, used_in, characters.as_str().strip_prefix('{')) {
                let (name, after) =
                    rest.split_once('}').ok_or_else(|| line.invalid("has `${` with no `}`", "close it"))?;
                let unset = |_| line.invalid(&format!("needs the variable {name}, which is not set"), "set it");
                filled += &std::env::var(name).map_err(unset)?;
                characters = after.chars();
            } else {
                filled.push(character);
            }
        }
        Ok(filled)
    }

    fn token(&self, line: &Line, letter: char, used_in: Use) -> Result<String, Failure> {
        let account = &self.account;
        Ok(match letter {
            '%' => "%".to_owned(),
            'C' => {
                let parts =
                    [&account.machine_name, &self.host(), &self.port()?.to_string(), self.user(), &self.jump_host()];
                hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, parts.concat().as_bytes()))
            }
            'd' => account.home.to_string_lossy().into_owned(),
            'h' => self.host(),
            'i' => account.uid.to_string(),
            'j' => self.jump_host(),
            'k' => self.key_alias(line),
            'L' => account.machine_name.split('.').next().unwrap_or_default().to_owned(),
            'l' => account.machine_name.clone(),
            'n' => self.alias().to_owned(),
            'p' => self.port()?.to_string(),
            // kreach.yaml comes from a repository, and must not be able to run a command through ssh_config.
            'r' if used_in == Use::Shell && self.request.user.as_deref().is_some_and(|user| !is_shell_safe(user)) => {
                return Err(
                    line.invalid("hands %r to a shell, and this user name is not safe there", "check the hop's `user`")
                );
            }
            'r' => self.user().to_owned(),
            'u' => account.name.clone(),
            _ => return Err(line.invalid(&format!("has the unknown token `%{letter}`"), "write %% for a percent sign")),
        })
    }

    /// OpenSSH gives `%k` one meaning while it reads the files, and another afterwards.
    fn key_alias(&self, line: &Line) -> String {
        let is_being_read = ["match", "include"].contains(&line.keyword.as_str());
        match (self.line("hostkeyalias"), is_being_read) {
            (Some(alias), true) => alias.value().to_owned(),
            (Some(alias), false) => alias.value().to_lowercase(),
            (None, true) => self.host(),
            (None, false) => self.alias().to_owned(),
        }
    }

    /// The last host of ProxyJump.
    fn jump_host(&self) -> String {
        let last = self.setting("proxyjump").and_then(|line| line.value().rsplit(',').next());
        let spec = last.and_then(|jump| SshSpec::from_jump(jump).ok());
        spec.and_then(|spec| Some(spec.host?.literal()?.to_owned())).unwrap_or_default()
    }
}

/// Admits `DOMAIN\name`, `name@realm` and `machine$`.
fn is_shell_safe(user: &str) -> bool {
    let is_plain = |character: char| character.is_alphanumeric() || "-._@\\+:=/,%#".contains(character);
    !user.starts_with(['-', '#'])
        && !user.ends_with('\\')
        && user.strip_suffix('$').unwrap_or(user).chars().all(is_plain)
}
