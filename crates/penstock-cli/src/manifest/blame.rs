//! Finding the line that a refusal is about. The bus names the topic or subscription first, and then
//! a setting or its value.

use penstock_client::Error;
use penstock_core::limits::quote;
use serde_json::Value;

use super::source::Keys;
use super::{ManifestFile, SECTIONS};
use crate::failure::Failure;

impl ManifestFile {
    /// The failure with its line, or the error again if it is not about anything in the file.
    pub fn blame(&self, error: Error) -> Result<Failure, Error> {
        let Some((table, cause)) = self.table_named(error.detail()) else { return Err(error) };
        let mentions = self.source.inside(&table).filter_map(|keys| {
            let value = self.source.get(keys).and_then(Value::as_str);
            let quoted = value.and_then(|text| cause.find(&quote(text)));
            let at = [find_word(cause, &keys[2..].join(".")), quoted].into_iter().flatten().min();
            Some((at?, keys))
        });
        let mut mentions: Vec<_> = mentions.collect();
        mentions.sort();
        // The first setting that is named, or whatever inside that is named too.
        let first = mentions.first().map_or(&table, |(_, keys)| keys);
        let inner = mentions.iter().map(|(_, keys)| *keys).filter(|keys| keys.starts_with(first));
        let keys = inner.max_by_key(|keys| keys.len()).unwrap_or(first);
        Ok(self.locate(keys, Failure::new(&error)))
    }

    fn table_named<'a>(&self, detail: &'a str) -> Option<(Keys, &'a str)> {
        let (kind, rest) = detail.split_once(' ')?;
        let section = SECTIONS.into_iter().find(|it| it.strip_suffix('s') == Some(kind))?;
        let names = self.source.tree[section].as_object()?.keys();
        let causes = names.filter_map(|it| Some((it, rest.strip_prefix(it)?.strip_prefix(": ")?)));
        let (name, cause) = causes.max_by_key(|(name, _)| name.len())?;
        Some((vec![section.to_owned(), name.clone()], cause))
    }
}

fn find_word(text: &str, word: &str) -> Option<usize> {
    let is_inner = |c: char| c.is_alphanumeric() || c == '_';
    let mut places = text.match_indices(word).map(|(at, _)| at);
    places.find(|at| {
        !text[..*at].ends_with(is_inner) && !text[at + word.len()..].starts_with(is_inner)
    })
}
