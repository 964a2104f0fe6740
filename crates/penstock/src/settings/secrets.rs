//! A subscription's signing secret, and the header values that replies leave out.

use std::sync::Arc;

use penstock_core::api::{Event, EventType, Rotation, Secret, SubscriptionSettings};
use penstock_core::units::format_duration;
use serde_json::json;

use super::Settings;
use crate::base::error::{Error, Result};
use crate::base::records::SubscriptionRecord;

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

impl Settings {
    pub fn secret(&self, name: &str) -> Result<Secret> {
        Ok(self.catalog.subscription(name)?.config().record.secrets.current.clone())
    }

    pub async fn rotate_secret(self: &Arc<Self>, name: &str, rotation: Rotation) -> Result<Secret> {
        rotation.validate()?;
        let mut lock = self.lock().await?;
        let mut record = self.catalog.subscription(name)?.config().record.clone();
        let detail = json!({"overlap": format_duration(rotation.overlap)});
        let event = Event::new(EventType::SecretRotated, detail).about(name);
        record.secrets.rotate(rotation, self.services.clock.wall_ms());
        lock.commit_change(record.to_batch(&self.services.root), Some(event)).await?;
        Ok(record.secrets.current)
    }
}
