//! The URLs of Pulumi's back ends and keys, which follow the Go Cloud Development Kit.

use std::collections::BTreeMap;

use kreach_cloud::aws::AwsSettings;

/// `SCHEME://PATH?OPTIONS`. It is split by hand, because a path here may be an ARN or start with `~`.
pub(super) struct ResourceUrl<'a> {
    pub scheme: &'a str,
    pub path: &'a str,
    pub options: BTreeMap<String, String>,
}

impl<'a> ResourceUrl<'a> {
    pub(super) fn parse(url: &'a str) -> Self {
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        Self { scheme, path, options: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect() }
    }

    pub(super) fn option(&self, name: &str) -> Option<String> {
        self.options.get(name).filter(|value| !value.is_empty()).cloned()
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.options.get(name).is_some_and(|value| is_true(value))
    }

    pub(super) fn aws_settings(&self) -> AwsSettings {
        AwsSettings { region: self.option("region"), profile: self.option("profile"), role_arn: self.option("role") }
    }
}

/// As Go's `strconv.ParseBool` has it.
pub(super) fn is_true(value: &str) -> bool {
    matches!(value, "1" | "t" | "T" | "true" | "True" | "TRUE")
}
