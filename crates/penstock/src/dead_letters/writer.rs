//! Turns what happened to dead letters into writes. Only the commit task does this.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::api::Category;
use penstock_core::causes::mask;
use penstock_core::delivery::{EffectKind, Millis};

use super::DeadLetters;
use super::groups::Groups;
use crate::base::error::{Error, Result};
use crate::base::ids::DeadLetterId;
use crate::base::keyspace;
use crate::base::records::{Cause, DeadLetterRecord};
use crate::base::services::Services;
use crate::runtime::selector::SubscriptionConfig;
use crate::runtime::topic_log::TopicLog;
use crate::store::WriteBatch;

/// Copies beyond this much are stored ahead of their records, to bound a write's size.
const COPY_BYTES: usize = 4 << 20;

pub(crate) struct DeadLetterChange {
    pub id: DeadLetterId,
    pub log: Arc<TopicLog>,
    /// `None` if the subscription is gone.
    pub owner: Option<Arc<SubscriptionConfig>>,
    pub at: Millis,
    pub kind: EffectKind,
}

impl DeadLetterChange {
    fn is_failure(&self) -> bool {
        matches!(self.kind, EffectKind::DeadLettered { .. })
    }
}

/// A dead letter that one commit changes.
struct Touched {
    log: Arc<TopicLog>,
    /// The keys under which it is listed in the store.
    listed: Vec<Vec<u8>>,
    record: Option<DeadLetterRecord>,
    /// Why its copy is only a placeholder, if it is new and its message is damaged.
    damage: Option<Error>,
}

pub(crate) struct DeadLetterWriter<'a> {
    store: &'a DeadLetters,
    touched: BTreeMap<DeadLetterId, Touched>,
    copies: WriteBatch,
}

impl<'a> DeadLetterWriter<'a> {
    /// Does all that can fail, and changes nothing that a second try would mind.
    pub async fn read(store: &'a DeadLetters, changes: &[DeadLetterChange]) -> Result<Self> {
        let logs: BTreeMap<_, _> = changes.iter().map(|change| (change.id, &change.log)).collect();
        let keys: Vec<_> = logs.keys().copied().map(keyspace::dead_letter).collect();
        let values = store.services.get(keys.clone()).await?;
        let mut touched = BTreeMap::new();
        for ((id, log), (key, value)) in logs.into_iter().zip(keys.iter().zip(values)) {
            let record = value.map(|sealed| DeadLetterRecord::open(&log.sealer, key, &sealed));
            let record = record.transpose().map_err(|error| error.at(id.text()))?;
            let listed = listings(id, record.as_ref());
            touched.insert(id, Touched { log: Arc::clone(log), listed, record, damage: None });
        }
        let is_new = |change: &&DeadLetterChange| {
            change.is_failure() && touched[&change.id].record.is_none()
        };
        let mut new: Vec<_> = changes.iter().filter(is_new).collect();
        new.sort_by_key(|change| change.id.position);
        let copies = copy_messages(&store.services, &new, &mut touched).await?;
        Ok(Self { store, touched, copies })
    }

    pub fn write(mut self, changes: Vec<DeadLetterChange>, batch: &mut WriteBatch) {
        let mut created_by_owner = BTreeMap::new();
        let mut groups = self.store.groups.lock();
        for change in changes {
            if let Some(owner) = &change.owner {
                let entry = created_by_owner.entry(change.id.lane);
                let (_, created) = entry.or_insert_with(|| (Arc::clone(owner), 0));
                *created += u64::from(change.is_failure());
            }
            if let Some(touched) = self.touched.get_mut(&change.id) {
                touched.apply(change, &mut groups);
            }
        }
        groups.write_changed(&self.store.services.root, batch);
        drop(groups);
        for (owner, created) in created_by_owner.into_values() {
            self.store.report_change(&owner, created);
        }
        batch.writes.append(&mut self.copies.writes);
        for (id, touched) in self.touched {
            touched.write(id, batch);
        }
    }
}

impl Touched {
    fn apply(&mut self, mut change: DeadLetterChange, groups: &mut Groups) {
        if let EffectKind::DeadLettered { reason, .. } = &mut change.kind
            && let Some(damage) = &self.damage
        {
            *reason = format!("{reason}; its contents are lost: {damage}");
        }
        let partition = change.id.position.partition;
        if let Some(old) = &self.record {
            groups.remove(old, partition);
        }
        self.record = changed_record(self.record.take(), change, groups);
        if let Some(new) = &self.record {
            groups.add(new, partition);
        }
    }

    fn write(self, id: DeadLetterId, batch: &mut WriteBatch) {
        let key = keyspace::dead_letter(id);
        let listings = listings(id, self.record.as_ref());
        for old in self.listed.iter().filter(|old| !listings.contains(old)) {
            batch.delete(old.clone());
        }
        for new in listings.into_iter().filter(|new| !self.listed.contains(new)) {
            batch.put(new, key.clone());
        }
        if let Some(record) = self.record {
            let sealed = record.seal(&self.log.sealer, &key);
            batch.put(key, sealed);
        } else {
            batch.delete(key);
            batch.delete(keyspace::dead_letter_copy(id));
        }
    }
}

fn listings(id: DeadLetterId, record: Option<&DeadLetterRecord>) -> Vec<Vec<u8>> {
    record.map(|record| record.listings(id.position.partition)).unwrap_or_default()
}

/// A damaged message gets a placeholder, since every ack of the bus waits for this.
async fn copy_messages(
    services: &Services,
    changes: &[&DeadLetterChange],
    touched: &mut BTreeMap<DeadLetterId, Touched>,
) -> Result<WriteBatch> {
    let mut batch = WriteBatch::default();
    let mut bytes = 0;
    let partition = |change: &DeadLetterChange| change.id.position.partition_id();
    for changes in changes.chunk_by(|a, b| partition(a) == partition(b)) {
        let log = &changes[0].log;
        let sequences: Vec<_> = changes.iter().map(|change| change.id.position.sequence).collect();
        let mut reader = log.urgent_reader(changes[0].id.position.partition);
        for (index, change) in changes.iter().enumerate() {
            let (message, damage) = reader.get_or_placeholder(&sequences[index..]).await?;
            if let Some(damage) = &damage {
                tracing::error!(id = change.id.text(), "a dead letter has no contents: {damage}");
            }
            touched.entry(change.id).and_modify(|touched| touched.damage = damage);
            let key = keyspace::dead_letter_copy(change.id);
            let sealed = log.sealer.seal(&key, &message.to_copy());
            bytes += sealed.len();
            batch.put(key, sealed);
            if bytes > COPY_BYTES {
                services.commit(std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
    }
    Ok(batch)
}

/// What a dead letter's record becomes. `None` means that the dead letter is gone.
fn changed_record(
    old: Option<DeadLetterRecord>,
    change: DeadLetterChange,
    groups: &mut Groups,
) -> Option<DeadLetterRecord> {
    let DeadLetterChange { id, log, owner, at, kind } = change;
    let partition = id.position.partition;
    // Overflow that comes back is on its first try, not a retry.
    let retried = old.as_ref().filter(|old| old.retrying && old.category != Category::Backpressure);
    match (kind, owner) {
        (EffectKind::DeadLettered { category, reason, failures, first_failed_at }, Some(owner)) => {
            if let Some(old) = retried {
                groups.learn((old.group, partition), false, at);
            }
            let cause = Cause {
                lane: id.lane,
                subscription: owner.record.name.clone(),
                subscriber: owner.subscriber().to_owned(),
                topic: log.id,
                partition,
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
            let earlier_retries = old.as_ref().map_or(0, |old| old.retries);
            Some(DeadLetterRecord {
                group: groups.group_for(cause, &log.services.root),
                ordinal,
                retrying: false,
                retries: earlier_retries.saturating_add(retried.is_some().into()),
                failed_at: at,
                category,
                reason,
                failures,
                first_failed_ms,
                last_failed_ms: now_ms,
                dead_lettered_ms,
            })
        }
        (EffectKind::Retrying, _) => old.map(|old| DeadLetterRecord { retrying: true, ..old }),
        (EffectKind::Removed { acked }, _) => {
            if acked && let Some(old) = retried {
                groups.learn((old.group, partition), true, at);
            }
            None
        }
        _ => old,
    }
}
