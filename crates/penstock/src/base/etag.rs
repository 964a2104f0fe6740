//! Tags for settings, and changes that are made only if the settings still have a given tag.

use std::sync::Arc;

use penstock_core::api::{self, ErrorKind};
use penstock_core::limits::quote;
use serde::Serialize;

use super::error::{Error, Result};
use super::seal::Sealer;

/// The tag of the settings of the thing with this id, as an `ETag` header has it.
///
/// It is worked out from the settings, so every node agrees on it and nothing is stored. It is keyed,
/// because some settings are secret, and a plain hash would let a reader test guesses at them.
pub(crate) fn etag(root: &Sealer, id: u64, settings: &impl Serialize) -> String {
    let json = serde_json::to_vec(&("etag", id, settings)).expect("settings are plain data");
    format!("\"{:016x}\"", root.fingerprint(&json))
}

/// The value of an `If-Match` header: `*`, or tags with commas between. The default always holds.
#[derive(Clone, Default)]
pub(crate) struct IfMatch(Option<Arc<str>>);

impl IfMatch {
    pub fn new(tags: &str) -> Self {
        Self(Some(tags.into()))
    }

    /// Works out new settings under the condition. A change that was made from old settings is told
    /// so, and not what else is wrong with it. If there is no such thing, `edit` may say that first.
    pub fn edit<T>(
        &self,
        what: &str,
        name: &str,
        current: Option<String>,
        edit: impl FnOnce() -> api::Result<T>,
    ) -> Result<T> {
        if current.is_some() {
            self.check(what, name, current)?;
            return Ok(edit()?);
        }
        let edited = edit()?;
        self.check(what, name, None).map(|()| edited)
    }

    /// Refuses a change unless the condition holds. `current` is the present tag, or `None` if there
    /// is no such thing. It must be read under the lock that the change is made under.
    pub fn check(&self, what: &str, name: &str, current: Option<String>) -> Result<()> {
        let Some(tags) = self.0.as_deref().map(str::trim) else { return Ok(()) };
        let problem = match current {
            None => format!("there is no {what} {name}"),
            Some(tag) if tags == "*" || tags.split(',').any(|it| it.trim() == tag) => return Ok(()),
            Some(_) if tags.starts_with('"') => {
                format!("the settings of {what} {name} have changed; read them again")
            }
            Some(_) => format!("{} is not an ETag, with its quotes and with no W/", quote(tags)),
        };
        Err(Error::new(ErrorKind::PreconditionFailed, format!("If-Match is false: {problem}")))
    }
}
