//! The source's own shape: of the modules in one folder, no two use each other, directly or by way of others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};

const ROOTS: [&str; 3] = ["mod", "lib", "main"];

pub(crate) fn tests() -> Vec<Test> {
    tests![no_modules_form_a_cycle, only_the_os_crate_knows_the_system]
}

fn no_modules_form_a_cycle(lab: &Lab) -> Result<()> {
    let sample = lab.new_folder("source")?;
    fs_err::create_dir(sample.join("c"))?;
    for (file, code) in [
        ("lib.rs", "mod a;\npub use a::{A, Z};"),
        ("a.rs", "use super::{b::{self, B}, e};"),
        ("b.rs", "fn f() { crate::c::g() }"),
        ("c/inner.rs", "use super::super::A;"),
        ("d.rs", "use crate::a;"),
        ("e.rs", "// crate::a\n#[cfg(test)]\nmod tests { use crate::a; }"),
    ] {
        fs_err::write(sample.join(file), code)?;
    }
    let found = cycles(&sample, "crate::")?;
    ensure!(found.len() == 1 && found[0].ends_with(r#"["a", "b", "c"]"#), "the check itself is wrong: {found:?}");

    for folder in shipped_sources()? {
        let found = cycles(&folder, "crate::")?;
        ensure!(found.is_empty(), "these modules use each other; move what they share below them: {found:#?}");
    }
    Ok(())
}

fn only_the_os_crate_knows_the_system(_: &Lab) -> Result<()> {
    const MARKS: [&str; 9] =
        ["nix::", "libc::", "os::unix", "os::fd", "signal::unix", "net::Unix", "(unix", "(windows", "target_os"];
    let mut folders = shipped_sources()?;
    folders.retain(|folder| !folder.ends_with("os/src"));
    while let Some(folder) = folders.pop() {
        for entry in fs_err::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                folders.push(path);
                continue;
            }
            let code = code(&path)?;
            let found = MARKS.into_iter().find(|mark| code.contains(mark));
            ensure!(found.is_none(), "{} uses {found:?}; move that into the os crate", path.display());
        }
    }
    Ok(())
}

fn shipped_sources() -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for entry in fs_err::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))? {
        let root = entry?.path();
        folders.extend((stem(&root) != "lab").then(|| root.join("src")));
    }
    ensure!(folders.len() > 10, "the crates were not found");
    Ok(folders)
}

/// Those in this folder, whose module is `path`, and in the folders under it.
fn cycles(folder: &Path, path: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
    let mut owners = BTreeMap::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?.path();
        let name = stem(&entry);
        if ROOTS.contains(&&*name) {
            // A name that the folder's own module imports from a child is that child's.
            for import in code(&entry)?.split("use ").skip(1).filter_map(|rest| rest.split(';').next()) {
                let mut words = import.split(|c| !is_word(c)).filter(|word| !word.is_empty()).map(str::to_owned);
                let child = words.next().unwrap_or_default();
                owners.extend(words.map(|word| (word, child.clone())));
            }
            continue;
        }
        if entry.is_dir() {
            found.extend(cycles(&entry, &format!("{path}{name}::"))?);
        }
        collect_uses(&entry, path, 1, uses.entry(name).or_default())?;
    }
    let owner = |name: &String| if uses.contains_key(name) { Some(name.clone()) } else { owners.get(name).cloned() };
    let edges = uses.iter().flat_map(|(user, names)| names.iter().filter_map(owner).map(|used| (user.clone(), used)));
    let mut edges: BTreeSet<_> = edges.filter(|(user, used)| user != used).collect();
    for _ in 0..uses.len() {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        edges.retain(|(from, to)| used.contains(from) && users.contains(to));
    }
    if !edges.is_empty() {
        let members: BTreeSet<_> = edges.iter().map(|(user, _)| user).collect();
        found.push(format!("{}: {:?}", folder.display(), Vec::from_iter(members)));
    }
    Ok(found)
}

/// Adds the names that a module, `depth` levels under the one at `path`, takes from that one.
fn collect_uses(module: &Path, path: &str, depth: usize, names: &mut BTreeSet<String>) -> Result<()> {
    if module.is_dir() {
        for entry in fs_err::read_dir(module)? {
            let entry = entry?.path();
            collect_uses(&entry, path, depth + usize::from(stem(&entry) != "mod"), names)?;
        }
        return Ok(());
    }
    let code = code(module)?;
    for prefix in [path, &"super::".repeat(depth)] {
        for (at, _) in code.match_indices(prefix).filter(|(at, _)| !code[..*at].ends_with(':')) {
            names.extend(heads(&code[at + prefix.len()..]));
        }
    }
    Ok(())
}

/// The first word of a path, or of each path in a group.
fn heads(paths: &str) -> Vec<String> {
    let head = |path: &str| path.trim_start().chars().take_while(|c| is_word(*c)).collect();
    let mut heads = vec![head(paths)];
    let mut depth = 0;
    for (at, c) in paths.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (..=0, _) => break,
            (1, '{' | ',') => heads.push(head(&paths[at + 1..])),
            _ => {}
        }
    }
    heads
}

/// Without comments and tests.
fn code(file: &Path) -> Result<String> {
    if file.extension().is_none_or(|it| it != "rs") || stem(file) == "tests" {
        return Ok(String::new());
    }
    let text = fs_err::read_to_string(file)?;
    let lines = text.lines().take_while(|line| !line.starts_with("mod tests {"));
    Ok(lines.filter_map(|line| line.split("//").next()).collect::<Vec<_>>().join("\n"))
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
