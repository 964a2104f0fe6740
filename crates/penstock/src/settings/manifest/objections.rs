//! The refusals that `force` overrides. It overrides all of them at once, so one error must tell of
//! all: whoever follows the advice of the first would otherwise never see the others.

use crate::base::error::{Error, Result};

/// How many are spelled out after the first.
const MOST_OTHERS: usize = 5;

#[derive(Default)]
pub(super) struct Objections(Vec<Error>);

impl Objections {
    pub fn add(&mut self, refusal: Error) {
        self.0.push(refusal);
    }

    pub fn refuse_if_any(self) -> Result<()> {
        let Some((first, others)) = self.0.split_first() else { return Ok(()) };
        if others.is_empty() {
            return Err(first.clone());
        }
        let mut detail = first.to_string();
        for other in others.iter().take(MOST_OTHERS) {
            detail += &format!("; also, {other}");
        }
        if others.len() > MOST_OTHERS {
            detail += &format!("; force would override {} more", others.len() - MOST_OTHERS);
        }
        Err(Error::conflict(detail))
    }
}
