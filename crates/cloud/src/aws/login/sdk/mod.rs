//! The logins that the AWS SDK's providers do for kreach.

mod http;
mod metadata;
mod sso_token;

pub(super) use metadata::{container_credentials, instance_credentials, instance_region};
pub(super) use sso_token::renewed_sso_token;
