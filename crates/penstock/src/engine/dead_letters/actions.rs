//! An operator's actions on dead letters.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use penstock_core::api::{DeadLetterFilter, Error, Result};
use penstock_core::delivery::{Action, EffectKind, LaneId, page_of};
use penstock_core::limits;

use super::EntryChange;
use super::entry::Entry;
use crate::engine::topic::Topic;
use crate::engine::{Engine, keyspace};
use crate::ids::EntryId;
use crate::store::TopicId;

/// How many entries are acted on in one atomic write.
const STEP: usize = 2000;

impl Engine {
    /// Returns how many entries it acted on.
    pub(crate) async fn act_on_dead_letters(
        &self,
        filter: &DeadLetterFilter,
        action: Action,
    ) -> Result<u64> {
        let mut tests = filter.clone();
        match (tests.ids.take(), tests != DeadLetterFilter::default()) {
            (Some(ids), false) => self.act_on_ids(&ids, action).await,
            (None, true) => self.act_on_matching(filter, action).await,
            _ => Err(Error::invalid(
                "give either ids, or one or more of subscription, topic and category",
            )),
        }
    }

    async fn act_on_ids(&self, texts: &[String], action: Action) -> Result<u64> {
        limits::check_count(
            "the number of ids",
            texts.len() as u64,
            limits::BATCH_MESSAGES as u64,
        )?;
        let mut found = Vec::new();
        for text in texts {
            let missing = || Error::not_found("dead letter", text);
            let id = EntryId::parse(text).ok_or_else(missing)?;
            let (topic, _) = self.entry(id).await?.ok_or_else(missing)?;
            if action == Action::Retry && !topic.has_lane(id.lane) {
                return Err(subscription_is_gone(&format!("dead letter {text}")));
            }
            found.push(id);
        }
        self.act_on_entries(found, action).await
    }

    /// Acts on entries in any order, and waits until that is on disk.
    pub(in crate::engine) async fn act_on_entries(
        &self,
        mut ids: Vec<EntryId>,
        action: Action,
    ) -> Result<u64> {
        ids.sort_unstable();
        ids.dedup();
        let mut count = 0;
        for ids in ids.chunk_by(|a, b| (a.lane, a.position.topic) == (b.lane, b.position.topic)) {
            if let Some(topic) = self.topic_by_id(ids[0].position.topic) {
                count += self.act(&topic, ids, action).await?;
            }
        }
        Ok(count)
    }

    /// Goes through entries in sequence order, so that a key's retries are delivered in order.
    async fn act_on_matching(&self, filter: &DeadLetterFilter, action: Action) -> Result<u64> {
        let (mut owners, mut newest) = (BTreeMap::<(LaneId, TopicId), HashSet<u64>>::new(), 0);
        {
            let groups = self.groups.lock();
            for (id, group) in groups.iter().filter(|(_, group)| group.cause.passes(filter)) {
                owners.entry((group.cause.lane, group.cause.topic)).or_default().insert(id);
            }
            // What fails while this runs is not what the operator chose.
            newest += groups.last_ordinal;
        }
        let (mut count, mut any_owner) = (0, owners.is_empty());
        for ((lane, topic), groups) in owners {
            let Some(topic) = self.topic_by_id(topic) else { continue };
            if action == Action::Retry && !topic.has_lane(lane) {
                continue;
            }
            any_owner = true;
            let mut keys = keyspace::dead_letters(lane, topic.log.id).all();
            while !keys.is_empty() {
                let mut ids = Vec::new();
                for (key, sealed) in self.services.scan(&mut keys, STEP).await? {
                    let entry = Entry::open(&topic.log, &key, &sealed)?;
                    if groups.contains(&entry.group) && entry.ordinal <= newest {
                        ids.push(keyspace::dead_letter_id(&key));
                    }
                }
                count += self.act(&topic, &ids, action).await?;
            }
        }
        if any_owner { Ok(count) } else { Err(subscription_is_gone("these dead letters")) }
    }

    /// Acts on sorted entries of one subscription and topic, and waits until that is on disk.
    pub(super) async fn act(&self, topic: &Topic, ids: &[EntryId], action: Action) -> Result<u64> {
        let Some(lane) = ids.first().map(|id| id.lane) else { return Ok(0) };
        let mut count = 0;
        if topic.has_lane(lane) {
            let page = |id: &EntryId| (id.position.partition, page_of(id.position.sequence));
            for ids in ids.chunk_by(|a, b| page(a) == page(b)) {
                let (partition, page) = page(&ids[0]);
                let act = |machine: &mut crate::engine::partition::Machine| {
                    ids.iter().filter(|id| machine.act(lane, id.position.sequence, action)).count()
                };
                count += topic.partitions[usize::from(partition)].with_page(page, act).await?;
            }
        } else if action != Action::Retry {
            let (at, kind) = (self.services.clock.now(), EffectKind::Removed { acked: false });
            let log = &topic.log;
            let remove =
                |&id| EntryChange { id, log: Arc::clone(log), owner: None, at, kind: kind.clone() };
            self.services.commits.add_entries(ids.iter().map(remove).collect());
            count = ids.len();
        }
        self.services.flush().await?;
        Ok(count as u64)
    }
}

fn subscription_is_gone(whose: &str) -> Error {
    Error::conflict(format!(
        "the subscription of {whose} was deleted, so there is none to retry with"
    ))
}
