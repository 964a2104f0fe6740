//! Publishing, consuming and reading messages, and the memory that requests take.

use std::fmt::Display;

use penstock_core::access::{Kind, Operation};
use penstock_core::api::{
    Action, Browse, Message, Page, Paging, Published, Pull, Pulled, Result, Settle, Settled, Trace,
};

use super::{Caller, Holder, NO_NAME, no_token};
use crate::base::intake::{Purpose, Reservation, check_endpoint_body};
use crate::base::message::{Delivery, StoredMessage};
use crate::consume::WorkerPlace;

impl<R: Display> Caller<R> {
    /// The largest payload that the bus accepts. Anyone may ask.
    pub fn max_message_bytes(&self) -> usize {
        self.bus.max_message_bytes()
    }

    /// Grows a reservation to cover a body of this size.
    ///
    /// It may be called for each piece of a body, so it leaves the check that the token still
    /// stands, which takes a lock, to the operation that the body is for.
    pub async fn reserve(
        &self,
        held: &mut Reservation,
        purpose: Purpose,
        bytes: usize,
    ) -> Result<()> {
        if purpose == Purpose::Settings
            && let Some(token) = self.customers_token()
        {
            let reserving =
                self.bus.parts().intake.reserve_for_endpoint(held, &token.body_turn, bytes);
            return reserving.await.map_err(|error| self.report(error.into()));
        }
        // A compressed body within that limit takes nothing from the pool that the operator uses.
        if purpose == Purpose::CompressedSettings && self.customers_token().is_some() {
            return check_endpoint_body(bytes).map_err(|error| self.report(error.into()));
        }
        self.check_purpose(purpose).map_err(|error| self.report(error))?;
        self.bus.reserve(held, purpose, bytes).await.map_err(|error| self.report(error))
    }

    /// What the front end gave as the request.
    #[doc(hidden)]
    pub fn request(&self) -> &R {
        &self.request
    }

    /// A token that has no use for a pool of memory must not be able to keep others out of it.
    fn check_purpose(&self, purpose: Purpose) -> Result<()> {
        if matches!(self.holder, Holder::Anonymous) {
            return Err(no_token());
        }
        let on_a_subscription = |action| self.rights.check_somewhere(action, Kind::Subscription);
        match purpose {
            Purpose::Publish | Purpose::CompressedPublish => {
                self.rights.check_somewhere(Action::Publish, Kind::Topic)
            }
            Purpose::Request | Purpose::CompressedRequest => on_a_subscription(Action::Consume),
            Purpose::Settings | Purpose::CompressedSettings => {
                let may_plan = self.rights.check_operation(Operation::DryRunApply, NO_NAME);
                may_plan.or_else(|_| on_a_subscription(Action::Operate))
            }
        }
    }

    /// Publishes a message, in the memory that was reserved for its request.
    pub async fn publish(
        &self,
        topic: &str,
        message: Message,
        memory: Reservation,
    ) -> Result<Published> {
        let work = || self.bus.publish_reserved(topic, message, Some(memory));
        self.run(Operation::Publish, topic, work).await
    }

    /// Publishes a batch, in the memory that was reserved for its request.
    pub async fn publish_batch(
        &self,
        topic: &str,
        messages: Vec<Message>,
        memory: Reservation,
    ) -> Result<Vec<Published>> {
        let work = || self.bus.publish_batch_reserved(topic, messages, Some(memory));
        self.run(Operation::Publish, topic, work).await
    }

    /// Leases messages, and reserves memory that is to be held until the reply has been sent. If
    /// the token ends while it waits, nothing stays leased.
    pub async fn pull(
        &self,
        subscription: &str,
        pull: Pull,
    ) -> Result<(Pulled<Delivery>, Reservation)> {
        let work = || self.pull_while_token_lasts(subscription, pull);
        self.run(Operation::Pull, subscription, work).await
    }

    async fn pull_while_token_lasts(
        &self,
        subscription: &str,
        pull: Pull,
    ) -> Result<(Pulled<Delivery>, Reservation)> {
        let pulling = self.bus.pull_reserved(subscription, pull, WorkerPlace::Remote);
        let Some(token) = self.token() else { return pulling.await };
        tokio::select! {
            biased;
            error = self.bus.token_ended(token) => Err(error),
            pulled = pulling => pulled,
        }
    }

    /// Acks, nacks, extends or releases leases.
    pub async fn settle(&self, subscription: &str, settle: Settle) -> Result<Settled> {
        self.run(Operation::Settle, subscription, || self.bus.settle(subscription, settle)).await
    }

    /// Lists a topic's stored messages.
    pub async fn browse(
        &self,
        topic: &str,
        browse: &Browse,
        paging: &Paging,
    ) -> Result<Page<StoredMessage>> {
        self.run(Operation::Browse, topic, || self.bus.browse(topic, browse, paging)).await
    }

    /// Says what became of a message at one subscription, or else at each that the token may inspect.
    pub async fn trace(
        &self,
        message_id: &str,
        subscription: Option<&str>,
    ) -> Result<Trace<StoredMessage>> {
        let work = || async {
            let may_read = |name: &str| self.rights.allows(Action::Read, Kind::Subscription, name);
            let trace = if let Some(name) = subscription {
                self.rights.check(Action::Inspect, Kind::Subscription, name)?;
                self.bus.parts().tracer.trace_at(message_id, name, may_read).await?
            } else {
                let is_shown = |name: &str| self.may_inspect(Kind::Subscription, name);
                self.bus.parts().tracer.trace(message_id, is_shown, may_read).await?
            };
            let topic = trace.message.topic();
            self.rights.check_unnamed(Action::Read, Kind::Topic, topic, "this message's topic")?;
            Ok(trace)
        };
        self.run(Operation::Trace, NO_NAME, work).await
    }
}
