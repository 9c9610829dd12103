//! Reads README.md and docs/ as a Markdown renderer would, for the tests that keep them true.

mod picture;
mod shell;
mod tutorial;
mod walk;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use picture::picture;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
pub use tutorial::{Tutorial, behind_a_bastion};
pub use walk::{Walk, typed};

/// A piece of a page.
pub struct Excerpt {
    /// As `docs/install.md:12`.
    pub place: String,
    pub text: String,
}

/// A block of code.
pub struct Example {
    pub place: String,
    /// Empty if the block names none.
    pub language: String,
    pub text: String,
}

#[derive(Default)]
pub struct Page {
    pub path: PathBuf,
    pub examples: Vec<Example>,
    /// Code within a line.
    pub spans: Vec<Excerpt>,
    /// Those of `spans` that are in the first column of a table.
    pub row_labels: Vec<Excerpt>,
    pub links: Vec<Excerpt>,
    /// The names that GitHub gives the headings.
    pub anchors: Vec<String>,
}

pub fn repository() -> &'static Path {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR"));
    lab.ancestors().nth(2).unwrap_or(lab)
}

/// README.md and every page in docs/.
pub fn pages() -> Result<Vec<Page>> {
    let mut paths = vec![repository().join("README.md")];
    let mut folders = vec![repository().join("docs")];
    while let Some(folder) = folders.pop() {
        for entry in fs_err::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() { &mut folders } else { &mut paths }.push(path);
        }
    }
    paths.sort();
    paths.iter().filter(|path| path.extension().is_some_and(|it| it == "md")).map(|path| Page::read(path)).collect()
}

pub fn examples() -> Result<Vec<Example>> {
    Ok(pages()?.into_iter().flat_map(|page| page.examples).collect())
}

/// Fails with all the faults at once, or if there was nothing to check.
pub fn check_all<'a>(checks: impl IntoIterator<Item = (&'a String, Result<()>)>) -> Result<()> {
    let mut checks = checks.into_iter().peekable();
    checks.peek().context("the manual has nothing of this kind")?;
    let faults: Vec<_> = checks.filter_map(|(place, outcome)| Some(format!("{place}: {:#}", outcome.err()?))).collect();
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

impl Page {
    pub fn read(path: &Path) -> Result<Self> {
        let source = fs_err::read_to_string(path)?;
        let name = path.strip_prefix(repository())?.display();
        let mut page = Self { path: path.to_owned(), ..Self::default() };
        // The text since the last heading or block of code began.
        let mut text = String::new();
        let mut column = 0;
        for (event, bytes) in Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter() {
            let place = || format!("{name}:{}", 1 + source[..bytes.start].matches('\n').count());
            let excerpt = |text: &str| Excerpt { place: place(), text: text.to_owned() };
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::Start(Tag::CodeBlock(kind)) => {
                    let language =
                        if let CodeBlockKind::Fenced(name) = kind { name.to_string() } else { String::new() };
                    page.examples.push(Example { place: place(), language, text: String::new() });
                    text.clear();
                }
                Event::End(TagEnd::CodeBlock) => page.examples.last_mut().context("no block")?.text.clone_from(&text),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(excerpt(&dest_url));
                }
                Event::Start(Tag::TableCell) => column += 1,
                Event::End(TagEnd::TableHead | TagEnd::TableRow) => column = 0,
                Event::Code(code) => {
                    text += &code;
                    page.spans.push(excerpt(&code));
                    page.row_labels.extend((column == 1).then(|| excerpt(&code)));
                }
                Event::Text(words) => text += &words,
                _ => {}
            }
        }
        Ok(page)
    }

    fn add_anchor(&mut self, heading: &str) {
        let stem =
            heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
        let mut names = (0..).map(|count| if count == 0 { stem.clone() } else { format!("{stem}-{count}") });
        let free = names.find(|name| !self.anchors.contains(name));
        self.anchors.extend(free);
    }
}
