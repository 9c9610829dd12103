//! The schema of a status condition. k8s-openapi offers it only with the schema of every other type, which is slow to build.

use schemars::{Schema, SchemaGenerator, json_schema};

/// For `#[schemars(schema_with)]` on a `Vec<Condition>`.
pub fn conditions_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": {
            "type": "object",
            "description": "One aspect of this resource's state.",
            "required": ["lastTransitionTime", "message", "reason", "status", "type"],
            "properties": {
                "lastTransitionTime": { "type": "string", "format": "date-time", "description": "When the status last changed." },
                "message": { "type": "string", "description": "The reason, as a sentence." },
                "observedGeneration": { "type": "integer", "format": "int64", "description": "The generation that this describes." },
                "reason": { "type": "string", "description": "The reason, in CamelCase." },
                "status": { "type": "string", "description": "True, False or Unknown." },
                "type": { "type": "string", "description": "The aspect, such as Ready." },
            },
        },
    })
}
