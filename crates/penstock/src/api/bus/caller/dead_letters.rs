//! Dead letters. The rights to one are the rights to its subscription.

use std::fmt::Display;

use penstock_core::access::{Kind, Operation};
use penstock_core::api::Action::{self, Operate, Publish, Read};
use penstock_core::api::{
    Cause, DeadLetter, DeadLetterFilter, Error, Page, Paging, RawJson, Result,
};
use penstock_core::delivery::{self, LaneId};

use super::{Caller, NO_NAME, endpoint};
use crate::base::ids::DeadLetterId;
use crate::base::message::StoredMessage;
use crate::ops::dead_letters::Order;

/// An action is refused, with nothing changed, if it chooses a dead letter of a subscription that
/// the token may not operate. A retry by `endpoint` alone chooses among its own only.
impl<R: Display> Caller<R> {
    /// Lists the dead letters that the token may read.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        paging: &Paging,
    ) -> Result<Page<DeadLetter<StoredMessage>>> {
        let work = || async {
            self.check_filter(Read, filter.subscription.as_deref())?;
            let is_shown = |name: &str, lane| self.may_read(name, lane);
            let mut page = self.bus.dead_letters_where(filter, paging, is_shown).await?;
            page.items.iter_mut().for_each(|entry| self.narrow(entry));
            Ok(page)
        };
        self.run(Operation::ListDeadLetters, NO_NAME, work).await
    }

    /// Lists the causes of the dead letters that the token may read.
    pub async fn causes(&self, subscription: Option<&str>, paging: &Paging) -> Result<Page<Cause>> {
        let work = || async {
            self.check_filter(Read, subscription)?;
            self.bus
                .causes_where(subscription, paging, |name, lane| self.may_read(name, lane))
                .await
        };
        self.run(Operation::ListCauses, NO_NAME, work).await
    }

    /// One dead letter.
    pub async fn dead_letter(&self, id: &str) -> Result<DeadLetter<StoredMessage>> {
        let work = || async {
            let mut entry = self.bus.dead_letter(id).await?;
            let name = &entry.subscription;
            if !DeadLetterId::parse(id).is_some_and(|id| self.may_read(name, id.lane)) {
                // To a customer, another's dead letter and one that does not exist look the same.
                if self.rights.relies_on_endpoint_for(Read) {
                    return Err(Error::not_found("dead letter", id));
                }
                let what = "this dead letter's subscription";
                self.rights.check_unnamed(Read, Kind::Subscription, name, what)?;
            }
            self.narrow(&mut entry);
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
        let operation = if order.is_plain_retry() {
            Operation::RetryDeadLetters
        } else {
            Operation::ActOnDeadLetters
        };
        let work = || async {
            match filter.subscription.as_deref() {
                Some(name) if !operation.is_open_to_endpoint() => {
                    self.rights.check(Operate, Kind::Subscription, name)?
                }
                named => self.check_filter(Operate, named)?,
            }
            if let Some(topic) = &order.target {
                self.rights.check(Publish, Kind::Topic, topic)?;
            }
            self.bus.operate_within(self.rights.clone(), filter, order).await
        };
        self.run(operation, NO_NAME, work).await
    }

    fn may_read(&self, subscription: &str, lane: LaneId) -> bool {
        self.bus.parts().operator.reaches(&self.rights, Read, subscription, lane)
    }

    /// Leaves out what `read` shows of a dead letter and `endpoint` does not.
    fn narrow(&self, entry: &mut DeadLetter<StoredMessage>) {
        if !self.rights.allows(Read, Kind::Subscription, &entry.subscription) {
            let config = self
                .bus
                .parts()
                .catalog
                .subscription(&entry.subscription)
                .ok()
                .map(|it| it.config());
            endpoint::narrow_dead_letter(entry, config.as_ref().map(|it| &it.record.settings));
        }
    }

    /// A forbidden name is refused whether or not it has dead letters.
    fn check_filter(&self, action: Action, subscription: Option<&str>) -> Result<()> {
        let refused = subscription.filter(|name| !self.rights.allows_or_endpoint(action, name));
        refused.map_or(Ok(()), |name| self.rights.check(action, Kind::Subscription, name))
    }
}
