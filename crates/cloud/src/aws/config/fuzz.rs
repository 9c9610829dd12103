//! Fuzzes the shared config files.

use super::{Config, ini, split_words};
use crate::aws::Service;

/// Any file is read or refused at one of its lines, and words that are quoted again split the same.
pub fn config(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let sections = match ini::parse(&text) {
        Ok(sections) => sections,
        Err(error) => return assert!((1..=text.lines().count()).contains(&error.line), "{error:?}"),
    };
    let mut config = Config { selected: "default".to_owned(), ..Config::default() };
    for (heading, section) in sections {
        if let Some(words) = split_words(&heading) {
            let quoted: Vec<_> = words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
            assert_eq!(split_words(&quoted.join(" ")), Some(words));
        }
        config.add(&heading, section);
    }
    config.region();
    config.endpoint_url(Service { id: "STS", name: "sts" });
}
