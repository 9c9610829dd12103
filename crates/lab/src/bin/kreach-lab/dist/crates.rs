//! The crates that go into the binaries: their licences, most of which ask to go with every copy, and the SBOM.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::archive::Member;
use super::platform::{Platform, VERSION};
use crate::{cargo, read, workspace};

#[derive(Deserialize)]
pub(super) struct Crates {
    packages: Vec<Package>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    /// kreach's own have none.
    source: Option<String>,
    manifest_path: PathBuf,
}

impl Crates {
    pub(super) fn read() -> Result<Self> {
        Ok(serde_json::from_slice(&read(&mut cargo("metadata --locked --format-version=1"))?)?)
    }

    pub(super) fn licence_files(&self, platform: Platform) -> Result<Vec<Member>> {
        let mut crates_by_text = BTreeMap::<_, Vec<_>>::new();
        for package in self.used_on(&[platform])? {
            for text in package.licence_texts()? {
                let line = format!("{} {} ({})", package.name, package.version, package.licence());
                crates_by_text.entry(text).or_default().push(line);
            }
        }
        let rule = "=".repeat(80);
        let sections =
            crates_by_text.iter().map(|(text, crates)| format!("{rule}\n{}\n\n{text}\n\n", crates.join("\n")));
        Ok(vec![
            Member::file("LICENSE", fs_err::read(workspace().join("LICENSE"))?),
            Member::file("THIRD-PARTY", sections.collect::<String>()),
        ])
    }

    /// In CycloneDX's format.
    pub(super) fn bill_of_materials(&self, platforms: &[Platform]) -> Result<Vec<u8>> {
        let component = |package: &Package| {
            json!({
                "type": "library",
                "name": package.name,
                "version": package.version,
                "purl": format!("pkg:cargo/{}@{}", package.name, package.version.replace('+', "%2B")),
                "licenses": [{ "expression": package.licence() }],
            })
        };
        Ok(serde_json::to_vec_pretty(&json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.5",
            "version": 1,
            "metadata": { "component": { "type": "application", "name": "kreach", "version": VERSION } },
            "components": self.used_on(platforms)?.into_iter().map(component).collect::<Vec<_>>(),
        }))?)
    }

    fn used_on(&self, platforms: &[Platform]) -> Result<BTreeSet<&Package>> {
        let mut tree = cargo("tree --locked --package kreach --edges=normal --prefix=none");
        tree.args(platforms.iter().map(|platform| format!("--target={}", platform.target)));
        let tree = String::from_utf8(read(&mut tree)?)?;
        let used: BTreeSet<Vec<_>> = tree.lines().map(|line| line.split(' ').take(2).collect()).collect();
        let is_used = |package: &Package| used.contains(&vec![&*package.name, &format!("v{}", package.version)]);
        Ok(self.packages.iter().filter(|package| package.source.is_some() && is_used(package)).collect())
    }
}

impl Package {
    /// Old crates write `MIT/Apache-2.0`.
    fn licence(&self) -> String {
        self.license.as_deref().unwrap_or("NOASSERTION").replace(" / ", "/").replace('/', " OR ")
    }

    fn licence_texts(&self) -> Result<BTreeSet<String>> {
        let mut texts = BTreeSet::new();
        for entry in fs_err::read_dir(self.manifest_path.with_file_name(""))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            if path.is_file() && ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start)) {
                texts.insert(String::from_utf8_lossy(&fs_err::read(path)?).trim().to_owned());
            }
        }
        if texts.is_empty() {
            texts.insert("These crates name their licence but do not carry its text.".to_owned());
        }
        Ok(texts)
    }
}
