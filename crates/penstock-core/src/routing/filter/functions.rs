//! The functions and methods that take one value. Throughout, `None` is an evaluation error.

use super::budget::Budget;
use super::time;
use super::tree::Unary;
use super::value::{Shared, Value};

/// Numbers and times are much slower to parse or print than text is to copy.
const CONVERSION_STEPS: usize = 8;

pub(super) fn apply<'a>(
    function: Unary,
    operand: Value<'a>,
    budget: &mut Budget,
) -> Option<Value<'a>> {
    Some(match (function, &operand) {
        (Unary::Type, _) => Value::Type(type_name(&operand)),
        (Unary::Negate, Value::Int(number)) => Value::Int(number.checked_neg()?),
        (Unary::Negate, Value::Double(number)) => Value::Double(-number),
        (Unary::Negate, Value::Duration(nanos)) => Value::Duration(nanos.checked_neg()?),
        (Unary::Size, _) => Value::Int(size(&operand, budget)?.try_into().ok()?),
        (Unary::Get(part), Value::Timestamp(time)) => Value::Int(part.of_timestamp(*time, 0)?),
        (Unary::Get(part), Value::Duration(nanos)) => Value::Int(part.of_duration(*nanos)?),
        (Unary::Bool, Value::Bool(_))
        | (Unary::Bytes, Value::Bytes(_))
        | (Unary::String, Value::Text(_))
        | (Unary::Timestamp, Value::Timestamp(_))
        | (Unary::Duration, Value::Duration(_)) => operand,
        (Unary::Bytes, Value::Text(text)) => Value::Bytes(match text {
            Shared::Borrowed(text) => Shared::Borrowed(text.as_bytes()),
            Shared::Made(text) => Shared::Made(text.clone().into()),
        }),
        (Unary::LowerAscii, Value::Text(text)) => {
            budget.make_text(text.len())?;
            Value::text(text.to_ascii_lowercase())
        }
        (Unary::UpperAscii, Value::Text(text)) => {
            budget.make_text(text.len())?;
            Value::text(text.to_ascii_uppercase())
        }
        (Unary::String, _) => {
            budget.spend(CONVERSION_STEPS)?;
            budget.read(operand.byte_length())?;
            let text = print(&operand)?;
            budget.make_text(text.len())?;
            Value::text(text)
        }
        (_, Value::Text(text)) => {
            budget.spend(CONVERSION_STEPS + text.len())?;
            parse(function, text)?
        }
        _ => convert_number(function, &operand)?,
    })
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null_type",
        Value::Bool(_) => "bool",
        Value::Int(_) => "int",
        Value::Uint(_) => "uint",
        Value::Double(_) => "double",
        Value::Text(_) => "string",
        Value::Bytes(_) => "bytes",
        Value::List(_) => "list",
        Value::Map(_) => "map",
        Value::Type(_) => "type",
        Value::Timestamp(_) => "google.protobuf.Timestamp",
        Value::Duration(_) => "google.protobuf.Duration",
    }
}

fn size(value: &Value, budget: &mut Budget) -> Option<usize> {
    match value {
        Value::Text(text) => budget.read(text.len()).map(|()| text.chars().count()),
        Value::Bytes(bytes) => Some(bytes.len()),
        Value::List(items) => Some(items.len()),
        Value::Map(entries) => Some(entries.len()),
        _ => None,
    }
}

fn print(value: &Value) -> Option<String> {
    Some(match value {
        Value::Bool(value) => value.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Bytes(bytes) => str::from_utf8(bytes).ok()?.into(),
        Value::Timestamp(time) => format!("{time}Z"),
        Value::Duration(nanos) => time::print_duration(*nanos),
        _ => return None,
    })
}

fn parse(function: Unary, text: &str) -> Option<Value<'static>> {
    match (function, text) {
        (Unary::Bool, "1" | "t" | "true" | "TRUE" | "True") => Some(Value::Bool(true)),
        (Unary::Bool, "0" | "f" | "false" | "FALSE" | "False") => Some(Value::Bool(false)),
        (Unary::Int, _) => text.parse().ok().map(Value::Int),
        (Unary::Uint, _) => text.parse().ok().map(Value::Uint),
        (Unary::Double, _) => text.parse().ok().map(Value::Double),
        (Unary::Timestamp, _) => time::parse_timestamp(text).map(Value::Timestamp),
        (Unary::Duration, _) => time::parse_duration(text).map(Value::Duration),
        _ => None,
    }
}

fn convert_number(function: Unary, value: &Value) -> Option<Value<'static>> {
    match (function, value) {
        (Unary::Double, _) => value.as_double().map(Value::Double),
        (Unary::Int, Value::Timestamp(time)) => Some(Value::Int(time::to_seconds(*time))),
        // CEL leaves out both ends of the range, where a double cannot tell what was meant.
        (Unary::Int, &Value::Double(number)) => {
            (number.abs() < i64::MAX as f64).then_some(Value::Int(number as i64))
        }
        (Unary::Uint, &Value::Double(number)) => {
            (0.0..u64::MAX as f64).contains(&number).then_some(Value::Uint(number as u64))
        }
        (Unary::Int, _) => value.as_whole()?.try_into().ok().map(Value::Int),
        (Unary::Uint, _) => value.as_whole()?.try_into().ok().map(Value::Uint),
        (Unary::Timestamp, _) => {
            time::from_seconds(value.as_whole()?.try_into().ok()?).map(Value::Timestamp)
        }
        _ => None,
    }
}
