//! An operator's request: choosing the dead letters, and putting what was done on the record.

use std::collections::{BTreeMap, HashMap};

use penstock_core::access::{Kind, Rights};
use penstock_core::api::{self, DeadLetterFilter, ErrorKind, Event, EventType};
use penstock_core::delivery::{Action, LaneId};
use penstock_core::limits;
use serde_json::json;

use super::Operator;
use super::actions::Act;
use crate::base::error::{Error, Result};
use crate::base::ids::DeadLetterId;
use crate::base::keyspace;
use crate::base::records::{DeadLetterRecord, Group};
use crate::dead_letters::{GroupTotals, read};
use crate::placement::wire::AsJson;
use crate::runtime::topic::Topic;
use crate::store::TopicId;

/// How many dead letters are acted on in one atomic write.
const STEP: usize = 1000;

/// One request in progress.
struct Operation<'a> {
    operator: &'a Operator,
    filter: &'a DeadLetterFilter,
    action: Action,
    /// Where a redirect publishes.
    target: Option<&'a str>,
    rights: &'a Rights,
    /// The groups of the dead letters that it has met.
    totals: GroupTotals,
    /// Each subscription's event, which is rewritten as its count grows.
    events: HashMap<LaneId, (Event, u64)>,
    count: u64,
}

impl Operator {
    /// Returns how many dead letters it acted on, or would in a dry run.
    pub async fn operate(
        &self,
        filter: &DeadLetterFilter,
        action: Action,
        target: Option<&str>,
        rights: &Rights,
    ) -> Result<u64> {
        target.map(|name| self.catalog.topic(name)).transpose()?;
        let has_tests = filter.subscription.is_some()
            || filter.topic.is_some()
            || filter.category.is_some()
            || filter.cause.is_some();
        // Stats count a dead letter before it is stored. If storing fails, an action finds out later.
        self.flusher.flush_for_reading().await;

        let mut operation = Operation {
            operator: self,
            filter,
            action,
            target,
            rights,
            totals: GroupTotals::default(),
            events: HashMap::new(),
            count: 0,
        };
        let outcome = match (&filter.ids, has_tests) {
            (Some(ids), false) => operation.on_ids(ids).await,
            (None, true) => operation.on_matching().await,
            _ => Err(Error::invalid(
                "give either ids, or one or more of subscription, topic, category and cause",
            )),
        };
        // After these failures the last step may or may not be stored, and only its own event can tell.
        let is_in_doubt = outcome.as_ref().is_err_and(|error| {
            matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::DiskFull)
        });
        let events = operation.events.into_values();
        for (mut event, count) in events.filter(|(_, count)| *count > 0 && !is_in_doubt) {
            event.detail["count"] = count.into();
            event.detail["in_progress"] = false.into();
            self.events.record(event);
        }
        match (outcome.and(self.flusher.flush().await), operation.count) {
            (Ok(()), count) => Ok(count),
            (Err(error), 0) => Err(error),
            (Err(error), count) => {
                Err(error.at(format_args!("stopped after {count} dead letters")))
            }
        }
    }
}

impl Operation<'_> {
    /// Every dead letter passes this before any is acted on.
    fn check_right(&self, subscription: &str) -> Result<()> {
        let what = "the subscription of each of these dead letters";
        Ok(self.rights.check_unnamed(
            api::Action::Operate,
            Kind::Subscription,
            subscription,
            what,
        )?)
    }

    fn group_of(&self, record: &DeadLetterRecord) -> &Group {
        &self.totals.group_of(record).0
    }

    async fn on_ids(&mut self, texts: &[String]) -> Result<()> {
        limits::check_count(
            "the number of ids",
            texts.len() as u64,
            limits::BATCH_MESSAGES as u64,
        )?;
        let mut owners = BTreeMap::new();
        for text in texts {
            let missing = || Error::not_found("dead letter", text);
            let id = DeadLetterId::parse(text).ok_or_else(missing)?;
            let topic = self.operator.catalog.topic_by_id(id.position.topic).ok_or_else(missing)?;
            let record = read::record(&topic.log, id).await?.ok_or_else(missing)?;
            let record = self.totals.cover(&topic.log, id, record).await?.ok_or_else(missing)?;
            self.check_right(&self.group_of(&record).cause.subscription)?;
            if self.action == Action::Retry && !topic.has_lane(id.lane) {
                return Err(subscription_is_gone(&format!("dead letter {text}")));
            }
            let (_, chosen) =
                owners.entry((id.lane, topic.log.id)).or_insert((topic, BTreeMap::new()));
            chosen.insert(id, record);
        }
        for (topic, records) in owners.into_values() {
            self.step(&topic, records.into_iter().collect()).await?;
        }
        Ok(())
    }

    /// Goes through dead letters in sequence order, so that a key's retries are delivered in order.
    async fn on_matching(&mut self) -> Result<()> {
        let operator = self.operator;
        self.totals = operator.store.totals().await?;
        let mut owners = BTreeMap::<(LaneId, TopicId), (u64, u64)>::new();
        // What fails while this runs is not what the operator chose.
        let mut newest = 0;
        for group in self.totals.groups().filter(|group| group.passes(self.filter)) {
            self.check_right(&group.cause.subscription)?;
            let (count, retrying) =
                owners.entry((group.cause.lane, group.cause.topic)).or_default();
            *count += group.count;
            *retrying += group.retrying;
            newest = newest.max(group.newest);
        }
        let mut any_owner = owners.is_empty();
        for ((lane, topic), (count, retrying)) in owners {
            let topic = operator.catalog.topic_by_id(topic);
            let Some(topic) = topic.filter(|it| self.action != Action::Retry || it.has_lane(lane))
            else {
                continue;
            };
            any_owner = true;
            if self.filter.dry_run {
                self.count +=
                    count - if self.passes_over_retries(&topic, lane) { retrying } else { 0 };
                continue;
            }
            let mut keys = keyspace::dead_letters(lane, topic.log.id).all();
            while !keys.is_empty() {
                let mut records = Vec::new();
                for (key, sealed) in operator.services.scan(&mut keys, STEP).await? {
                    let id = keyspace::dead_letter_id(&key);
                    let record = DeadLetterRecord::open(&topic.log.sealer, &key, &sealed)?;
                    if record.ordinal <= newest
                        && let Some(record) = self.totals.cover(&topic.log, id, record).await?
                        && self.group_of(&record).passes(self.filter)
                    {
                        records.push((id, record));
                    }
                }
                self.step(&topic, records).await?;
            }
        }
        if any_owner { Ok(()) } else { Err(subscription_is_gone("these dead letters")) }
    }

    fn passes_over_retries(&self, topic: &Topic, lane: LaneId) -> bool {
        matches!(self.action, Action::Retry | Action::Redirect) && topic.has_lane(lane)
    }

    /// Acts on sorted dead letters of one subscription and topic.
    async fn step(
        &mut self,
        topic: &Topic,
        mut records: Vec<(DeadLetterId, DeadLetterRecord)>,
    ) -> Result<()> {
        let Some(lane) = records.first().map(|(id, _)| id.lane) else { return Ok(()) };
        if self.passes_over_retries(topic, lane) {
            records.retain(|(_, record)| !record.retrying);
        }
        if self.filter.dry_run || records.is_empty() {
            self.count += records.len() as u64;
            return Ok(());
        }
        let operator = self.operator;
        let ids: Vec<_> = records.iter().map(|(id, _)| *id).collect();
        if !self.events.contains_key(&lane) {
            let owner = &self.group_of(&records[0].1).cause.subscription;
            let event = operator.events.stamp(self.event().about(owner));
            self.events.insert(lane, (event, 0));
        }
        let Some((event, done)) = self.events.get_mut(&lane) else { return Ok(()) };
        // Partitions take turns, since each rewrites the one event together with its own changes.
        for ids in ids.chunk_by(|a, b| a.position.partition == b.position.partition) {
            event.detail["count"] = (*done).into();
            let target = self.target.map(str::to_owned);
            let act = Act { action: self.action, target, event: AsJson(event.clone()) };
            let part = vec![(ids[0].position.partition_id(), ids.to_vec())];
            for outcome in operator.router.run_at_owners(&operator.actions, &act, part).await {
                let (changed, stopped) = outcome?;
                *done += changed;
                self.count += changed;
                stopped.map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    fn event(&self) -> Event {
        let kind = match self.action {
            Action::Retry => EventType::DeadLettersRetried,
            Action::Resolve => EventType::DeadLettersResolved,
            Action::Discard => EventType::DeadLettersDiscarded,
            Action::Redirect => EventType::DeadLettersRedirected,
        };
        let DeadLetterFilter { ids, topic, category, cause, .. } = self.filter;
        let ids = ids.as_ref().map(|ids| &ids[..ids.len().min(20)]);
        let mut detail = json!({"in_progress": true, "ids": ids, "topic": topic, "category": category, "cause": cause, "to": self.target});
        if let Some(fields) = detail.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        Event::new(kind, detail)
    }
}

fn subscription_is_gone(whose: &str) -> Error {
    Error::conflict(format!(
        "the subscription of {whose} was deleted, so there is none to retry with"
    ))
}
