//! Turns what happened to dead letters into writes. Only the commit task does this.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::api::Category;
use penstock_core::causes::mask;
use penstock_core::delivery::{EffectKind, Millis};

use super::DeadLetters;
use super::groups::Groups;
use crate::base::error::Result;
use crate::base::ids::DeadLetterId;
use crate::base::keyspace::{self, KEPT_FAILURES};
use crate::base::records::{Cause, DeadLetterRecord, FailureRecord, pack};
use crate::runtime::selector::SubscriptionConfig;
use crate::runtime::topic_log::TopicLog;
use crate::store::WriteBatch;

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
}

pub(crate) struct DeadLetterWriter<'a> {
    store: &'a DeadLetters,
    touched: BTreeMap<DeadLetterId, Touched>,
}

impl<'a> DeadLetterWriter<'a> {
    /// Does all that can fail, and changes nothing that a second try would mind.
    pub async fn read(store: &'a DeadLetters, changes: &[DeadLetterChange]) -> Result<Self> {
        let (mut touched, mut known) = (BTreeMap::new(), Vec::new());
        for DeadLetterChange { id, log, kind, .. } in changes {
            touched.entry(*id).or_insert_with(|| {
                // A new one has nothing to read, so acks wait for no look-up on its account.
                known.extend(
                    (!matches!(kind, EffectKind::DeadLettered { is_new: true, .. })).then_some(*id),
                );
                Touched { log: Arc::clone(log), listed: Vec::new(), record: None }
            });
        }
        let keys: Vec<_> = known.iter().copied().map(keyspace::dead_letter).collect();
        let values = store.services.get(keys.clone()).await?;
        for (id, (key, value)) in known.into_iter().zip(keys.iter().zip(values)) {
            let (Some(touched), Some(sealed)) = (touched.get_mut(&id), value) else { continue };
            let record = DeadLetterRecord::open(&touched.log.sealer, key, &sealed);
            touched.record = Some(record.map_err(|error| error.at(id.text()))?);
            touched.listed = listings(id, touched.record.as_ref());
        }
        Ok(Self { store, touched })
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
                touched.apply(change, &mut groups, batch);
            }
        }
        groups.write_changed(&self.store.services.root, batch);
        drop(groups);
        for (owner, created) in created_by_owner.into_values() {
            self.store.report_change(&owner, created);
        }
        for (id, touched) in self.touched {
            touched.write(id, batch);
        }
    }
}

impl Touched {
    fn apply(&mut self, change: DeadLetterChange, groups: &mut Groups, batch: &mut WriteBatch) {
        if let EffectKind::Failed { number, reason, .. } = change.kind {
            let earlier = self.record.as_ref().map_or(0, |record| record.failures);
            return put_failure(
                &self.log,
                change.id,
                earlier.saturating_add(number),
                change.at,
                reason,
                batch,
            );
        }
        if let EffectKind::Corrected(copy) = &change.kind {
            let key = keyspace::dead_letter_copy(change.id);
            let sealed = self.log.sealer.seal(&key, copy);
            return batch.put(key, sealed);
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

/// Keeps a failed attempt for the message's trace, in the place of the oldest if there are many.
pub(crate) fn put_failure(
    log: &TopicLog,
    id: DeadLetterId,
    number: u32,
    at: Millis,
    reason: String,
    batch: &mut WriteBatch,
) {
    let at_ms = log.services.clock.wall_at(at);
    let key = keyspace::failures(id).and(number % KEPT_FAILURES).bytes();
    let sealed = log.sealer.seal(&key, &pack(&FailureRecord { number, at_ms, reason }));
    batch.put(key, sealed);
}

fn listings(id: DeadLetterId, record: Option<&DeadLetterRecord>) -> Vec<Vec<u8>> {
    record.map(|record| record.listings(id.position.partition)).unwrap_or_default()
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
        (
            EffectKind::DeadLettered { category, reason, failures, first_failed_at, .. },
            Some(owner),
        ) => {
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
                failures: old.as_ref().map_or(0, |old| old.failures).saturating_add(failures),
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
