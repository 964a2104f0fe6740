//! Reading dead letters.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use penstock_core::api::{
    DeadLetter, DeadLetterFilter, DeadLetterStatus, Error, Page, Paging, Result,
};

use super::census::{Census, cover};
use super::groups::Group;
use crate::clock::timestamp;
use crate::engine::Engine;
use crate::engine::keyspace::{self, dead_letter_id, last_numbers};
use crate::ids::EntryId;
use crate::message::StoredMessage;
use crate::store::KeyRange;

/// One group's entries, oldest first, read a few at a time.
struct Members {
    unread: KeyRange,
    read: VecDeque<(u64, EntryId)>,
}

impl Engine {
    pub(crate) async fn dead_letter(&self, id: &str) -> Result<DeadLetter<StoredMessage>> {
        let found = match EntryId::parse(id) {
            Some(id) => self.load_dead_letter(id, &mut Census::new(), |_| true).await?,
            None => None,
        };
        found.ok_or_else(|| Error::not_found("dead letter", id))
    }

    pub(crate) async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        paging: &Paging,
        shown: impl Fn(&str) -> bool,
    ) -> Result<Page<DeadLetter<StoredMessage>>> {
        paging.validate()?;
        if filter.ids.is_some() {
            return Err(Error::invalid("a list cannot be filtered by ids: get each dead letter"));
        }
        let parse = |cursor: &String| cursor.parse().map_err(|_| Error::bad_cursor(cursor));
        let from = paging.cursor.as_ref().map_or(Ok(0), parse)?;
        let is_wanted = |group: &Group| group.passes(filter) && shown(&group.cause.subscription);
        let (mut census, mut members) = (Census::new(), BTreeSet::new());
        // A failed retry can move an entry into a group that has been read, from one that has not.
        // It keeps its ordinal, and a second look finds it.
        for _ in 0..2 {
            // Stats count an entry before it is stored.
            self.flush_for_reading().await;
            census = self.census().await?;
            let groups = census.iter().filter(|(_, (group, _))| is_wanted(group));
            let groups = Vec::from_iter(groups.map(|(id, _)| *id));
            members.extend(self.oldest_members(&groups, from, paging.limit + 1).await?);
        }
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (ordinal, id) in members {
            if items.len() == paging.limit || bytes > self.services.budget.reply_bytes() {
                return Ok(Page::new(items, Some(ordinal.to_string())));
            }
            // An entry that has left the list meanwhile ends the page early, so that none is missed.
            let Some(item) = self.load_dead_letter(id, &mut census, &is_wanted).await? else {
                return Ok(Page::new(items, Some((ordinal + 1).to_string())));
            };
            bytes += item.message.stored_bytes();
            items.push(item);
        }
        Ok(Page::new(items, None))
    }

    /// The oldest entries of some groups, from an ordinal on.
    pub(in crate::engine) async fn oldest_members(
        &self,
        groups: &[u64],
        from: u64,
        most: usize,
    ) -> Result<Vec<(u64, EntryId)>> {
        let step = (most / groups.len().max(1)).max(16);
        let members = |group: &u64| {
            let unread = keyspace::group_members(*group).between(from..u64::MAX);
            Members { unread, read: VecDeque::new() }
        };
        let mut groups: Vec<_> = groups.iter().map(members).collect();
        let mut fronts = BinaryHeap::new();
        for (place, group) in groups.iter_mut().enumerate() {
            fronts.extend(self.next_member(group, step).await?.map(|it| Reverse((it, place))));
        }
        let mut oldest = Vec::new();
        while oldest.len() < most
            && let Some(Reverse((member, place))) = fronts.pop()
        {
            oldest.push(member);
            let next = self.next_member(&mut groups[place], step).await?;
            fronts.extend(next.map(|it| Reverse((it, place))));
        }
        Ok(oldest)
    }

    async fn next_member(
        &self,
        group: &mut Members,
        step: usize,
    ) -> Result<Option<(u64, EntryId)>> {
        if group.read.is_empty() {
            let found = self.services.scan(&mut group.unread, step).await?;
            let member = |(key, id): (Vec<u8>, bytes::Bytes)| {
                (last_numbers::<1>(&key)[0], dead_letter_id(&id))
            };
            group.read.extend(found.into_iter().map(member));
        }
        Ok(group.read.pop_front())
    }

    async fn load_dead_letter(
        &self,
        id: EntryId,
        census: &mut Census,
        is_wanted: impl Fn(&Group) -> bool,
    ) -> Result<Option<DeadLetter<StoredMessage>>> {
        let Some(topic) = self.topic_by_id(id.position.topic) else { return Ok(None) };
        let Some((entry, message)) = topic.log.dead_letter_with_copy(id).await? else {
            return Ok(None);
        };
        let Some(entry) = cover(census, &topic.log, id, entry).await? else { return Ok(None) };
        let (group, history) = &census[&entry.group];
        if !is_wanted(group) {
            return Ok(None);
        }
        let (cause, mut item) =
            (group.cause.clone(), DeadLetter::new(id.text(), entry.category, message));
        let owner = self
            .subscription(&cause.subscription)
            .ok()
            .filter(|it| it.id == id.lane && entry.is_scheduled());
        let wait = owner
            .and_then(|it| history.wait(&it.config().record.settings.dead_letter, entry.retries));
        item.next_retry_at = wait.map(|wait| timestamp(entry.last_failed_ms + wait));
        (item.subscription, item.subscriber) = (cause.subscription, cause.subscriber);
        if entry.retrying && topic.has_lane(id.lane) {
            item.status = DeadLetterStatus::Retrying;
        }
        (item.reason, item.failure_count) = (entry.reason, entry.failures);
        item.first_failed_at = timestamp(entry.first_failed_ms);
        item.last_failed_at = timestamp(entry.last_failed_ms);
        item.dead_lettered_at = timestamp(entry.dead_lettered_ms);
        Ok(Some(item))
    }
}
