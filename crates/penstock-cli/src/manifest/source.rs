//! A TOML file as a JSON tree, with the line of everything in it.

use std::collections::BTreeMap;

use serde_json::{Map, Number, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::failure::{Failure, Outcome};

/// The keys that lead to a value. An array's are its indexes.
pub type Keys = Vec<String>;

pub struct Source {
    pub tree: Value,
    lines: BTreeMap<Keys, u64>,
}

struct Reader {
    line_ends: Vec<usize>,
    lines: BTreeMap<Keys, u64>,
}

impl Source {
    pub fn parse(text: &str) -> Outcome<Self> {
        // A string of several lines must not differ with the system that checked the file out.
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let mut reader = Reader { line_ends, lines: BTreeMap::new() };
        // The parser's own report quotes the line, which may hold a secret.
        let table = DeTable::parse(text).map_err(|error| {
            let line = reader.line(error.span().map_or(0, |span| span.start));
            let failure =
                Failure::new(format!("this is not TOML: {}", error.message())).on_line(line);
            let written = text.lines().nth(line as usize - 1).unwrap_or_default();
            match written.chars().find(is_lookalike) {
                Some(odd) => failure.hint(format!(
                    "the line has U+{:04X}, which only looks like a space or a quotation mark",
                    u32::from(odd)
                )),
                None => failure,
            }
        })?;
        let tree = reader.table(table.get_ref(), &mut Vec::new())?;
        Ok(Self { tree, lines: reader.lines })
    }

    /// The line of a value or, if it is not written, of the nearest table around it.
    pub fn line(&self, keys: &[String]) -> u64 {
        (1..=keys.len()).rev().find_map(|end| self.lines.get(&keys[..end])).map_or(1, |line| *line)
    }

    pub fn get(&self, keys: &[String]) -> Option<&Value> {
        keys.iter().try_fold(&self.tree, |value, key| match value {
            Value::Array(items) => items.get(key.parse::<usize>().ok()?),
            other => other.get(key),
        })
    }

    /// The keys of everything inside a table, at any depth.
    pub fn inside<'a>(&'a self, table: &'a [String]) -> impl Iterator<Item = &'a Keys> {
        let after = self.lines.range(table.to_vec()..).map(|(keys, _)| keys);
        after.take_while(|keys| keys.starts_with(table)).skip(1)
    }
}

/// What a word processor or a web page puts in place of ASCII.
fn is_lookalike(c: &char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{2018}'..='\u{201f}'))
}

impl Reader {
    fn line(&self, offset: usize) -> u64 {
        self.line_ends.partition_point(|end| *end < offset) as u64 + 1
    }

    fn table(&mut self, table: &DeTable, keys: &mut Keys) -> Outcome<Value> {
        let mut members = Map::new();
        for (key, value) in table {
            let name = key.get_ref().to_string();
            members.insert(name.clone(), self.member(name, key.span().start, value, keys)?);
        }
        Ok(members.into())
    }

    fn member(
        &mut self,
        key: String,
        offset: usize,
        value: &Spanned<DeValue>,
        keys: &mut Keys,
    ) -> Outcome<Value> {
        let line = self.line(offset);
        let out_of_range = || Failure::new("this number is out of range").on_line(line);
        keys.push(key);
        self.lines.insert(keys.clone(), line);
        let value = match value.get_ref() {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Boolean(flag) => (*flag).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Integer(it) => {
                // Counts go up to `u64::MAX`, which is beyond what TOML promises.
                let number = i128::from_str_radix(it.as_str(), it.radix()).ok();
                number.and_then(Number::from_i128).ok_or_else(out_of_range)?.into()
            }
            DeValue::Float(it) => {
                it.as_str().parse().ok().and_then(Number::from_f64).ok_or_else(out_of_range)?.into()
            }
            DeValue::Array(items) => (items.iter().enumerate())
                .map(|(index, item)| self.member(index.to_string(), item.span().start, item, keys))
                .collect::<Outcome<_>>()?,
            DeValue::Table(table) => self.table(table, keys)?,
        };
        keys.pop();
        Ok(value)
    }
}
