//! Environment variables, as the vendors' tools read them.

/// A variable's value. An empty one counts as not set, since CI systems export unset secrets that way.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
