//! Logging a step that is tried several times a second, and may fail for long.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use tokio::time::Instant;

use crate::base::error::Error;

/// How often a failure that goes on is logged again.
const LOG_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct FailureLog {
    last: Option<(Instant, Discriminant<Error>)>,
}

impl FailureLog {
    /// Logs a failure, unless one of its variant was logged lately.
    pub fn warn(&mut self, step: &str, error: &Error) {
        let variant = discriminant(error);
        if self.last.is_none_or(|(at, logged)| logged != variant || at.elapsed() >= LOG_EVERY) {
            tracing::warn!("{step}: {error}");
            self.last = Some((Instant::now(), variant));
        }
    }
}
