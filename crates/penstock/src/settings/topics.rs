//! Creating and changing topics.

use std::sync::Arc;

use penstock_core::api::{self, Event, EventType, TopicSettings};
use penstock_core::limits::{TOPICS, check_name, check_room};
use serde_json::json;

use super::differences::changed_fields;
use super::{Settings, SettingsLock};
use crate::base::clock::timestamp;
use crate::base::error::{Error, Result};
use crate::base::etag::IfMatch;
use crate::base::records::TopicRecord;
use crate::base::seal;
use crate::runtime::topic::{Topic, TopicConfig};

impl Settings {
    /// Returns the topic, and whether it was created.
    pub async fn edit_topic(
        self: &Arc<Self>,
        name: &str,
        if_match: &IfMatch,
        edit: impl FnOnce(Option<TopicSettings>) -> api::Result<TopicSettings>,
    ) -> Result<(Arc<Topic>, bool)> {
        check_name("topic", name)?;
        let mut lock = self.lock().await?;
        let existing = self.catalog.topic(name).ok();
        let config = existing.as_ref().map(|topic| topic.config());
        let tag = config.as_ref().map(|it| it.record.etag(&self.services.root));
        let old = config.map(|it| it.record.settings.clone());
        let settings = if_match.edit("topic", name, tag, || edit(old))?;
        settings.validate()?;
        match existing {
            Some(topic) => {
                self.change_topic(&mut lock, &topic, settings).await.map(|()| (topic, false))
            }
            None => self.create_topic(&mut lock, name, settings).await.map(|topic| (topic, true)),
        }
    }

    async fn create_topic(
        &self,
        lock: &mut SettingsLock<'_>,
        name: &str,
        settings: TopicSettings,
    ) -> Result<Arc<Topic>> {
        check_room("topics", self.catalog.read().topics.len(), TOPICS)?;
        let config = TopicConfig::compile(TopicRecord {
            id: seal::random_id(),
            name: name.to_owned(),
            created_at: timestamp(self.services.clock.wall_ms()),
            settings,
            key: seal::random(),
            hash_seed: seal::random_id(),
            schema_since: 0,
            deleted: false,
            closed_until: 0,
        })?;
        self.services.log()?.create(config.record.id, config.record.settings.partitions).await?;
        let event = Event::new(EventType::TopicCreated, json!({"topic": name}));
        lock.commit_change(config.record.to_batch(&self.services.root), Some(event)).await?;
        self.catalog.topic(name)
    }

    async fn change_topic(
        &self,
        lock: &mut SettingsLock<'_>,
        topic: &Topic,
        settings: TopicSettings,
    ) -> Result<()> {
        let mut record = topic.config().record.clone();
        check_partitions(&record, &settings)?;
        if record.settings == settings {
            return Ok(());
        }
        if record.settings.schema != settings.schema {
            record.schema_since = lock.next_revision();
        }
        let changed = changed_fields(&record.settings, &settings);
        let event =
            Event::new(EventType::TopicUpdated, json!({"topic": topic.name(), "changed": changed}));
        record.settings = settings;
        let config = TopicConfig::compile(record)?;
        lock.commit_change(config.record.to_batch(&self.services.root), Some(event)).await
    }
}

pub(super) fn check_partitions(record: &TopicRecord, new: &TopicSettings) -> Result<()> {
    let name = &record.name;
    let had = record.settings.partitions;
    let wanted = new.partitions;
    if had == wanted {
        return Ok(());
    }
    Err(Error::conflict(format!(
        "topic {name} has {had} partitions, which are fixed at creation; it cannot have {wanted}"
    )))
}
