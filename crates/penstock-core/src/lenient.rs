//! Reading fields as other languages write them.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, Visitor};

/// Reads `null` as the default, since Go writes it for an empty slice or map.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Reads text that may have been cut inside a character. What is not Unicode becomes U+FFFD.
///
/// It is not for a key or a name, since two different ones could become the same.
pub fn mended_text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    from.deserialize_option(MendedText)
}

struct MendedText;

impl<'de> Visitor<'de> for MendedText {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_none<E: Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        // Asked for bytes, `serde_json` lets half of a surrogate pair through.
        from.deserialize_bytes(self)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(text.to_owned()))
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            // One surrogate is three invalid chunks in a row.
            let begins_a_run = text.is_empty() || !chunk.valid().is_empty();
            if begins_a_run && !chunk.invalid().is_empty() {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(Some(text))
    }
}
