//! Dead letters.

use std::sync::Arc;

use penstock_core::api::{Cause, DeadLetter, DeadLetterFilter, Page, Paging, Result};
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
        self.operate(filter, Action::Retry, None).await
    }

    /// Says that dead letters were handled by other means. Each counts as an ack.
    pub async fn resolve_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.operate(filter, Action::Resolve, None).await
    }

    /// Drops dead letters. Subscriptions that come after theirs skip those messages.
    pub async fn discard_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.operate(filter, Action::Discard, None).await
    }

    /// Publishes dead letters to a topic, with their keys and headers, and then drops them. It passes
    /// over those that are being retried.
    pub async fn redirect_dead_letters(&self, filter: &DeadLetterFilter, to: &str) -> Result<u64> {
        self.operate(filter, Action::Redirect, Some(to.to_owned())).await
    }

    /// Lists the causes of the dead letters of one subscription or of all, the commonest first.
    pub async fn causes(&self, subscription: Option<&str>, paging: &Paging) -> Result<Page<Cause>> {
        self.engine.causes(subscription, paging).await
    }

    async fn operate(
        &self,
        filter: &DeadLetterFilter,
        action: Action,
        to: Option<String>,
    ) -> Result<u64> {
        let (engine, filter) = (Arc::clone(&self.engine), filter.clone());
        self.change(async move { engine.operate(&filter, action, to.as_deref()).await }).await
    }
}
