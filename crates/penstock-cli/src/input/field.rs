//! A flag's path to a field of each payload.

use std::convert::Infallible;
use std::str::FromStr;

use serde_json::value::RawValue;

use crate::failure::{Failure, Outcome};

/// Member names or array indexes with dots between, such as `user.id` or `items.0.sku`.
#[derive(Debug, Clone)]
pub struct FieldPath(String);

impl FromStr for FieldPath {
    type Err = Infallible;

    fn from_str(path: &str) -> Result<Self, Infallible> {
        Ok(Self(path.to_owned()))
    }
}

impl FieldPath {
    /// A string's text, or a number or boolean exactly as it is written.
    pub fn text_in(&self, json: &RawValue) -> Outcome<String> {
        penstock_core::field::text_at(json, &self.0).map_err(Failure::new)
    }
}
