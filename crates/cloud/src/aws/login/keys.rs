//! Access keys that are written out, in variables or in a file. Half a pair is an error, and never skipped.

use aws_credential_types::Credentials;
use jiff::Timestamp;
use kreach_input::Text;
use kreach_net::Failure;

use crate::aws::config::{Section, expand, sections_at};
use crate::variable;

pub(super) fn from_variables() -> Result<Option<Credentials>, Failure> {
    let Some(id) = variable("AWS_ACCESS_KEY_ID") else { return Ok(None) };
    let secret = variable("AWS_SECRET_ACCESS_KEY").ok_or_else(|| {
        Failure::invalid("AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not").with_hint("set both, or neither")
    })?;
    let token = ["AWS_SECURITY_TOKEN", "AWS_SESSION_TOKEN"].into_iter().find_map(variable);
    let expiry = variable("AWS_CREDENTIAL_EXPIRATION").map(|text| expiry("AWS_CREDENTIAL_EXPIRATION", &text));
    Ok(Some(Credentials::new(id, secret, token, expiry.transpose()?.map(Into::into), "variables")))
}

/// The time that `whose` credentials end, if that is still to come. One with no zone is taken for UTC.
pub(super) fn expiry(whose: &str, text: &str) -> Result<Timestamp, Failure> {
    match parse_time(text) {
        Some(expiry) if expiry > Timestamp::now() => Ok(expiry),
        Some(expiry) => Err(Failure::denied(format!("by {whose}, the AWS credentials expired at {expiry:.0}"))
            .with_hint("renew the AWS credentials")),
        None => Err(Failure::invalid(format!("{whose} gives an expiry that is not a time"))
            .with_hint("one looks like 2030-01-31T12:00:00Z")),
    }
}

/// ISO 8601, where the AWS CLI has long written `UTC` for `Z`.
pub(super) fn parse_time(text: &str) -> Option<Timestamp> {
    text.parse().or_else(|_| format!("{}Z", text.trim_end_matches("UTC")).parse()).ok()
}

/// A key's id, secret and token all come from one file.
pub(super) fn from_section(name: &str, section: Option<&Section>) -> Result<Option<Credentials>, Failure> {
    let get = |key| section?.get(key);
    let Some(id) = get("aws_access_key_id") else { return Ok(None) };
    let secret =
        get("aws_secret_access_key").filter(|secret| !id.is_empty() && !secret.is_empty()).ok_or_else(|| {
            Failure::invalid(format!("the AWS profile `{name}` has only part of an access key"))
                .with_hint("give aws_access_key_id and aws_secret_access_key, both in the same file")
        })?;
    let token = get("aws_security_token").or(get("aws_session_token")).filter(|token| !token.is_empty());
    Ok(Some(Credentials::new(id, secret, token.map(str::to_owned), None, "profile")))
}

/// The files of the EC2 API tools and boto 2, which for the AWS CLI outrank a container's or an instance's role.
pub(super) fn from_legacy_files() -> Result<Option<Credentials>, Failure> {
    if let Some(keys) = from_ec2_credential_file()? {
        return Ok(Some(keys));
    }
    let defaults = || vec!["/etc/boto.cfg".to_owned(), "~/.boto".to_owned()];
    for path in std::env::var("BOTO_CONFIG").map_or_else(|_| defaults(), |path| vec![path]) {
        let sections = sections_at(&path)?;
        let section = sections.iter().find(|(heading, _)| heading == "Credentials").map(|(_, section)| section);
        if let Some(keys) = from_section(&path, section)? {
            return Ok(Some(Credentials::new(keys.access_key_id(), keys.secret_access_key(), None, None, "boto")));
        }
    }
    Ok(None)
}

fn from_ec2_credential_file() -> Result<Option<Credentials>, Failure> {
    let Some(path) = variable("AWS_CREDENTIAL_FILE") else { return Ok(None) };
    let invalid = |problem: String| {
        Failure::invalid(format!("AWS_CREDENTIAL_FILE: {problem}")).with_hint("correct the file, or unset the variable")
    };
    let text = Text::read(&expand(&path, &|_| None)?).map_err(|error| invalid(error.to_string()))?;
    let get = |key: &str| {
        let mut settings = text.as_str().lines().rev().filter_map(|line| line.split_once('='));
        settings.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
    };
    let Some(id) = get("AWSAccessKeyId") else { return Ok(None) };
    let secret = get("AWSSecretKey").ok_or_else(|| invalid(format!("{path} has no AWSSecretKey")))?;
    Ok(Some(Credentials::new(id, secret, None, None, "AWS_CREDENTIAL_FILE")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_time_is_read() {
        for text in
            ["2030-01-01T00:00:00Z", "2030-01-01T02:00:00+02:00", "2030-01-01T00:00:00UTC", "2030-01-01 00:00:00"]
        {
            assert_eq!(parse_time(text).unwrap().as_second(), 1_893_456_000, "{text}");
        }
    }
}
