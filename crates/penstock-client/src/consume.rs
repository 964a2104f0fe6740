//! Pulling messages and settling their leases.

use http::Method;
use serde::de::DeserializeOwned;

use crate::request::Request;
use crate::{Client, Delivery, Pull, Pulled, Result, Settle, Settled};

impl Client {
    /// Leases up to `max` messages: those that are ready as soon as any is, or none after `wait`.
    ///
    /// If the reply is lost or this future is dropped, what it had leased comes again after the
    /// ack timeout.
    pub async fn pull(&self, subscription: &str, pull: &Pull) -> Result<Pulled<Delivery>> {
        self.pull_as(subscription, pull).await
    }

    /// As [`Client::pull`], but reads each delivery's JSON object as a type of the caller's. One
    /// with only `payload` and `receipt` parses each payload once, and copies no other field.
    pub async fn pull_as<D: DeserializeOwned>(
        &self,
        subscription: &str,
        pull: &Pull,
    ) -> Result<Pulled<D>> {
        self.call(pull_request(subscription, pull)?).await
    }

    /// Acks, nacks, extends and releases leases. After a retry, a receipt that the lost attempt
    /// settled is reported as stale, and an ack also in `already_acked`.
    pub async fn settle(&self, subscription: &str, settle: &Settle) -> Result<Settled> {
        self.call(settle_request(subscription, settle)?).await
    }
}

pub(crate) fn pull_request(subscription: &str, pull: &Pull) -> Result<Request> {
    pull.validate()?;
    let request = Request::new(Method::POST, &["subscriptions", subscription, "pull"])?;
    Ok(Request { wait: pull.wait, ..request.json(pull)?.repeatable() })
}

pub(crate) fn settle_request(subscription: &str, settle: &Settle) -> Result<Request> {
    let request = Request::new(Method::POST, &["subscriptions", subscription, "ack"])?;
    Ok(request.json(settle)?.repeatable())
}
