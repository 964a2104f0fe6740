//! Dead letters.

use std::sync::Arc;

use penstock_core::access::Kind;
use penstock_core::api::Action::{Operate, Publish, Read};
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
        self.check_filter(Read, filter.subscription.as_deref())?;
        self.engine.dead_letters(filter, paging, |name| self.may_read(name)).await
    }

    /// One dead letter.
    pub async fn dead_letter(&self, id: &str) -> Result<DeadLetter<StoredMessage>> {
        let entry = self.engine.dead_letter(id).await?;
        let what = "this dead letter's subscription";
        self.rights.check_unnamed(Read, Kind::Subscription, &entry.subscription, what)?;
        Ok(entry)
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
        self.check_filter(Read, subscription)?;
        let wanted = |name: &str| subscription.is_none_or(|it| it == name) && self.may_read(name);
        self.engine.causes(wanted, paging).await
    }

    fn may_read(&self, subscription: &str) -> bool {
        self.rights.allows(Read, Kind::Subscription, subscription)
    }

    /// A forbidden name is refused whether or not it has dead letters.
    fn check_filter(
        &self,
        action: penstock_core::api::Action,
        subscription: Option<&str>,
    ) -> Result<()> {
        subscription.map_or(Ok(()), |name| self.rights.check(action, Kind::Subscription, name))
    }

    async fn operate(
        &self,
        filter: &DeadLetterFilter,
        action: Action,
        to: Option<String>,
    ) -> Result<u64> {
        self.check_filter(Operate, filter.subscription.as_deref())?;
        to.iter().try_for_each(|topic| self.rights.check(Publish, Kind::Topic, topic))?;
        let (engine, rights, filter) =
            (Arc::clone(&self.engine), Arc::clone(&self.rights), filter.clone());
        self.change(async move { engine.operate(&filter, action, to.as_deref(), &rights).await })
            .await
    }
}
