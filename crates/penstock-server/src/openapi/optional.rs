//! How the optional fields of requests are described.

use serde_json::{Value, json};

/// Lets each optional field be null, and moves its default out of the keyword `default`. With that,
/// one generator of clients makes the field required, and another always sends it.
pub(super) fn describe(object: &mut Value) {
    let required = object.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let fields = object.get_mut("properties").and_then(Value::as_object_mut);
    for (name, field) in fields.into_iter().flatten() {
        if field.is_object() && !required.contains(&json!(name)) {
            move_default(field);
            allow_null(field);
        }
    }
}

fn move_default(field: &mut Value) {
    let Some(default) = take(field, "default") else { return };
    if !default.is_null() {
        let meaning = field.get("description").and_then(Value::as_str).unwrap_or_default();
        field["description"] = format!("{meaning}\n\nDefault: `{default}`.").trim().into();
    }
    field["x-default"] = default;
}

fn allow_null(field: &mut Value) {
    if let Some(reference) = take(field, "$ref") {
        field["anyOf"] = json!([{"$ref": reference}, {"type": "null"}]);
    } else if let Some(kind) = field.get_mut("type").filter(|kind| kind.is_string()) {
        *kind = json!([kind, "null"]);
    }
}

fn take(schema: &mut Value, keyword: &str) -> Option<Value> {
    schema.as_object_mut()?.remove(keyword)
}
