//! Reading JSON from files and pipes, as people save and send it.

mod field;
mod text;
mod values;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::Path;

use penstock_core::limits;

use crate::failure::{Failure, Outcome};
pub use field::FieldPath;
pub use values::{Arrays, Values};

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
