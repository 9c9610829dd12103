//! The ways to name a function.

use std::fmt;
use std::str::FromStr;

use kreach_net::Failure;

use crate::aws::Aws;

/// A name, a partial ARN or an ARN, with or without `:ALIAS`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Function(String);

impl Function {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The region, if this is an ARN.
    pub fn region(&self) -> Option<&str> {
        self.0.strip_prefix("arn:")?.split(':').nth(2)
    }

    /// As an IAM policy names it.
    pub(super) fn resource(&self, aws: &Aws) -> String {
        let prefix = format!("arn:{}:lambda:{}", aws.partition().id, aws.region());
        match self.region() {
            Some(_) => self.0.clone(),
            None if self.0.contains(":function:") => format!("{prefix}:{self}"),
            None => format!("{prefix}:*:function:{self}"),
        }
    }
}

impl FromStr for Function {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:$".contains(&byte);
        if !(1..=256).contains(&text.len()) || text.starts_with('.') || !text.bytes().all(plain) {
            return Err(Failure::invalid("the function is neither a Lambda function's name nor an ARN")
                .with_hint("a name has only letters, digits, `-` and `_`, and may end in `:ALIAS`"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
