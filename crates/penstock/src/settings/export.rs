//! The present settings, as a manifest that would change nothing.

use std::sync::Arc;

use penstock_core::access::{Kind, Rights};
use penstock_core::api::{Action, Manifest};

use super::Settings;
use crate::base::error::Result;

impl Settings {
    /// It has what `rights` may inspect, and no secret or header value.
    pub async fn export(self: &Arc<Self>, rights: &Rights) -> Result<Manifest> {
        self.follow().await?;
        // Changes are applied under this lock, so none is seen half made.
        let _layout = self.layout.lock().await;
        let catalog = self.catalog.read();
        let mut manifest = Manifest::default();
        for (name, topic) in &catalog.topics {
            if rights.allows(Action::Inspect, Kind::Topic, name) {
                manifest.topics.insert(name.clone(), topic.config().record.settings.clone());
            }
        }
        for (name, subscription) in &catalog.subscriptions {
            if rights.allows(Action::Inspect, Kind::Subscription, name) {
                let mut settings = subscription.config().record.settings.clone();
                settings.subscriber.take_if(|subscriber| subscriber == name);
                settings.webhook.iter_mut().for_each(|webhook| webhook.redact());
                manifest.subscriptions.insert(name.clone(), settings);
            }
        }
        if rights.allows_everywhere(Action::Inspect) {
            for (name, source) in &catalog.sources.by_name {
                manifest.sources.insert(name.clone(), source.record.settings.clone().redacted());
            }
        }
        Ok(manifest)
    }
}
