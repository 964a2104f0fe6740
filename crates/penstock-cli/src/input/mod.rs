//! Reading JSON from files and pipes, as people save and send it.

mod field;
mod keyed;
mod text;
mod values;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use penstock_core::limits;

use crate::failure::{Failure, Outcome};
pub use field::FieldPath;
pub use keyed::{KeyedLines, Record};
pub use values::{Arrays, Values};

/// Reads a flag's `NAME=VALUE`, or `NAME: VALUE`.
pub fn parse_header(text: &str) -> Result<(String, String), String> {
    let at = text.find(['=', ':']).ok_or("write it as NAME=VALUE")?;
    let (name, rest) = text.split_at(at);
    let value = rest.strip_prefix(':').map_or(&rest[1..], str::trim_start);
    Ok((name.to_owned(), value.to_owned()))
}

/// Reads a small text file.
pub fn read_text(path: &Path) -> Outcome<String> {
    let text = File::open(path).map_err(Failure::new).and_then(|file| read_all_text(file, 1));
    text.map_err(|failure| failure.at(path.display()))
}

/// Reads text to its end, unless there is too much of it.
pub fn read_all_text(source: impl Read, most_mib: usize) -> Outcome<String> {
    let mut text = text::Text::new(source);
    while text.fill()? {
        if text.window().len() > most_mib << 20 {
            return Err(Failure::new(format!("the file is over {most_mib} MiB")));
        }
    }
    Ok(text.window().to_owned())
}

/// Reads a file that holds one JSON document.
pub fn read_document(path: &Path) -> Outcome<serde_json::Value> {
    let read = || {
        let file = File::open(path).map_err(Failure::new)?;
        let mut values = Values::new(file, Arrays::Whole, limits::REQUEST_BYTES);
        let (_, json) = values.next()?.ok_or_else(|| Failure::new("the file is empty"))?;
        let document = serde_json::from_str(json.get()).map_err(Failure::new)?;
        match values.next()? {
            None => Ok(document),
            Some((line, _)) => Err(Failure::new("a second document begins here").on_line(line)),
        }
    };
    read().map_err(|failure| failure.at(path.display()))
}
