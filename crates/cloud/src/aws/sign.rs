//! SigV4, by the official signer.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::Request;
use kreach_net::Failure;

use super::Aws;

pub(crate) struct Signer<'a> {
    pub credentials: Credentials,
    pub region: &'a str,
    pub service: &'a str,
    pub time: SystemTime,
}

impl Signer<'_> {
    /// Signs in the query if `expires` is given, else in the headers.
    pub(crate) fn sign(self, request: &mut Request<Bytes>, expires: Option<Duration>) -> Result<(), Failure> {
        let failed = |error: &dyn std::fmt::Display| Failure::invalid(format!("cannot sign an AWS request: {error}"));
        let mut settings = SigningSettings::default();
        if expires.is_some() {
            settings.signature_location = SignatureLocation::QueryParams;
            settings.expires_in = expires;
        }
        if self.service == "s3" {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let identity = self.credentials.into();
        let builder = SigningParams::builder().identity(&identity).region(self.region).name(self.service);
        let params = builder.time(self.time).settings(settings).build().map_err(|error| failed(&error))?;
        let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body());
        let signable = SignableRequest::new(request.method().as_str(), request.uri().to_string(), headers, body)
            .map_err(|error| failed(&error))?;
        let (instructions, _) = sign(signable, &params.into()).map_err(|error| failed(&error))?.into_parts();
        instructions.apply_to_request_http1x(request);
        Ok(())
    }
}

impl Aws {
    /// Adds signature headers for the service with this signing name.
    pub async fn sign(&self, service: &str, request: &mut Request<Bytes>) -> Result<(), Failure> {
        let credentials = self.credentials().await?;
        Signer { credentials, region: self.region(), service, time: SystemTime::now() }.sign(request, None)
    }
}
