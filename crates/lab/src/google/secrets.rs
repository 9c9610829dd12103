//! Secret Manager.

use std::collections::HashMap;
use std::sync::Mutex;

use base64::prelude::*;
use serde_json::json;

use super::PROJECT;
use super::call::{Call, ok};
use crate::lock;
use crate::serve::Response;

#[derive(Default)]
pub struct Secrets(Mutex<HashMap<String, Vec<Vec<u8>>>>);

impl Secrets {
    pub fn add_version(&self, name: &str, value: impl Into<Vec<u8>>) {
        lock(&self.0).entry(name.to_owned()).or_default().push(value.into());
    }

    pub(super) fn answer(&self, call: &Call) -> Option<Response> {
        let ("GET", ["v1", "projects", PROJECT, "secrets", name, "versions", last]) = (&*call.method, &call.path()[..])
        else {
            return None;
        };
        let secrets = lock(&self.0);
        let versions = secrets.get(*name)?;
        let number = match last.strip_suffix(":access")? {
            "latest" => versions.len(),
            number => number.parse().ok()?,
        };
        let value = versions.get(number.checked_sub(1)?)?;
        Some(ok(&json!({
            "name": format!("projects/1000/secrets/{name}/versions/{number}"),
            "payload": { "data": BASE64_STANDARD.encode(value), "dataCrc32c": crc32c(value).to_string() },
        })))
    }
}

fn crc32c(bytes: &[u8]) -> u32 {
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    let shift = |crc: u32, _| (crc >> 1) ^ (POLYNOMIAL * (crc & 1));
    !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))
}
