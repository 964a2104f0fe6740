//! Reads JSON straight into values, borrowing strings and keeping only the fields that are wanted.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::value::Value;

/// What becomes of a top-level field of the payload.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::routing) enum Treatment {
    Keep,
    /// Its value reads as `null`, but fails wherever keeping it would, as on the number `1e999`.
    Check,
    /// It is left out, which is quickest.
    Skip,
}

/// The value of a JSON text. If it is an object, `treat` decides about each of its fields.
pub(in crate::routing) fn read<'v>(
    json: &'v [u8],
    treat: &dyn Fn(&str) -> Treatment,
) -> Option<Value<'v>> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let value = Reader { treat: Some(treat), keeps: true }.deserialize(&mut parser).ok()?;
    parser.end().ok().map(|()| value)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    treat: Option<&'a dyn Fn(&str) -> Treatment>,
    keeps: bool,
}

/// A field's name, borrowed unless it holds an escape.
#[derive(serde::Deserialize)]
struct Name<'v>(#[serde(borrow)] Cow<'v, str>);

impl<'v> DeserializeSeed<'v> for Reader<'_> {
    type Value = Value<'v>;

    fn deserialize<D: Deserializer<'v>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'v> Visitor<'v> for Reader<'_> {
    type Value = Value<'v>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Value::Int(value))
    }

    /// Literals are signed, and CEL does no arithmetic between signed and unsigned.
    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        Ok(i64::try_from(value).map_or(Value::Uint(value), Value::Int))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Value::Double(value))
    }

    fn visit_borrowed_str<E: Error>(self, value: &'v str) -> Result<Self::Value, E> {
        Ok(Value::text(value))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Self::Value, E> {
        Ok(if self.keeps { Value::text(value.to_owned()) } else { Value::Null })
    }

    fn visit_seq<A: SeqAccess<'v>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = array.next_element_seed(Reader { treat: None, ..self })? {
            if self.keeps {
                items.push(item);
            }
        }
        items.shrink_to_fit();
        Ok(if self.keeps { Value::list(items) } else { Value::Null })
    }

    fn visit_map<A: MapAccess<'v>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(Name(name)) = object.next_key()? {
            let treatment = self.treat.map_or(Treatment::Keep, |treat| treat(&name));
            if treatment == Treatment::Skip {
                object.next_value::<IgnoredAny>()?;
                continue;
            }
            let keeps = self.keeps && treatment == Treatment::Keep;
            let value = object.next_value_seed(Reader { treat: None, keeps })?;
            if self.keeps {
                entries.push((Value::text(name), if keeps { value } else { Value::Null }));
            }
        }
        entries.shrink_to_fit();
        Ok(if self.keeps { Value::map(entries) } else { Value::Null })
    }
}
