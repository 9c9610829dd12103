//! The parts of ssh_config(5) that decide where and how to log in.
//!
//! Read here because the published parsers fold a `Match` block into the `Host` block above it, which would send a
//! login to the wrong machine, and lose the quoting of a ProxyCommand.

use std::collections::HashMap;
use std::path::Path;

use kreach_input::Text;
use kreach_net::Failure;
use wildmatch::WildMatch;

use crate::paths;
use crate::reference::input_failure;

/// OpenSSH's own limit.
const DEEPEST_INCLUDE: usize = 16;
/// For all files together, each time that they are included: depth alone would let includes multiply.
const MAX_TOTAL_BYTES: usize = 16 << 20;
/// The least that a file counts for.
const FILE_BYTES: usize = 4 << 10;

/// The lines that apply to one host, by lower-case keyword, in order and as written.
#[derive(Debug, Default)]
pub(super) struct HostConfig {
    alias: String,
    user: Option<String>,
    local_user: String,
    lines: HashMap<String, Vec<String>>,
    bytes_read: usize,
}

impl HostConfig {
    /// `user` is the login name, if it was chosen already.
    pub(super) fn load(folder: &Path, alias: &str, user: Option<&str>) -> Result<Self, Failure> {
        let mut config = Self::new(alias, user, local_user());
        config.read(&folder.join("config"), folder, 0)?;
        Ok(config)
    }

    pub(super) fn new(alias: &str, user: Option<&str>, local_user: String) -> Self {
        Self { alias: alias.to_owned(), user: user.map(str::to_owned), local_user, ..Self::default() }
    }

    fn read(&mut self, path: &Path, folder: &Path, depth: usize) -> Result<(), Failure> {
        if !path.is_file() {
            return Ok(());
        }
        if depth > DEEPEST_INCLUDE {
            return Err(Failure::invalid(format!("{} includes itself", path.display())).with_hint("remove the loop"));
        }
        let text = Text::read(path).map_err(input_failure)?;
        self.bytes_read += text.as_str().len().max(FILE_BYTES);
        if self.bytes_read > MAX_TOTAL_BYTES {
            let (mebibytes, files) = (MAX_TOTAL_BYTES >> 20, MAX_TOTAL_BYTES / FILE_BYTES);
            return Err(Failure::invalid(format!("the SSH config includes over {mebibytes} MiB or {files} files"))
                .with_hint(format!("look for Include lines that repeat {}", path.display())));
        }
        self.add(text.as_str(), |config, pattern| {
            // OpenSSH reads `**` as `*`. The library would walk every folder below.
            let mut letters: Vec<_> = pattern.chars().collect();
            letters.dedup_by(|next, before| (*before, *next) == ('*', '*'));
            let pattern = paths::resolve(folder, &String::from_iter(letters));
            let mut files = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
            files.try_for_each(|file| config.read(&file, folder, depth + 1))
        })
    }

    /// Takes in one file's text. `include` does the same for the files that a pattern names.
    pub(super) fn add(
        &mut self,
        text: &str,
        include: impl Fn(&mut Self, &str) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut applies = true;
        for line in text.lines().map(str::trim) {
            let Some((keyword, rest)) = line.split_once([' ', '\t', '=']).filter(|_| !line.starts_with('#')) else {
                continue;
            };
            let rest = rest.trim_start().trim_start_matches('=').trim_start();
            match &*keyword.to_lowercase() {
                "host" => applies = matches_any(words(rest).iter().map(String::as_str), &self.alias),
                "match" => applies = self.meets(&words(rest)),
                _ if !applies => {}
                "include" => words(rest).iter().try_for_each(|pattern| include(self, pattern))?,
                // Whichever of the two comes first switches off the other.
                "proxyjump" if self.lines.contains_key("proxycommand") => {}
                "proxycommand" if self.lines.contains_key("proxyjump") => {}
                keyword => self.lines.entry(keyword.to_owned()).or_default().push(rest.to_owned()),
            }
        }
        Ok(())
    }

    /// A criterion that is not understood, `exec` among them, never matches.
    fn meets(&self, criteria: &[String]) -> bool {
        let mut criteria = criteria.iter();
        while let Some(criterion) = criteria.next() {
            let subject = match &*criterion.trim_start_matches('!').to_lowercase() {
                "all" | "final" if criterion.starts_with('!') => return false,
                "all" | "final" => continue,
                "host" => self.host_name(),
                "originalhost" => self.alias.clone(),
                "user" => self.user(),
                "localuser" => self.local_user.clone(),
                _ => return false,
            };
            let matched = criteria.next().is_some_and(|patterns| matches_any(patterns.split(','), &subject));
            if matched == criterion.starts_with('!') {
                return false;
            }
        }
        true
    }

    /// The first line for a keyword, which is the one that counts, as written. `none` is the same as no line.
    pub(super) fn raw(&self, keyword: &str) -> Option<&str> {
        self.lines.get(keyword)?.first().map(String::as_str).filter(|line| !line.eq_ignore_ascii_case("none"))
    }

    pub(super) fn words(&self, keyword: &str) -> Vec<String> {
        self.raw(keyword).map(words).unwrap_or_default()
    }

    pub(super) fn first(&self, keyword: &str) -> Option<String> {
        self.words(keyword).into_iter().next()
    }

    /// For the keywords that add up.
    pub(super) fn all(&self, keyword: &str) -> Vec<String> {
        self.lines.get(keyword).into_iter().flatten().flat_map(|line| words(line)).collect()
    }

    pub(super) fn host_name(&self) -> String {
        let fill = |name: String| crate::hops::command::fill(&name, &[('h', &self.alias)]);
        self.first("hostname").map_or_else(|| self.alias.clone(), fill)
    }

    pub(super) fn user(&self) -> String {
        self.user.clone().or_else(|| self.first("user")).unwrap_or_else(|| self.local_user.clone())
    }
}

pub(super) fn local_user() -> String {
    let account = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
    account.map(|user| user.name).or_else(|| std::env::var("USER").ok()).unwrap_or_default()
}

fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_else(|| line.split_whitespace().map(str::to_owned).collect())
}

/// OpenSSH's pattern lists: one must match, and no negated one may.
pub(super) fn matches_any<'a>(patterns: impl Iterator<Item = &'a str>, name: &str) -> bool {
    let matching: Vec<_> = patterns
        .filter(|pattern| WildMatch::new_case_insensitive(pattern.trim_start_matches('!')).matches(name))
        .collect();
    !matching.is_empty() && !matching.iter().any(|pattern| pattern.starts_with('!'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(files: &[(&str, &str)], alias: &str) -> Result<HostConfig, Failure> {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        HostConfig::load(folder.path(), alias, None)
    }

    #[test]
    fn the_first_value_wins_across_includes_and_identities_add_up() {
        let main = "Include *.conf\r\nHost * !other\r\n\tPort=2\r\n\tIdentityFile \"b key\" # spare\r\n";
        let included = "Host jump\n HostName %h.example\n port = 1\n IdentityFile a\nHost other\n";
        let config = load(&[("config", main), ("team.conf", included)], "jump").unwrap();
        assert_eq!((config.host_name(), config.first("port")), ("jump.example".into(), Some("1".into())));
        assert_eq!(config.all("identityfile"), ["a", "b key"]);
        assert_eq!(load(&[("config", main)], "other").unwrap().first("port"), None);
    }

    #[test]
    fn a_match_block_never_leaks_into_the_host_above() {
        let text = "Host jump\n HostName a.example\nMatch exec true\n User wrong\nMatch host *.example\n User right\n";
        assert_eq!(load(&[("config", text)], "jump").unwrap().user(), "right");
    }

    #[test]
    fn a_proxy_command_keeps_its_quoting_and_excludes_a_later_jump() {
        let config = load(&[("config", "ProxyCommand sh -c 'nc %h %p # x'\nProxyJump j\n")], "a").unwrap();
        assert_eq!((config.raw("proxycommand"), config.raw("proxyjump")), (Some("sh -c 'nc %h %p # x'"), None));
    }

    #[test]
    fn an_include_loop_is_refused() {
        assert!(load(&[("config", "Include config\n")], "a").unwrap_err().message.ends_with("includes itself"));
    }

    #[test]
    fn includes_that_multiply_are_refused() {
        let twenty = |name: &str| format!("Include{}\n", format!(" {name}").repeat(20));
        let files = [("config", &*twenty("a")), ("a", &twenty("b")), ("b", &twenty("c")), ("c", "")];
        assert!(load(&files, "a").unwrap_err().message.ends_with("16 MiB or 4096 files"));
    }

    #[test]
    fn two_stars_in_an_include_mean_one() {
        let port = |main| load(&[("config", main), ("a.conf", "Port 1")], "a").unwrap().first("port");
        assert_eq!((port("Include **.conf"), port("Include **/a.conf")), (Some("1".into()), None));
    }
}
