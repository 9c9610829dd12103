//! Resource Manager's ids.

use std::fmt;
use std::str::FromStr;

use kreach_net::Failure;

use crate::path_segment;

/// `/subscriptions/S/resourceGroups/G/providers/NAMESPACE/TYPE/NAME`, perhaps with more `TYPE/NAME` pairs.
#[derive(Debug, Clone)]
pub struct ResourceId {
    segments: Vec<String>,
}

impl ResourceId {
    /// `kind` is the namespace and the type, such as `Microsoft.Network/bastionHosts`.
    pub fn new(subscription: &str, group: &str, kind: &str, name: &str) -> Result<Self, Failure> {
        for (what, value) in [("subscription", subscription), ("resource group", group), ("resource", name)] {
            if !is_segment(value) {
                return Err(Failure::invalid(format!(
                    "the name of the Azure {what} is empty, or holds a slash or a space"
                )));
            }
        }
        format!("/subscriptions/{subscription}/resourceGroups/{group}/providers/{kind}/{name}").parse()
    }

    pub fn subscription(&self) -> &str {
        &self.segments[1]
    }

    pub fn group(&self) -> &str {
        &self.segments[3]
    }

    pub fn name(&self) -> &str {
        &self.segments[self.segments.len() - 1]
    }

    pub fn is_a(&self, kind: &str) -> bool {
        self.segments.len() == 8 && self.segments[5..7].join("/").eq_ignore_ascii_case(kind)
    }

    /// Escaped for a URL.
    pub(super) fn path(&self) -> String {
        self.segments.iter().flat_map(|segment| ["/".to_owned(), path_segment(segment)]).collect()
    }
}

fn is_segment(text: &str) -> bool {
    let forbidden = |character: char| character == '/' || character.is_control() || character.is_whitespace();
    !matches!(text, "" | "." | "..") && !text.contains(forbidden)
}

/// Errors do not quote the text: a reference to the wrong output can put a secret here.
impl FromStr for ResourceId {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let segments: Vec<_> = text.trim().trim_matches('/').split('/').map(str::to_owned).collect();
        let fixed = [(0, "subscriptions"), (2, "resourceGroups"), (4, "providers")];
        let well_formed = segments.len() >= 8
            && segments.len() % 2 == 0
            && segments.iter().all(|segment| is_segment(segment))
            && fixed.iter().all(|(at, word)| segments[*at].eq_ignore_ascii_case(word));
        if !well_formed {
            return Err(Failure::invalid("the value is not an Azure resource id")
                .with_hint("one looks like /subscriptions/S/resourceGroups/G/providers/NAMESPACE/TYPE/NAME"));
        }
        Ok(Self { segments })
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.segments.join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_in_any_case_and_with_nested_types() {
        let id: ResourceId =
            "/SUBSCRIPTIONS/s/resourcegroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/set/virtualMachines/3\n"
                .parse()
                .unwrap();
        assert_eq!((id.subscription(), id.group(), id.name()), ("s", "g", "3"));
        assert!(!id.is_a("Microsoft.Compute/virtualMachineScaleSets"));
    }

    #[test]
    fn a_name_cannot_change_the_url() {
        for name in ["..", "a/b/c", "", "a\r\nb"] {
            assert!(ResourceId::new("s", "g", "N/t", name).is_err(), "{name}");
        }
        let path = ResourceId::new("s", "é(1)", "N/t", "a?b#c").unwrap().path();
        assert_eq!(path, "/subscriptions/s/resourceGroups/%C3%A9%281%29/providers/N/t/a%3Fb%23c");
    }
}
