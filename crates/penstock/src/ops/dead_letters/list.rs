//! Reading dead letters.

use std::collections::BTreeSet;
use std::sync::Arc;

use penstock_core::access::{Kind, Rights};
use penstock_core::api::{Action, DeadLetter, DeadLetterFilter, DeadLetterStatus, Page, Paging};
use penstock_core::delivery::LaneId;

use super::Operator;
use super::due::due_at;
use crate::base::clock::timestamp;
use crate::base::error::{Error, Result};
use crate::base::ids::{DeadLetterId, partition_of};
use crate::base::message::StoredMessage;
use crate::base::records::Group;
use crate::consume::Givers;
use crate::dead_letters::{GroupTotals, read};
use crate::runtime::topic_log::TopicLog;

/// A search by key ends its page after this many dead letters, so that no request runs long.
const MOST_SEARCHED: usize = 10_000;

pub(super) async fn has_wanted_key(
    filter: &DeadLetterFilter,
    log: &TopicLog,
    id: DeadLetterId,
) -> Result<bool> {
    let Some(key) = &filter.key else { return Ok(true) };
    Ok(partition_of(key, log.partitions) == id.position.partition
        && read::has_key(log, id, key).await?)
}

impl Operator {
    /// Whether an action, or `endpoint` in its place, is allowed on the dead letters of a lane.
    /// `endpoint` does not reach those of a deleted subscription, whose name may be another
    /// customer's now.
    pub fn reaches(
        &self,
        rights: &Rights,
        action: Action,
        subscription: &str,
        lane: LaneId,
    ) -> bool {
        rights.allows(action, Kind::Subscription, subscription)
            || (rights.allows_or_endpoint(action, subscription)
                && self.catalog.subscription_by_id(lane).is_some())
    }

    pub async fn get(&self, id: &str) -> Result<DeadLetter<StoredMessage>> {
        let found = match DeadLetterId::parse(id) {
            Some(id) => self.load(id, &mut GroupTotals::default(), |_| true).await?,
            None => None,
        };
        found.ok_or_else(|| Error::not_found("dead letter", id))
    }

    pub async fn list(
        &self,
        filter: &DeadLetterFilter,
        paging: &Paging,
        shown: impl Fn(&str, LaneId) -> bool,
    ) -> Result<Page<DeadLetter<StoredMessage>>> {
        paging.validate()?;
        if filter.ids.is_some() {
            return Err(Error::invalid("a list cannot be filtered by ids: get each dead letter"));
        }
        let parse = |cursor: &String| cursor.parse().map_err(|_| Error::bad_cursor(cursor));
        let from = paging.cursor.as_ref().map_or(Ok(0), parse)?;
        let is_wanted = |group: &Group| {
            group.passes(filter) && shown(&group.cause.subscription, group.cause.lane)
        };
        let mut totals = GroupTotals::default();
        let mut members = BTreeSet::new();
        let looked_at = if filter.key.is_some() { MOST_SEARCHED } else { paging.limit };
        // A failed retry can move a dead letter into a group that has been read, from one that has not.
        // It keeps its ordinal, and a second look finds it.
        for _ in 0..2 {
            // Stats count a dead letter before it is stored.
            self.flusher.flush_for_reading().await;
            totals = self.store.totals_of(filter.subscription.as_deref()).await?;
            let groups = totals.iter().filter(|(_, group, _)| is_wanted(group));
            let groups = Vec::from_iter(groups.map(|(id, ..)| id));
            members.extend(self.store.oldest_members(&groups, from, looked_at + 1).await?);
        }
        let mut items = Vec::new();
        let mut bytes = 0;
        for (place, (ordinal, id)) in members.into_iter().enumerate() {
            if place == looked_at
                || items.len() == paging.limit
                || bytes > self.services.budget.reply_bytes()
            {
                return Ok(Page::new(items, Some(ordinal.to_string())));
            }
            if let Some(topic) = self.catalog.topic_by_id(id.position.topic)
                && !has_wanted_key(filter, &topic.log, id).await?
            {
                continue;
            }
            // One that has left the list meanwhile ends the page early, so that none is missed.
            let Some(item) = self.load(id, &mut totals, &is_wanted).await? else {
                return Ok(Page::new(items, Some((ordinal + 1).to_string())));
            };
            bytes += item.message.stored_bytes();
            bytes += item.results.values().map(|result| result.text().len()).sum::<usize>();
            items.push(item);
        }
        Ok(Page::new(items, None))
    }

    async fn load(
        &self,
        id: DeadLetterId,
        totals: &mut GroupTotals,
        is_wanted: impl Fn(&Group) -> bool,
    ) -> Result<Option<DeadLetter<StoredMessage>>> {
        let Some(topic) = self.catalog.topic_by_id(id.position.topic) else { return Ok(None) };
        let Some(read::Entry { record, message }) = read::entry(&topic.log, id).await? else {
            return Ok(None);
        };
        let Some(record) = totals.cover(&topic.log, id, record).await? else { return Ok(None) };
        let (group, history) = totals.group_of(&record);
        if !is_wanted(group) {
            return Ok(None);
        }
        let results =
            Givers::before(&self.catalog, id.lane).results_of(&topic.log, id.position).await?;
        let mut item = DeadLetter::new(id.text(), record.category, message);
        item.results = results.map(Arc::unwrap_or_clone).unwrap_or_default();
        if record.is_scheduled()
            && let Some(owner) = self.catalog.subscription_by_id(id.lane)
        {
            let config = owner.config();
            let wait = history.wait(&config.record.settings.dead_letter, record.retries);
            let due = wait.map(|wait| due_at(id, record.failed_at, wait, config.record.moved_at));
            item.next_retry_at =
                due.map(|at| timestamp(record.last_failed_ms + (at - record.failed_at)));
        }
        if record.retrying && topic.has_lane(id.lane) {
            item.status = DeadLetterStatus::Retrying;
        }
        item.subscription = group.cause.subscription.clone();
        item.subscriber = group.cause.subscriber.clone();
        item.reason = record.reason;
        item.failure_count = record.failures;
        item.first_failed_at = timestamp(record.first_failed_ms);
        item.last_failed_at = timestamp(record.last_failed_ms);
        item.dead_lettered_at = timestamp(record.dead_lettered_ms);
        Ok(Some(item))
    }
}
