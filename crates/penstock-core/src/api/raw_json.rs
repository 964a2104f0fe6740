//! JSON that is passed on as it was written.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Error, Result};
use crate::{limits, payload};

/// Any one JSON value, kept byte for byte, so that no number loses a digit.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct RawJson(
    #[cfg_attr(feature = "schemas", schemars(with = "serde_json::Value"))] Box<RawValue>,
);

impl RawJson {
    /// The JSON of a value.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let written = serde_json::value::to_raw_value(value);
        written.map(Self).map_err(|error| Error::invalid(format!("cannot write JSON: {error}")))
    }

    /// Takes the text of one value, less any space around it.
    pub fn from_text(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| Error::invalid(format!("not JSON: {error}")))
    }

    /// Its text.
    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// Parses it.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(self.text())
            .map_err(|error| Error::invalid(format!("cannot read the JSON: {error}")))
    }

    /// Checks that it may be the result of an ack.
    #[doc(hidden)]
    pub fn check_as_result(&self) -> Result<()> {
        let (bytes, most) = (self.text().len(), limits::RESULT_BYTES);
        if bytes > most {
            return Err(Error::invalid(format!("a result has at most {most} bytes, not {bytes}")));
        }
        payload::check_depth(self.text().as_bytes())
    }
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for RawJson {}
