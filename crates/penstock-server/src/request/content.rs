//! A request's headers as text, and its body as JSON.

use std::fmt::Display;

use axum::http::{HeaderMap, HeaderValue, header};
use penstock::{Error, Result};
use penstock_core::limits::quote;
use penstock_core::payload::media_type;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::nulls::NullsLeftOut;

/// What curl sends with `-d` unless it is told otherwise.
const FORM_TYPE: &str = "application/x-www-form-urlencoded";

/// The content type, if the sender chose one.
pub(crate) fn stated_type(headers: &HeaderMap) -> Result<Option<&str>> {
    let text = headers.get(header::CONTENT_TYPE).map(|value| header_text("content-type", value));
    let is_default = |it: &&str| it.is_empty() || media_type(it).eq_ignore_ascii_case(FORM_TYPE);
    Ok(text.transpose()?.filter(|it| !is_default(it)))
}

pub(crate) fn header_text<'a>(name: &str, value: &'a HeaderValue) -> Result<&'a str> {
    std::str::from_utf8(value.as_bytes())
        .map_err(|_| Error::invalid(format!("the header {name} is not UTF-8")))
}

/// Parses a body whose type refuses unknown fields. An empty body is `{}`.
pub(crate) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let text = match std::str::from_utf8(body) {
        Ok(text) => text,
        Err(fault) => {
            // The bad bytes may all be in text that is mended, such as a nack's reason.
            let is_object = body.trim_ascii_start().starts_with(b"{");
            let mended = is_object.then(|| serde_json::from_slice(body).ok()).flatten();
            return mended.ok_or_else(|| Error::invalid(format!("the body is not UTF-8: {fault}")));
        }
    };
    let text = if text.trim_ascii().is_empty() { "{}" } else { text };
    // Serde would also read a struct from an array of its fields.
    if !text.trim_ascii_start().starts_with('{') {
        return Err(Error::invalid("the body must be a JSON object"));
    }
    // Tracking the path is slow, so it is done only to explain a failure.
    serde_json::from_str(text).map_err(|error| {
        let traced =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        match traced {
            Err(error) => shorten(&error).with_index(entry_to_blame(&error)),
            Ok(_) => shorten(&error),
        }
    })
}

/// The entry of a batch in which an error lies. A body that was cut short is no entry's fault.
fn entry_to_blame(error: &serde_path_to_error::Error<serde_json::Error>) -> Option<usize> {
    const BATCHES: [&str; 5] = ["messages", "ack", "nack", "extend", "release"];
    let mut path = error.path().iter();
    let (Segment::Map { key }, Segment::Seq { index }) = (path.next()?, path.next()?) else {
        return None;
    };
    (BATCHES.contains(&key.as_str()) && !error.inner().is_eof()).then_some(*index)
}

/// Reads a type that tolerates unknown fields, as its clients need, and refuses them here.
pub(crate) fn from_value<T: Serialize + DeserializeOwned>(mut value: Value) -> Result<T> {
    make_integers(&mut value);
    let read: T = read_known(&value)?.map_err(|error| shorten(&error))?;
    match array_for_object(&value, &serde_json::to_value(&read).unwrap_or_default()) {
        Some(field) => Err(Error::invalid(format!("{} must be an object", quote(field)))),
        None => Ok(read),
    }
}

/// JSON has one kind of number, and some languages write any quotient as `50.0`.
fn make_integers(value: &mut Value) {
    const LARGEST_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    if let Value::Object(members) = value {
        members.iter_mut().filter(|it| it.0 != "schema").for_each(|it| make_integers(it.1));
    } else if let Some(number) = value.as_f64().filter(|_| value.is_f64())
        && number.fract() == 0.0
        && (0.0..=LARGEST_EXACT).contains(&number)
    {
        *value = (number as u64).into();
    }
}

/// Finds a field where Serde has read a struct from an array of its fields.
fn array_for_object<'a>(given: &'a Value, read: &Value) -> Option<&'a str> {
    given.as_object()?.iter().find_map(|(field, given)| {
        let pairs: Vec<_> = match (given, &read[field]) {
            (Value::Array(given), Value::Array(read)) => given.iter().zip(read).collect(),
            pair => vec![pair],
        };
        pairs.into_iter().find_map(|(given, read)| {
            if given.is_array() && read.is_object() {
                Some(field.as_str())
            } else {
                array_for_object(given, read)
            }
        })
    })
}

/// Refuses unknown fields, and leaves any other fault to the caller.
pub(crate) fn read_known<T: DeserializeOwned>(value: &Value) -> Result<Result<T, impl Display>> {
    let mut unknown = None;
    let mut note =
        |path: serde_ignored::Path| _ = unknown.get_or_insert(path.to_string().replace("?.", ""));
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
        NullsLeftOut(value),
        &mut note,
    ));
    match unknown {
        Some(field) => Err(Error::invalid(format!("unknown field {}", quote(&field)))),
        None => Ok(parsed),
    }
}

/// Serde's errors repeat the offending text, which can be megabytes.
pub(crate) fn shorten(error: &impl Display) -> Error {
    let mut detail = error.to_string();
    if detail.len() > 1000 {
        let middle =
            detail.floor_char_boundary(500)..detail.floor_char_boundary(detail.len() - 300);
        detail.replace_range(middle, "...");
    }
    Error::invalid(detail)
}
