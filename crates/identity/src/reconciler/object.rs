//! The little that is kept of each mapping in the cluster, including the marks that coveo's operator (built on kopf)
//! left on it.

use k8s_openapi::api::core::v1::ObjectReference;
use kreach_aws_auth::principal::Key;
use kreach_k8s::{confirmation, is_paused};
use kreach_operator::Context;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::{Api, Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::annotations::{OverrideAnnotation, OverrideAnnotations};
use crate::Mapping;
use crate::mapping::{IAMIdentityMapping, MappingSpec, MappingStatus};

const KOPF_FINALIZER: &str = "kopf.zalando.org/KopfFinalizerMarker";
const KOPF_LAST_HANDLED: &str = "kopf.zalando.org/last-handled-configuration";

/// Mappings are read untyped, as one that does not fit the type would fail the whole list.
pub(super) fn api(context: &Context) -> Api<DynamicObject> {
    Api::all_with(context.client(), &ApiResource::erase::<IAMIdentityMapping>(&()))
}

/// One pass can hold several changes, so the annotation takes a list.
pub(super) fn confirmations(object: &ObjectMeta) -> Vec<String> {
    confirmation(object).into_iter().flat_map(|list| list.split(',')).map(|digest| digest.trim().to_owned()).collect()
}

#[derive(Debug, Clone)]
pub(super) struct MappingObject {
    pub mapping: Mapping,
    pub revision: Revision,
    pub is_deleted: bool,
    pub status: MappingStatus,
    /// The annotations that it has, spent or not.
    pub overrides: OverrideAnnotations,
    pub confirmed: Vec<String>,
    resource_version: Option<String>,
    finalizers: Vec<String>,
    was_handled_by_kopf: bool,
}

/// One spec of one object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Revision {
    pub uid: Option<String>,
    pub generation: Option<i64>,
}

impl From<DynamicObject> for MappingObject {
    fn from(object: DynamicObject) -> Self {
        let spec = MappingSpec::deserialize(&object.data["spec"]).unwrap_or_default();
        let handled =
            object.annotations().get(KOPF_LAST_HANDLED).and_then(|text| serde_json::from_str::<Value>(text).ok());
        let mapping = Mapping {
            name: object.name_any(),
            paused: is_paused(&object.metadata),
            inherited: handled
                .as_ref()
                .is_some_and(|handled| MappingSpec::deserialize(&handled["spec"]).is_ok_and(|old| old == spec)),
            spec,
            ..Mapping::default()
        };
        let is_set =
            |it: &OverrideAnnotation| object.annotations().get(it.annotation()).is_some_and(|value| value == "true");
        let overrides = OverrideAnnotation::ALL.into_iter().filter(is_set).collect();
        let metadata = object.metadata;
        Self {
            mapping,
            overrides,
            confirmed: confirmations(&metadata),
            revision: Revision { uid: metadata.uid, generation: metadata.generation },
            is_deleted: metadata.deletion_timestamp.is_some(),
            status: MappingStatus::deserialize(&object.data["status"]).unwrap_or_default(),
            resource_version: metadata.resource_version,
            finalizers: metadata.finalizers.unwrap_or_default(),
            was_handled_by_kopf: handled.is_some(),
        }
    }
}

impl MappingObject {
    /// Whether a plan could differ for the two. Our own writes of the status do not count.
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        let marks = |object: &Self| {
            (object.is_deleted, object.mapping.paused, object.mapping.inherited, object.finalizers.len())
        };
        self.revision != other.revision
            || marks(self) != marks(other)
            || self.overrides != other.overrides
            || self.confirmed != other.confirmed
    }

    pub(super) fn key(&self) -> Option<Key> {
        Some(self.mapping.spec.principal().ok()?.key())
    }

    pub(super) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(IAMIdentityMapping::api_version(&()).into()),
            kind: Some(IAMIdentityMapping::kind(&()).into()),
            name: Some(self.mapping.name.clone()),
            uid: self.revision.uid.clone(),
            ..ObjectReference::default()
        }
    }

    /// A merge patch that removes kopf's finalizer, if there is anything to remove. Its record of the last spec goes
    /// only once the mapping is in effect: until then, it is what marks the mapping as inherited.
    pub(super) fn without_kopf(&self, is_in_effect: bool) -> Option<Value> {
        let others: Vec<_> = self.finalizers.iter().filter(|finalizer| *finalizer != KOPF_FINALIZER).collect();
        let mut metadata = json!({ "resourceVersion": self.resource_version, "finalizers": others });
        let forgets = is_in_effect && self.was_handled_by_kopf;
        if forgets {
            metadata["annotations"] = json!({ KOPF_LAST_HANDLED: null });
        }
        (forgets || others.len() < self.finalizers.len()).then(|| json!({ "metadata": metadata }))
    }
}
