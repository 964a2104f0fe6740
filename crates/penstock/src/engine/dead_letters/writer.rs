//! Turns what happened to dead letters into writes. Only the commit task does this.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::api::{Category, Error, Result};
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
    /// The keys under which it is listed in the store.
    listed: Vec<Vec<u8>>,
    entry: Option<Entry>,
    /// Why its copy is only a placeholder, if it is new and its message is damaged.
    damage: Option<Error>,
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
            let listed = listings(id, entry.as_ref());
            slots.insert(id, Slot { log: Arc::clone(log), listed, entry, damage: None });
        }
        let is_new = |change: &&EntryChange| {
            matches!(change.kind, EffectKind::DeadLettered { .. })
                && slots[&change.id].entry.is_none()
        };
        let mut new: Vec<_> = changes.iter().filter(is_new).collect();
        new.sort_by_key(|change| change.id.position);
        let copies = copy_messages(engine, &new, &mut slots).await?;
        Ok(Self { engine, slots, copies })
    }

    pub fn write(mut self, changes: Vec<EntryChange>, batch: &mut WriteBatch) {
        let (services, mut groups) = (&self.engine.services, self.engine.groups.lock());
        let mut owners = BTreeMap::new();
        for mut change in changes {
            if let Some(owner) = &change.owner {
                let (_, created) =
                    owners.entry(change.id.lane).or_insert_with(|| (Arc::clone(owner), 0));
                *created += u64::from(matches!(change.kind, EffectKind::DeadLettered { .. }));
            }
            if let Some(slot) = self.slots.get_mut(&change.id) {
                if let (EffectKind::DeadLettered { reason, .. }, Some(damage)) =
                    (&mut change.kind, &slot.damage)
                {
                    *reason = format!("{reason}; its contents are lost: {damage}");
                }
                let partition = change.id.position.partition;
                slot.entry.iter().for_each(|old| groups.remove(old, partition));
                slot.entry = apply(slot.entry.take(), change, &mut groups);
                slot.entry.iter().for_each(|new| groups.add(new, partition));
            }
        }
        groups.write_changed(&services.root, batch);
        drop(groups);
        owners
            .into_values()
            .for_each(|(owner, created)| self.engine.report_dead_letters(&owner, created));
        batch.writes.append(&mut self.copies.writes);
        for (id, Slot { log, listed, entry, .. }) in self.slots {
            let key = keyspace::dead_letter(id);
            let listings = listings(id, entry.as_ref());
            listed
                .iter()
                .filter(|old| !listings.contains(old))
                .for_each(|old| batch.delete(old.clone()));
            listings
                .into_iter()
                .filter(|new| !listed.contains(new))
                .for_each(|new| batch.put(new, key.clone()));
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

fn listings(id: EntryId, entry: Option<&Entry>) -> Vec<Vec<u8>> {
    entry.map(|entry| entry.listings(id.position.partition)).unwrap_or_default()
}

/// A damaged message gets a placeholder, since every ack of the bus waits for this.
async fn copy_messages(
    engine: &Engine,
    changes: &[&EntryChange],
    slots: &mut BTreeMap<EntryId, Slot>,
) -> Result<WriteBatch> {
    let (mut batch, mut bytes) = (WriteBatch::default(), 0);
    let partition = |change: &EntryChange| (change.id.position.topic, change.id.position.partition);
    for changes in changes.chunk_by(|a, b| partition(a) == partition(b)) {
        let log = &changes[0].log;
        let sequences: Vec<_> = changes.iter().map(|change| change.id.position.sequence).collect();
        let mut reader = log.reader(changes[0].id.position.partition);
        for (place, change) in changes.iter().enumerate() {
            let (message, damage) = reader.get_or_placeholder(&sequences[place..]).await?;
            if let Some(damage) = &damage {
                tracing::error!(id = change.id.text(), "a dead letter has no contents: {damage}");
            }
            slots.entry(change.id).and_modify(|slot| slot.damage = damage);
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

fn apply(old: Option<Entry>, change: EntryChange, groups: &mut Groups) -> Option<Entry> {
    let EntryChange { id, log, owner, at, kind } = change;
    // Overflow that comes back is on its first try, not a retry.
    let retried = old.as_ref().filter(|old| old.retrying && old.category != Category::Backpressure);
    match (kind, owner) {
        (EffectKind::DeadLettered { category, reason, failures, first_failed_at }, Some(owner)) => {
            retried
                .iter()
                .for_each(|old| groups.learn((old.group, id.position.partition), false, at));
            let cause = Cause {
                lane: id.lane,
                subscription: owner.record.name.clone(),
                subscriber: owner.subscriber().to_owned(),
                topic: log.id,
                partition: id.position.partition,
                topic_name: log.name.to_string(),
                category,
                reason: mask(&reason),
            };
            let now_ms = log.services.clock.wall_at(at);
            let (ordinal, first_failed_ms, dead_lettered_ms) = match &old {
                Some(old) => (old.ordinal, old.first_failed_ms, old.dead_lettered_ms),
                None => (
                    groups.ordinals.next(log.services.clock.now()),
                    now_ms.saturating_sub(at.saturating_sub(first_failed_at)),
                    now_ms,
                ),
            };

            Some(Entry {
                group: groups.group_for(cause, &log.services.root),
                ordinal,
                retrying: false,
                retries: old
                    .as_ref()
                    .map_or(0, |old| old.retries)
                    .saturating_add(retried.is_some().into()),
                failed_at: at,
                category,
                reason,
                failures,
                first_failed_ms,
                last_failed_ms: now_ms,
                dead_lettered_ms,
            })
        }
        (EffectKind::Retrying, _) => old.map(|entry| Entry { retrying: true, ..entry }),
        (EffectKind::Removed { acked }, _) => {
            retried
                .iter()
                .filter(|_| acked)
                .for_each(|old| groups.learn((old.group, id.position.partition), true, at));
            None
        }
        _ => old,
    }
}
