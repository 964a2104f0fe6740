//! The action `endpoint`, which stands in for parts of `inspect`, `subscribe`, `operate` and `read`.

use serde_json::{Value, json};

use super::Kind::Subscription;
use super::Rights;
use super::subscriptions::blocks_more;
use crate::api::{Action, Error, ErrorKind, Result, SubscriptionSettings};

impl Rights {
    /// Whether an action is allowed on a subscription, or `endpoint` stands in for it. It never does
    /// for one that is denied, since `admin` implies `endpoint` and must not get round its denies.
    pub fn allows_or_endpoint(&self, action: Action, subscription: &str) -> bool {
        let is_denied = || {
            let mut denies = self.denies.iter();
            denies.any(|clause| clause.applies(action, Subscription, |it| it.matches(subscription)))
        };
        self.allows(action, Subscription, subscription)
            || (self.allows(Action::Endpoint, Subscription, subscription) && !is_denied())
    }

    /// Whether `endpoint` is allowed on some subscription, and an action on none.
    pub fn relies_on_endpoint_for(&self, action: Action) -> bool {
        self.allows_somewhere(Action::Endpoint, Subscription)
            && !self.allows_somewhere(action, Subscription)
    }

    /// The settings to store when a holder of `endpoint` was `shown` some and asks for `wanted`.
    ///
    /// The request is compared with what was shown, so that no answer tells whether a guess at a
    /// hidden setting was right. Only the holder's own parts are taken from it, so a setting that is
    /// added later is out of its reach unless it is named here.
    pub fn endpoint_change(
        stored: &SubscriptionSettings,
        shown: &SubscriptionSettings,
        wanted: &SubscriptionSettings,
    ) -> Result<SubscriptionSettings> {
        let allowed = with_own_parts(shown, wanted);
        if allowed != *wanted {
            let setting = first_difference(&json!(allowed), &json!(wanted));
            return Err(forbidden(format!(
                "endpoint allows a change of webhook.url, webhook.headers and event_types only, and \
                 this would change {setting}"
            )));
        }
        let new = with_own_parts(stored, wanted);
        if blocks_more(&new, Some(stored)) {
            let detail = "only an admin may change event_types while on_overflow is \"reject\"";
            return Err(forbidden(detail.to_owned()));
        }
        Ok(new)
    }
}

fn forbidden(detail: String) -> Error {
    Error::new(ErrorKind::Forbidden, detail)
}

/// This neither adds a webhook nor takes one away.
fn with_own_parts(
    base: &SubscriptionSettings,
    from: &SubscriptionSettings,
) -> SubscriptionSettings {
    let mut settings = base.clone();
    settings.event_types.clone_from(&from.event_types);
    if let (Some(webhook), Some(from)) = (&mut settings.webhook, &from.webhook) {
        webhook.url.clone_from(&from.url);
        webhook.headers.clone_from(&from.headers);
    }
    settings
}

fn first_difference(old: &Value, new: &Value) -> String {
    let mut fields = new.as_object().into_iter().flatten();
    match fields.find(|(name, value)| old[name] != **value) {
        Some((name, value)) if name == "webhook" && value.is_object() && old[name].is_object() => {
            format!("{name}.{}", first_difference(&old[name], value))
        }
        Some((name, _)) => name.clone(),
        None => "another setting".to_owned(),
    }
}
