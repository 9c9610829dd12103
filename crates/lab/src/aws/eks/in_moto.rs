//! Lets Terraform create an EKS cluster in moto, and puts a real API server behind it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::Cluster;
use crate::aws::{Call, Moto, Service};
use crate::serve::{self, Response};

/// Answers every EKS call, so serve it before [`Eks`](super::Eks).
pub struct CreatedInMoto {
    pub moto: Arc<Moto>,
    pub cluster: Arc<Cluster>,
}

impl Service for CreatedInMoto {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            if call.service != "eks" {
                return None;
            }
            let (mut head, body) = self.moto.clone().answer(call).await?.into_parts();
            let mut body: Value = serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).unwrap_or_default();
            if let Some(described) = body.get_mut("cluster") {
                described["endpoint"] = self.cluster.url().into();
                described["certificateAuthority"] = json!({ "data": self.cluster.ca_base64() });
            }
            head.headers.remove(http::header::CONTENT_LENGTH);
            Some(Response::from_parts(head, serve::json(200, &body).into_body()))
        })
    }
}
