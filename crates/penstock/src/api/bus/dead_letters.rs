//! Dead letters.

use std::sync::Arc;

use penstock_core::access::Rights;
use penstock_core::api::{Cause, DeadLetter, DeadLetterFilter, Page, Paging, RawJson, Result};
use penstock_core::delivery::{Action, LaneId};

use super::Bus;
use crate::base::message::StoredMessage;
use crate::ops::dead_letters::Order;

/// Each action returns how many dead letters it changed, once that is on disk. It passes over one
/// that a worker has at that moment. If it is interrupted, each is either changed or untouched.
impl Bus {
    /// Lists dead letters, oldest first.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        paging: &Paging,
    ) -> Result<Page<DeadLetter<StoredMessage>>> {
        self.dead_letters_where(filter, paging, |_, _| true).await
    }

    /// Lists only the dead letters of the subscriptions whose names and lanes pass a test.
    pub(super) async fn dead_letters_where(
        &self,
        filter: &DeadLetterFilter,
        paging: &Paging,
        is_shown: impl Fn(&str, LaneId) -> bool,
    ) -> Result<Page<DeadLetter<StoredMessage>>> {
        Ok(self.parts().operator.list(filter, paging, is_shown).await?)
    }

    /// One dead letter.
    pub async fn dead_letter(&self, id: &str) -> Result<DeadLetter<StoredMessage>> {
        Ok(self.parts().operator.get(id).await?)
    }

    /// Gives dead letters back to their subscriptions, with fresh attempts. Those of a deleted
    /// subscription go to the one that has its name now.
    pub async fn retry_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.operate_within(Rights::all().into(), filter, Action::Retry.into()).await
    }

    /// Retries the one dead letter in the filter's `ids` with a corrected payload, in the original's
    /// place in its key's order. Only its own subscription gets the correction.
    pub async fn retry_dead_letter_with(
        &self,
        filter: &DeadLetterFilter,
        payload: RawJson,
    ) -> Result<u64> {
        let order = Order { json: Some(payload), ..Action::Retry.into() };
        self.operate_within(Rights::all().into(), filter, order).await
    }

    /// Resolves the one dead letter in the filter's `ids`, with a result for its dependents.
    pub async fn resolve_dead_letter_with(
        &self,
        filter: &DeadLetterFilter,
        result: RawJson,
    ) -> Result<u64> {
        let order = Order { json: Some(result), ..Action::Resolve.into() };
        self.operate_within(Rights::all().into(), filter, order).await
    }

    /// Says that dead letters were handled by other means. Each counts as an ack.
    pub async fn resolve_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.operate_within(Rights::all().into(), filter, Action::Resolve.into()).await
    }

    /// Drops dead letters. Subscriptions that come after theirs skip those messages.
    pub async fn discard_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.operate_within(Rights::all().into(), filter, Action::Discard.into()).await
    }

    /// Publishes dead letters to a topic, with their keys and headers, and then drops them. It passes
    /// over those that are being retried.
    pub async fn redirect_dead_letters(&self, filter: &DeadLetterFilter, to: &str) -> Result<u64> {
        let order = Order { target: Some(to.to_owned()), ..Action::Redirect.into() };
        self.operate_within(Rights::all().into(), filter, order).await
    }

    /// Lists the causes of the dead letters of one subscription or of all, the commonest first.
    pub async fn causes(&self, subscription: Option<&str>, paging: &Paging) -> Result<Page<Cause>> {
        self.causes_where(subscription, paging, |_, _| true).await
    }

    /// Lists only the causes of the subscriptions whose names and lanes pass a test.
    pub(super) async fn causes_where(
        &self,
        subscription: Option<&str>,
        paging: &Paging,
        is_shown: impl Fn(&str, LaneId) -> bool,
    ) -> Result<Page<Cause>> {
        Ok(self.parts().operator.causes(subscription, is_shown, paging).await?)
    }

    /// Changes nothing unless `rights` allow it for every dead letter that the filter chooses.
    pub(super) async fn operate_within(
        &self,
        rights: Arc<Rights>,
        filter: &DeadLetterFilter,
        order: Order,
    ) -> Result<u64> {
        let operator = Arc::clone(&self.parts().operator);
        let filter = filter.clone();
        self.change(async move { operator.operate(&filter, &order, &rights).await }).await
    }
}
