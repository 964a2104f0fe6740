//! Creating, changing and deleting sources.

use std::sync::Arc;

use penstock_core::api::{self, Event, EventType, SourceSettings};
use penstock_core::limits::{SOURCES, check_name, check_room};
use serde_json::json;

use super::differences::changed_fields;
use super::{Settings, SettingsLock};
use crate::base::clock::timestamp;
use crate::base::error::{Error, Result};
use crate::base::etag::IfMatch;
use crate::base::records::SourceRecord;
use crate::base::{keyspace, seal};
use crate::runtime::source::Source;
use crate::store::WriteBatch;

impl Settings {
    /// Returns the source, and whether it was created. Secrets that are redacted are filled in under
    /// the lock, so a change that keeps them cannot undo another that replaces them.
    pub async fn edit_source(
        self: &Arc<Self>,
        name: &str,
        if_match: &IfMatch,
        edit: impl FnOnce(Option<SourceSettings>) -> api::Result<SourceSettings>,
    ) -> Result<(Arc<Source>, bool)> {
        check_name("source", name)?;
        let mut lock = self.lock().await?;
        let existing = self.catalog.source(name).ok();
        let tag = existing.as_ref().map(|it| it.record.etag(&self.services.root));
        let old = existing.as_ref().map(|source| &source.record.settings);
        let settings =
            if_match.edit("source", name, tag, || edit(old.cloned()))?.unredacted(old)?;
        settings.validate()?;
        settings.keys()?;
        if old.is_none_or(|old| old.topic != settings.topic) {
            self.catalog.topic(&settings.topic)?;
        }
        let changed_in = lock.next_revision();
        let (record, event) = match &existing {
            Some(source) if source.record.settings == settings => {
                return Ok((Arc::clone(source), false));
            }
            Some(source) => {
                let changed = changed_fields(&source.record.settings, &settings);
                let detail = json!({"source": name, "changed": changed});
                let record = SourceRecord { settings, changed_in, ..source.record.clone() };
                (record, Event::new(EventType::SourceUpdated, detail))
            }
            None => {
                check_room("sources", self.catalog.read().sources.by_id.len(), SOURCES)?;
                let detail = json!({"source": name, "topic": settings.topic});
                let record = SourceRecord {
                    id: seal::random_id(),
                    name: name.to_owned(),
                    created_at: timestamp(self.services.clock.wall_ms()),
                    changed_in,
                    settings,
                };
                (record, Event::new(EventType::SourceCreated, detail))
            }
        };
        let mut batch = WriteBatch::default();
        let key = keyspace::sources().and(record.id).bytes();
        self.services.root.put_json(&mut batch, key, &record);
        lock.commit_change(batch, Some(event)).await?;
        Ok((self.catalog.source(name)?, existing.is_none()))
    }

    pub async fn delete_source(self: &Arc<Self>, name: &str, if_match: &IfMatch) -> Result<()> {
        let mut lock = self.lock().await?;
        let source = self.catalog.source(name)?;
        if_match.check("source", name, Some(source.record.etag(&self.services.root)))?;
        delete_found_source(&mut lock, &source).await
    }

    /// What deleting a topic does to the sources that feed it. Only `force` allows that.
    pub(super) fn stranded_sources(&self, topic: &str, force: bool) -> Result<Option<String>> {
        let names = self.catalog.read().sources.feeding(topic);
        let sources = match &names[..] {
            [] => return Ok(None),
            [one] => format!("the source {one}"),
            [first, others @ ..] => format!("the source {first} and {} more", others.len()),
        };
        if force {
            return Ok(Some(format!("{sources} will answer 503 until the topic is created again")));
        }
        Err(Error::conflict(format!(
            "topic {topic} is fed by {sources}; delete or change that first, or use force"
        )))
    }
}

/// Deletes a source that was looked up under the lock.
pub(super) async fn delete_found_source(
    lock: &mut SettingsLock<'_>,
    source: &Source,
) -> Result<()> {
    let mut batch = WriteBatch::default();
    batch.delete(keyspace::sources().and(source.record.id).bytes());
    let event = Event::new(EventType::SourceDeleted, json!({"source": source.record.name}));
    lock.commit_change(batch, Some(event)).await
}
