//! Dead letters. The rights to one are the rights to its subscription.

use std::fmt::Display;

use penstock_core::access::{Kind, Operation};
use penstock_core::api::Action::{self, Operate, Publish, Read};
use penstock_core::api::{Cause, DeadLetter, DeadLetterFilter, Page, Paging, Result};
use penstock_core::delivery;

use super::{Caller, NO_NAME};
use crate::base::message::StoredMessage;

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

    /// Gives dead letters back to their subscriptions.
    pub async fn retry_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.operate(filter, delivery::Action::Retry, None).await
    }

    /// Says that dead letters were handled by other means.
    pub async fn resolve_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.operate(filter, delivery::Action::Resolve, None).await
    }

    /// Drops dead letters.
    pub async fn discard_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.operate(filter, delivery::Action::Discard, None).await
    }

    /// Moves dead letters to a topic that the token may publish to.
    pub async fn redirect_dead_letters(&self, filter: &DeadLetterFilter, to: &str) -> Result<u64> {
        self.operate(filter, delivery::Action::Redirect, Some(to)).await
    }

    async fn operate(
        &self,
        filter: &DeadLetterFilter,
        action: delivery::Action,
        to: Option<&str>,
    ) -> Result<u64> {
        let work = || async {
            self.check_filter(Operate, filter.subscription.as_deref())?;
            if let Some(topic) = to {
                self.rights.check(Publish, Kind::Topic, topic)?;
            }
            self.bus.operate_within(self.rights.clone(), filter, action, to).await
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
