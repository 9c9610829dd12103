//! Every relative link leads to a file, and to a heading in it.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::manual::{Page, check_all, pages, repository};
use kreach_lab::{Lab, tests};

pub(super) fn tests() -> Vec<Test> {
    tests![every_link_resolves]
}

fn every_link_resolves(_: &Lab) -> Result<()> {
    let mut pages = pages()?;
    pages.push(Page::read(&repository().join("ARCHITECTURE.md"))?);
    let links = pages.iter().flat_map(|page| page.links.iter().map(move |link| (page, link)));
    let links = links.filter(|(_, link)| !link.text.contains("://"));
    check_all(links.map(|(page, link)| (&link.place, follow(page, &link.text))))
}

fn follow(page: &Page, link: &str) -> Result<()> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    ensure!(path.exists(), "there is no {file}");
    ensure!(anchor.is_empty() || Page::read(&path)?.anchors.iter().any(|it| it == anchor), "there is no {link}");
    Ok(())
}
