//! Walks the user's and the system's ssh_config, once or twice, and keeps the lines that apply.

use std::path::{Path, PathBuf};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kreach_net::Failure;
use kreach_os::paths::system_ssh_folder;

use super::keywords::{self, Kind};
use super::{Account, HostConfig, Line, Machine, Request, canonical, criteria, matches_host_list, matches_list};

/// OpenSSH's own limit.
const DEEPEST_INCLUDE: usize = 16;
/// For all files together, each time that they are included: depth alone would let includes multiply.
const MAX_TOTAL_BYTES: usize = 16 << 20;
/// The least that a file counts for.
const FILE_BYTES: usize = 4 << 10;

pub(crate) async fn load(machine: &dyn Machine, account: Account, request: Request) -> Result<HostConfig, Failure> {
    let mut reader =
        Reader { machine, config: HostConfig::new(request, account), wants_final_pass: false, bytes_read: 0 };
    reader.pass().await?;
    reader.config.final_host = Some(canonical::final_host(machine, &reader.config).await?);
    if reader.wants_final_pass || canonical::is_asked_for(&reader.config)? {
        reader.pass().await?;
    }
    let mut config = reader.config;
    if let Some(line) = config.line("user").filter(|_| config.request.user.is_none()) {
        config.final_user = Some(config.expand(line, line.value())?);
    }
    config.warnings.sort();
    config.warnings.dedup();
    Ok(config)
}

struct Reader<'a> {
    machine: &'a dyn Machine,
    config: HostConfig,
    wants_final_pass: bool,
    bytes_read: usize,
}

/// How a file was reached.
#[derive(Clone, Copy)]
struct Inclusion<'a> {
    /// Where relative `Include` paths start.
    folder: &'a Path,
    depth: usize,
    /// False under a block for another host. Such a file is still read, because a `Match final` in it counts.
    applies: bool,
}

impl Reader<'_> {
    async fn pass(&mut self) -> Result<(), Failure> {
        self.bytes_read = 0;
        let user_folder = self.config.account.home.join(".ssh");
        let system_folder = system_ssh_folder();
        for (folder, name) in [(user_folder.as_path(), "config"), (&system_folder, "ssh_config")] {
            self.read(folder.join(name), Inclusion { folder, depth: 0, applies: true }).await?;
        }
        Ok(())
    }

    fn read<'a>(&'a mut self, path: PathBuf, inclusion: Inclusion<'a>) -> BoxFuture<'a, Result<(), Failure>> {
        async move {
            let text = match self.machine.read(&path) {
                // Only a fault in the user's own settings for this host is an error.
                Err(failure) if inclusion.folder == system_ssh_folder() || !inclusion.applies => {
                    self.config.warnings.push(format!("passing over a file of ssh_config: {}", failure.message));
                    None
                }
                read => read?,
            };
            let Some(text) = text else { return Ok(()) };
            self.count(&path, text.as_str().len(), inclusion.depth)?;
            let mut applies = inclusion.applies;
            for (index, written) in text.as_str().lines().enumerate() {
                let Some(line) = Line::parse(format!("{}:{}", path.display(), index + 1), written) else { continue };
                match line.keyword.as_str() {
                    "host" => applies = inclusion.applies && self.is_for_host(&line)?,
                    "match" => {
                        self.wants_final_pass |= criteria::asks_for_final_pass(&line);
                        applies = inclusion.applies && criteria::are_met(self.machine, &self.config, &line).await?;
                    }
                    "include" => {
                        self.include(&line, Inclusion { depth: inclusion.depth + 1, applies, ..inclusion }).await?
                    }
                    _ if applies => self.take(line)?,
                    _ if inclusion.applies && keywords::is_misspelt_structure(&line.keyword) => self.take(line)?,
                    _ => {}
                }
            }
            Ok(())
        }
        .boxed()
    }

    fn count(&mut self, path: &Path, bytes: usize, depth: usize) -> Result<(), Failure> {
        if depth > DEEPEST_INCLUDE {
            return Err(Failure::invalid(format!("{} includes itself", path.display())).with_hint("remove the loop"));
        }
        self.bytes_read += bytes.max(FILE_BYTES);
        if self.bytes_read > MAX_TOTAL_BYTES {
            let mebibytes = MAX_TOTAL_BYTES >> 20;
            let files = MAX_TOTAL_BYTES / FILE_BYTES;
            return Err(Failure::invalid(format!("the SSH config includes over {mebibytes} MiB or {files} files"))
                .with_hint(format!("look for Include lines that repeat {}", path.display())));
        }
        Ok(())
    }

    /// In the final pass, `Host` is compared with the name that the first pass arrived at.
    fn is_for_host(&self, line: &Line) -> Result<bool, Failure> {
        line.check()?;
        let final_host = self.config.final_host.as_deref().filter(|_| self.config.request.alias.is_some());
        Ok(matches_list(&line.words, final_host.unwrap_or(self.config.alias())))
    }

    async fn include(&mut self, line: &Line, inclusion: Inclusion<'_>) -> Result<(), Failure> {
        if inclusion.applies {
            line.check()?;
        }
        for word in &line.words {
            match self.config.path(line, word) {
                Ok(pattern) => {
                    for file in self.machine.files_matching(&inclusion.folder.join(pattern)) {
                        self.read(file, inclusion).await?;
                    }
                }
                Err(failure) if inclusion.applies => self.config.warnings.push(failure.message),
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, line: Line) -> Result<(), Failure> {
        let ignore_unknown = self.config.line("ignoreunknown").map_or("", Line::value);
        let is_ignored = matches_host_list(ignore_unknown.split(','), &line.keyword);
        match keywords::kind_of(&line.keyword) {
            Kind::Honoured if line.keyword == "refuseconnection" => {
                let reason = format!("forbids this connection: {}", line.value());
                return Err(line.invalid(&reason, "use another host, or remove the line"));
            }
            Kind::Honoured => {
                line.check()?;
                self.config.add(line);
            }
            Kind::Irrelevant => {}
            Kind::Misspelt { .. } | Kind::Unknown if is_ignored => {}
            Kind::Misspelt { .. } if line.keyword.contains(char::is_whitespace) => {
                return Err(
                    line.invalid("holds a no-break space", "it probably came from a web page; retype the space")
                );
            }
            Kind::Misspelt { meant } => {
                return Err(line.invalid("is not a keyword", format!("did you mean `{meant}`?")));
            }
            // A newer ssh, or a vendor's, may know it.
            Kind::Unknown => self.config.warnings.push(format!(
                "{}: kreach does not know `{}` and passes over it; list it in IgnoreUnknown to say that this is fine",
                line.place, line.written_keyword
            )),
        }
        Ok(())
    }
}
