//! Reads JSON straight into CEL values, borrowing strings and passing over unused fields.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// The value of a JSON text. If it is an object and `fields` is given, only those are kept.
pub(super) fn read<'v>(
    json: &'v [u8],
    fields: Option<&BTreeSet<String>>,
) -> Option<Box<dyn Val + 'v>> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let value = Reader { fields }.deserialize(&mut parser).ok()?;
    parser.end().ok().map(|()| value)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    fields: Option<&'a BTreeSet<String>>,
}

const WHOLE: Reader = Reader { fields: None };

/// A field's name, borrowed unless it holds an escape.
#[derive(serde::Deserialize)]
struct Name<'v>(#[serde(borrow)] std::borrow::Cow<'v, str>);

impl<'v> DeserializeSeed<'v> for Reader<'_> {
    type Value = Box<dyn Val + 'v>;

    fn deserialize<D: Deserializer<'v>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'v> Visitor<'v> for Reader<'_> {
    type Value = Box<dyn Val + 'v>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(value)))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Box::new(CelInt::from(value)))
    }

    /// Literals are signed, and CEL does no arithmetic between signed and unsigned.
    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        match i64::try_from(value) {
            Ok(signed) => self.visit_i64(signed),
            Err(_) => Ok(Box::new(CelUInt::from(value))),
        }
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Box::new(CelDouble::from(value)))
    }

    fn visit_borrowed_str<E: Error>(self, value: &'v str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(value)))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(value.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'v>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = array.next_element_seed(WHOLE)? {
            items.push(item);
        }
        Ok(Box::new(CelList::from(items)))
    }

    fn visit_map<A: MapAccess<'v>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut entries = HashMap::new();
        while let Some(Name(name)) = object.next_key()? {
            if self.fields.is_none_or(|fields| fields.contains(&*name)) {
                entries.insert(CelMapKey::String(name.into()), object.next_value_seed(WHOLE)?);
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Box::new(CelMap::from(entries)))
    }
}
