//! Turns what happened to dead letters into writes. Only the commit task does this.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::api::Result;
use penstock_core::causes::mask;
use penstock_core::delivery::{EffectKind, Millis};

use super::entry::Entry;
use super::groups::{Cause, Groups};
use crate::engine::matching::SubscriptionConfig;
use crate::engine::topic_log::TopicLog;
use crate::engine::{Engine, keyspace};
use crate::ids::EntryId;
use crate::store::WriteBatch;

/// Copies beyond this much are stored ahead of their entries, to bound a write's size.
const COPY_BYTES: usize = 4 << 20;

pub(crate) struct EntryChange {
    pub id: EntryId,
    pub log: Arc<TopicLog>,
    /// `None` if the subscription is gone.
    pub owner: Option<Arc<SubscriptionConfig>>,
    pub at: Millis,
    pub kind: EffectKind,
}

struct Slot {
    log: Arc<TopicLog>,
    /// The group and ordinal under which the entry is stored.
    listed: Option<(u64, u64)>,
    entry: Option<Entry>,
}

pub(crate) struct EntryWriter<'a> {
    engine: &'a Engine,
    slots: BTreeMap<EntryId, Slot>,
    copies: WriteBatch,
}

impl<'a> EntryWriter<'a> {
    /// Does all that can fail, and changes nothing that a second try would mind.
    pub async fn read(engine: &'a Engine, changes: &[EntryChange]) -> Result<Self> {
        let logs: BTreeMap<_, _> = changes.iter().map(|change| (change.id, &change.log)).collect();
        let keys: Vec<_> = logs.keys().copied().map(keyspace::dead_letter).collect();
        let values = engine.services.get(keys.clone()).await?;
        let mut slots = BTreeMap::new();
        for ((id, log), (key, value)) in logs.into_iter().zip(keys.iter().zip(values)) {
            let entry = value.map(|sealed| Entry::open(log, key, &sealed)).transpose()?;
            let listed = entry.as_ref().map(|entry| (entry.group, entry.ordinal));
            slots.insert(id, Slot { log: Arc::clone(log), listed, entry });
        }
        let is_new = |change: &&EntryChange| {
            matches!(change.kind, EffectKind::DeadLettered { .. })
                && slots[&change.id].entry.is_none()
        };
        let mut new: Vec<_> = changes.iter().filter(is_new).collect();
        new.sort_by_key(|change| change.id.position);
        let copies = copy_messages(engine, &new).await?;
        Ok(Self { engine, slots, copies })
    }

    pub fn write(mut self, changes: Vec<EntryChange>, batch: &mut WriteBatch) {
        let groups = &mut *self.engine.groups.lock();
        for change in changes {
            if let Some(slot) = self.slots.get_mut(&change.id) {
                slot.entry = apply(slot.entry.take(), change, groups);
            }
        }
        groups.write_changed(&self.engine.services, batch);
        batch.writes.append(&mut self.copies.writes);
        for (id, Slot { log, listed, entry }) in self.slots {
            let member =
                |(group, ordinal): (u64, u64)| keyspace::group_members(group).and(ordinal).bytes();
            let (key, now_listed) =
                (keyspace::dead_letter(id), entry.as_ref().map(|it| (it.group, it.ordinal)));
            if listed != now_listed {
                listed.into_iter().for_each(|old| batch.delete(member(old)));
                now_listed.into_iter().for_each(|new| batch.put(member(new), key.clone()));
            }
            if let Some(entry) = entry {
                let sealed = entry.seal(&log, &key);
                batch.put(key, sealed);
            } else {
                batch.delete(key);
                batch.delete(keyspace::dead_letter_copy(id));
            }
        }
    }
}

async fn copy_messages(engine: &Engine, changes: &[&EntryChange]) -> Result<WriteBatch> {
    let (mut batch, mut bytes) = (WriteBatch::default(), 0);
    let partition = |change: &EntryChange| (change.id.position.topic, change.id.position.partition);
    for changes in changes.chunk_by(|a, b| partition(a) == partition(b)) {
        let log = &changes[0].log;
        let sequences: Vec<_> = changes.iter().map(|change| change.id.position.sequence).collect();
        let mut reader = log.reader(changes[0].id.position.partition);
        for (place, change) in changes.iter().enumerate() {
            let message = reader.get(&sequences[place..]).await?;
            let key = keyspace::dead_letter_copy(change.id);
            let sealed = log.sealer.seal(&key, &message.to_copy());
            bytes += sealed.len();
            batch.put(key, sealed);
            if bytes > COPY_BYTES {
                engine.services.commit(std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
    }
    Ok(batch)
}

fn apply(entry: Option<Entry>, change: EntryChange, groups: &mut Groups) -> Option<Entry> {
    let EntryChange { id, log, owner, at, kind } = change;
    let clock = &log.services.clock;
    match (kind, owner) {
        (EffectKind::DeadLettered { category, reason, failures, first_failed_at }, Some(owner)) => {
            let group = groups.join(Cause {
                lane: id.lane,
                subscription: owner.record.name.clone(),
                subscriber: owner.subscriber().to_owned(),
                topic: log.id,
                topic_name: log.name.to_string(),
                category,
                reason: mask(&reason),
            });
            entry.iter().for_each(|old| groups.leave(old.group));
            groups.last_ordinal += u64::from(entry.is_none());
            let (old, last_failed_ms) = (entry.as_ref(), clock.wall_at(at));
            Some(Entry {
                group,
                ordinal: old.map_or(groups.last_ordinal, |old| old.ordinal),
                retrying: false,
                category,
                reason,
                failures,
                first_failed_ms: old.map_or(
                    last_failed_ms.saturating_sub(at.saturating_sub(first_failed_at)),
                    |old| old.first_failed_ms,
                ),
                last_failed_ms,
                dead_lettered_ms: old.map_or(last_failed_ms, |old| old.dead_lettered_ms),
            })
        }
        (EffectKind::Retrying, _) => entry.map(|entry| Entry { retrying: true, ..entry }),
        (EffectKind::Removed { .. }, _) => {
            entry.iter().for_each(|old| groups.leave(old.group));
            None
        }
        _ => entry,
    }
}
