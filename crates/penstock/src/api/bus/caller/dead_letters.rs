//! Dead letters. The rights to one are the rights to its subscription.

use std::fmt::Display;

use penstock_core::access::{Kind, Operation};
use penstock_core::api::Action::{self, Operate, Publish, Read};
use penstock_core::api::{Cause, DeadLetter, DeadLetterFilter, Page, Paging, RawJson, Result};
use penstock_core::delivery;

use super::{Caller, NO_NAME};
use crate::base::message::StoredMessage;
use crate::ops::dead_letters::Order;

/// An action is refused, with nothing changed, if it chooses a dead letter of a subscription that
/// the token may not operate.
impl<R: Display> Caller<R> {
    /// Lists the dead letters that the token may read.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        paging: &Paging,
    ) -> Result<Page<DeadLetter<StoredMessage>>> {
        let work = || async {
            self.check_filter(Read, filter.subscription.as_deref())?;
            self.bus.dead_letters_where(filter, paging, |name| self.may_read(name)).await
        };
        self.run(Operation::ListDeadLetters, NO_NAME, work).await
    }

    /// Lists the causes of the dead letters that the token may read.
    pub async fn causes(&self, subscription: Option<&str>, paging: &Paging) -> Result<Page<Cause>> {
        let work = || async {
            self.check_filter(Read, subscription)?;
            self.bus.causes_where(subscription, paging, |name| self.may_read(name)).await
        };
        self.run(Operation::ListCauses, NO_NAME, work).await
    }

    /// One dead letter.
    pub async fn dead_letter(&self, id: &str) -> Result<DeadLetter<StoredMessage>> {
        let work = || async {
            let entry = self.bus.dead_letter(id).await?;
            let what = "this dead letter's subscription";
            self.rights.check_unnamed(Read, Kind::Subscription, &entry.subscription, what)?;
            Ok(entry)
        };
        self.run(Operation::GetDeadLetter, NO_NAME, work).await
    }

    /// Gives dead letters back to their subscriptions, or one with a corrected payload.
    pub async fn retry_dead_letters(
        &self,
        filter: &DeadLetterFilter,
        payload: Option<RawJson>,
    ) -> Result<u64> {
        self.operate(filter, Order { json: payload, ..delivery::Action::Retry.into() }).await
    }

    /// Says that dead letters were handled by other means, or one with a result.
    pub async fn resolve_dead_letters(
        &self,
        filter: &DeadLetterFilter,
        result: Option<RawJson>,
    ) -> Result<u64> {
        self.operate(filter, Order { json: result, ..delivery::Action::Resolve.into() }).await
    }

    /// Drops dead letters.
    pub async fn discard_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.operate(filter, delivery::Action::Discard.into()).await
    }

    /// Moves dead letters to a topic that the token may publish to.
    pub async fn redirect_dead_letters(&self, filter: &DeadLetterFilter, to: &str) -> Result<u64> {
        self.operate(
            filter,
            Order { target: Some(to.to_owned()), ..delivery::Action::Redirect.into() },
        )
        .await
    }

    async fn operate(&self, filter: &DeadLetterFilter, order: Order) -> Result<u64> {
        let work = || async {
            self.check_filter(Operate, filter.subscription.as_deref())?;
            if let Some(topic) = &order.target {
                self.rights.check(Publish, Kind::Topic, topic)?;
            }
            self.bus.operate_within(self.rights.clone(), filter, order).await
        };
        self.run(Operation::ActOnDeadLetters, NO_NAME, work).await
    }

    fn may_read(&self, subscription: &str) -> bool {
        self.rights.allows(Read, Kind::Subscription, subscription)
    }

    /// A forbidden name is refused whether or not it has dead letters.
    fn check_filter(&self, action: Action, subscription: Option<&str>) -> Result<()> {
        subscription.map_or(Ok(()), |name| self.rights.check(action, Kind::Subscription, name))
    }
}
