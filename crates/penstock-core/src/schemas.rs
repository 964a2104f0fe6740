//! JSON Schemas of the values that are written as text.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::api::Start;

/// Stands for a timestamp.
#[derive(JsonSchema)]
#[schemars(inline, description = "", extend("format" = "date-time"))]
pub struct Time(pub String);

/// Stands for a duration.
#[derive(JsonSchema)]
#[schemars(description = "A duration such as `250ms`, `30s`, `1h30m` or `7d`, up to 100 years.")]
pub struct Duration(pub String);

impl JsonSchema for Start {
    fn schema_name() -> Cow<'static, str> {
        "Start".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Where a new subscription begins: `latest`, `earliest` or a time.",
            "type": "string",
            "anyOf": [
                {"type": "string", "enum": ["latest", "earliest"]},
                {"type": "string", "format": "date-time"},
            ],
        })
    }
}
