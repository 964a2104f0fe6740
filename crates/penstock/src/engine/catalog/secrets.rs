//! A subscription's signing secret, and the header values that replies leave out.

use penstock_core::api::{Error, Event, EventType, Result, Rotation, Secret, SubscriptionSettings};
use penstock_core::units::format_duration;
use serde_json::json;

use super::SubscriptionRecord;
use crate::engine::Engine;

/// Makes settings that were given fit to store, and returns the secret that they chose.
pub(super) fn separate(
    settings: &mut SubscriptionSettings,
    stored: Option<&SubscriptionRecord>,
) -> Result<Option<Secret>> {
    if let Some(webhook) = &mut settings.webhook {
        webhook.unredact(stored.and_then(|record| record.settings.webhook.as_ref()))?;
    }
    match (settings.secret.take(), stored) {
        // Replacing it here would cut off receivers with no overlap.
        (Some(secret), Some(record)) if secret != record.secrets.current => Err(Error::conflict(
            format!("subscription {} has another secret: rotate it to change it", record.name),
        )),
        (secret, _) => Ok(secret),
    }
}

impl Engine {
    pub(crate) fn secret(&self, name: &str) -> Result<Secret> {
        Ok(self.subscription(name)?.config().record.secrets.current.clone())
    }

    pub(crate) async fn rotate_secret(&self, name: &str, rotation: Rotation) -> Result<Secret> {
        rotation.validate()?;
        let mut lock = self.lock_settings().await?;
        let mut record = self.subscription(name)?.config().record.clone();
        let detail = json!({"overlap": format_duration(rotation.overlap)});
        let event = Event::new(EventType::SecretRotated, detail).about(name);
        record.secrets.rotate(rotation, self.services.clock.wall_ms());
        lock.enact(record.to_batch(&self.services), Some(event)).await?;
        Ok(record.secrets.current)
    }
}
