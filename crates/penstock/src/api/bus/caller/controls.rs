//! An operator's controls on messages.

use std::fmt::Display;

use penstock_core::access::{Kind, Operation};
use penstock_core::api::{Action, Counted, Result, Skip};

use super::{Caller, NO_NAME};

impl<R: Display> Caller<R> {
    /// Discards some of a subscription's unsettled messages.
    pub async fn skip(&self, subscription: &str, skip: &Skip) -> Result<Counted> {
        self.run(Operation::Skip, subscription, || self.bus.skip(subscription, skip)).await
    }

    /// Cancels a delayed message of a topic that the token may publish to.
    pub async fn cancel(&self, message_id: &str, dry_run: bool) -> Result<()> {
        let work = || async {
            let message = self.bus.parts().controls.message(message_id).await?;
            let what = "this message's topic";
            self.rights.check_unnamed(Action::Publish, Kind::Topic, message.topic(), what)?;
            self.bus.cancel_message(message, dry_run).await
        };
        self.run(Operation::Cancel, NO_NAME, work).await
    }
}
