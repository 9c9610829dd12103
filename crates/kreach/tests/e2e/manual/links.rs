//! Every relative link leads to a file, and to a heading in it. Both tables of contents list every page.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::manual::{Page, check_all, pages, repository};
use kreach_lab::{Lab, tests};

pub(super) fn tests() -> Vec<Test> {
    tests![every_link_resolves, the_summary_and_the_index_list_every_page]
}

fn every_link_resolves(_: &Lab) -> Result<()> {
    let mut pages = pages()?;
    for name in ["ARCHITECTURE.md", "CONTRIBUTING.md", "SECURITY.md"] {
        pages.push(Page::read(&repository().join(name))?);
    }
    let links = pages.iter().flat_map(|page| page.links.iter().map(move |link| (page, link)));
    let links = links.filter(|(_, link)| !link.text.contains("://"));
    check_all(links.map(|(page, link)| (&link.place, follow(page, &link.text))))
}

/// mdBook leaves out a page that SUMMARY.md does not list, and says nothing.
fn the_summary_and_the_index_list_every_page(_: &Lab) -> Result<()> {
    let docs = repository().join("docs");
    let pages = pages()?;
    for name in ["SUMMARY.md", "README.md"] {
        let contents = Page::read(&docs.join(name))?;
        let listed: Vec<_> = contents.links.iter().map(|link| docs.join(&link.text)).collect();
        let is_left_out = |path: &&PathBuf| {
            path.starts_with(&docs)
                && !path.ends_with("SUMMARY.md")
                && **path != contents.path
                && !listed.contains(path)
        };
        let left_out: Vec<_> = pages.iter().map(|page| &page.path).filter(is_left_out).collect();
        ensure!(left_out.is_empty(), "docs/{name} does not list {left_out:?}");
    }
    Ok(())
}

fn follow(page: &Page, link: &str) -> Result<()> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    ensure!(path.exists(), "there is no {file}");
    ensure!(anchor.is_empty() || Page::read(&path)?.anchors.iter().any(|it| it == anchor), "there is no {link}");
    Ok(())
}
