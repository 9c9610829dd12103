//! Secrets Manager, Parameter Store and KMS: the three calls that read a secret.

use std::collections::BTreeMap;

use base64::prelude::*;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::Deserialize;
use serde_json::json;

use super::{Aws, Operation, Service, ssm};

const SECRETS_MANAGER: Service = Service { id: "Secrets Manager", name: "secretsmanager" };
const KMS: Service = Service { id: "KMS", name: "kms" };

/// The region that an ARN names. Plain names have none.
pub fn region_of(id: &str) -> Option<&str> {
    id.strip_prefix("arn:")?.split(':').nth(2).filter(|region| !region.is_empty())
}

/// The current version of a secret, whether it was stored as text or as binary.
pub async fn secret_value(aws: &Aws, id: &str) -> Result<SecretSlice<u8>, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Reply {
        secret_string: Option<SecretString>,
        secret_binary: Option<SecretString>,
    }
    let operation = Operation::read(SECRETS_MANAGER, "GetSecretValue", id);
    let reply = aws.json(&operation, "secretsmanager", &json!({ "SecretId": id })).await;
    match reply.map_err(|error| with_region_hint(error.into(), aws))? {
        Reply { secret_string: Some(text), .. } => Ok(text.expose_secret().as_bytes().to_vec().into()),
        Reply { secret_binary: Some(encoded), .. } => decoded(&operation, &encoded),
        _ => Err(Failure::missing(format!("the secret {id} has no value"))),
    }
}

/// A parameter's value, decrypted if it is a `SecureString`.
pub async fn parameter(aws: &Aws, name: &str) -> Result<SecretString, Failure> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(rename = "Parameter")]
        parameter: Parameter,
    }
    #[derive(Deserialize)]
    struct Parameter {
        #[serde(rename = "Value")]
        value: SecretString,
    }
    let operation = Operation::read(ssm::SSM, "GetParameter", name);
    let reply =
        aws.json::<Reply>(&operation, ssm::TARGET_PREFIX, &json!({ "Name": name, "WithDecryption": true })).await;
    Ok(reply.map_err(|error| with_region_hint(error.into(), aws))?.parameter.value)
}

/// Decrypts under a symmetric key. The ciphertext names its key, so `key` serves only for messages.
pub async fn decrypt(
    aws: &Aws,
    key: &str,
    ciphertext: &[u8],
    context: &BTreeMap<String, String>,
) -> Result<SecretSlice<u8>, Failure> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(rename = "Plaintext")]
        plaintext: SecretString,
    }
    let operation = Operation::read(KMS, "Decrypt", key);
    let mut input = json!({ "CiphertextBlob": BASE64_STANDARD.encode(ciphertext) });
    if !context.is_empty() {
        input["EncryptionContext"] = json!(context);
    }
    decoded(&operation, &aws.json::<Reply>(&operation, "TrentService", &input).await?.plaintext)
}

fn decoded(operation: &Operation, encoded: &SecretString) -> Result<SecretSlice<u8>, Failure> {
    let bytes = BASE64_STANDARD.decode(encoded.expose_secret());
    bytes.map(Into::into).map_err(|_| Failure::invalid(format!("the reply to {} is not base64", operation.action())))
}

fn with_region_hint(failure: Failure, aws: &Aws) -> Failure {
    match failure.kind {
        kreach_net::FailureKind::Missing => {
            failure.with_hint(format!("check the name, the account, and that it is in {}", aws.region()))
        }
        _ => failure,
    }
}
