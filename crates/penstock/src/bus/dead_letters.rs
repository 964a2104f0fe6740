//! Dead letters.

use penstock_core::api::{DeadLetter, DeadLetterFilter, Page, Paging, Result};
use penstock_core::delivery::Action;

use super::Bus;
use crate::message::StoredMessage;

/// Each action returns how many dead letters it changed, once that is on disk. It passes over one
/// that a worker has at that moment. If it is interrupted, each is either changed or untouched.
impl Bus {
    /// Lists dead letters, oldest first.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        paging: &Paging,
    ) -> Result<Page<DeadLetter<StoredMessage>>> {
        self.engine.dead_letters(filter, paging).await
    }

    /// One dead letter.
    pub async fn dead_letter(&self, id: &str) -> Result<DeadLetter<StoredMessage>> {
        self.engine.dead_letter(id).await
    }

    /// Gives dead letters back to their subscriptions, with fresh attempts.
    pub async fn retry_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.engine.act_on_dead_letters(filter, Action::Retry).await
    }

    /// Says that dead letters were handled by other means. Each counts as an ack.
    pub async fn resolve_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.engine.act_on_dead_letters(filter, Action::Resolve).await
    }

    /// Drops dead letters. Subscriptions that come after theirs skip those messages.
    pub async fn discard_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.engine.act_on_dead_letters(filter, Action::Discard).await
    }
}
