//! Taking one field out of JSON text, without building a tree.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::api::{Error, Result};
use crate::limits::quote;

/// A string's text, or a number or boolean exactly as it is written. `path` is member names or array
/// indexes with dots between, such as `user.id` or `items.0.sku`.
pub fn text_at(json: &RawValue, path: &str) -> Result<String> {
    let field = || format!("the field {}", quote(path));
    // People used to jq begin with a dot.
    let found = descend(json, path).or_else(|| descend(json, path.strip_prefix('.')?));
    let text = found.ok_or_else(|| Error::invalid(format!("{} is missing", field())))?.get();
    let kind = match text.as_bytes().first() {
        _ if text == "\"\"" => "empty",
        Some(b'"') => match serde_json::from_str(text) {
            Ok(text) => return Ok(text),
            Err(_) => "not valid Unicode",
        },
        Some(b'n') => "null",
        Some(b'{') => "an object",
        Some(b'[') => "an array",
        _ => return Ok(text.to_owned()),
    };
    Err(Error::invalid(format!("{} is {kind}; it must hold text or a number", field())))
}

fn descend<'a>(json: &'a RawValue, path: &str) -> Option<&'a RawValue> {
    let mut parser = serde_json::Deserializer::from_str(json.get());
    let (first, rest) = path.split_once('.').map_or((path, None), |(a, b)| (a, Some(b)));
    let child = if json.get().starts_with('[') {
        let elements: Vec<&RawValue> = serde::Deserialize::deserialize(&mut parser).ok()?;
        *elements.get(first.parse::<usize>().ok()?)?
    } else {
        // A member may have dots in its own name.
        match parser.deserialize_map(Members([path, first])).ok()? {
            [Some(whole), _] => return Some(whole),
            [None, child] => child?,
        }
    };
    rest.map_or(Some(child), |rest| descend(child, rest))
}

/// Finds the members with these names; of two with one name, the last.
#[derive(Clone, Copy)]
struct Members<'a>([&'a str; 2]);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = [Option<&'de RawValue>; 2];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = [None; 2];
        while let Some(index) = map.next_key_seed(IndexIn(self.0))? {
            let value = map.next_value()?;
            if let Some(index) = index {
                found[index] = Some(value);
            }
        }
        Ok(found)
    }
}

/// Reads a member's name as its index among these, with no allocation.
struct IndexIn<'a>([&'a str; 2]);

impl<'de> DeserializeSeed<'de> for IndexIn<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_bytes(self)
    }
}

impl Visitor<'_> for IndexIn<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a member's name")
    }

    fn visit_bytes<E>(self, name: &[u8]) -> Result<Self::Value, E> {
        Ok(self.0.iter().position(|wanted| wanted.as_bytes() == name))
    }
}
