//! Resending messages by their ids.

use std::fmt::Display;

use penstock_core::access::{Kind, Operation};
use penstock_core::api::{Action, Counted, Resend, Result};

use super::{Caller, endpoint};

impl<R: Display> Caller<R> {
    /// Delivers some messages that a subscription has had to it again.
    pub async fn resend(&self, subscription: &str, resend: &Resend) -> Result<Counted> {
        let work = || async { self.in_turn().await?.resend(subscription, resend).await };
        let mut counted = self.run(Operation::Resend, subscription, work).await?;
        if !self.rights.allows(Action::Operate, Kind::Subscription, subscription) {
            endpoint::narrow_resend(&mut counted);
        }
        Ok(counted)
    }
}
