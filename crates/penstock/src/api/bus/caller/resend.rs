//! Resending messages by their ids.

use std::fmt::Display;

use penstock_core::access::Operation;
use penstock_core::api::{Counted, Resend, Result};

use super::Caller;

impl<R: Display> Caller<R> {
    /// Delivers some messages that a subscription has had to it again.
    pub async fn resend(&self, subscription: &str, resend: &Resend) -> Result<Counted> {
        self.run(Operation::Resend, subscription, || self.bus.resend(subscription, resend)).await
    }
}
