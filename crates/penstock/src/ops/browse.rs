//! Listing a topic's stored messages, oldest first, without consuming them.

use std::collections::VecDeque;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use penstock_core::api::{Browse, Page, Paging};
use penstock_core::delivery::{KeyHash, Sequence};
use penstock_core::limits::check_label;

use super::filter_trial::FilterTrial;
use crate::base::clock::unix_ms;
use crate::base::error::{Error, Result};
use crate::base::ids::partition_of;
use crate::base::message::{Indexed, StoredMessage};
use crate::base::records::pack;
use crate::runtime::catalog::Catalog;
use crate::runtime::topic::Topic;

/// A search for a key ends its page after this many messages, so that no request runs long.
const SEARCH_LIMIT: u64 = 4_000_000;
/// A filter is tried on every message, so this many of a partition are read together.
const FILTER_STEP: u64 = 256;

/// One partition's place in a listing.
struct Scan {
    partition: u16,
    /// Everything before this is listed, passed over or in `found`.
    searched_to: Sequence,
    end: Sequence,
    /// Times can go back, so not all that follows the first record since this time is as late.
    since_ms: u64,
    /// When each was published, and its sequence.
    found: VecDeque<(u64, Sequence)>,
}

impl Scan {
    fn next_unlisted(&self) -> Sequence {
        self.found.front().map_or(self.searched_to, |(_, sequence)| *sequence)
    }

    /// Brings a message into the cache, with those that will be asked for next.
    async fn read_ahead(&self, topic: &Topic, sequence: Sequence) -> Result<()> {
        let log = &topic.log;
        if log.services.cache.get(log.position(self.partition, sequence)).is_none() {
            log.batches(self.partition, sequence..self.searched_to).await?;
        }
        Ok(())
    }

    async fn fill(&mut self, topic: &Topic, key: Option<KeyHash>, step: u64) -> Result<()> {
        while self.found.is_empty() && self.searched_to < self.end {
            let mut wanted = self.searched_to..self.end.min(self.searched_to + step);
            let mut records = topic.log.indexes(self.partition, wanted.clone()).await?;
            if records.is_empty() {
                // Retention has left a gap, which may be far longer than a step.
                wanted = wanted.end..self.end;
                records = topic.log.indexes(self.partition, wanted.clone()).await?;
            }
            self.searched_to = records.last().map_or(wanted.end, Indexed::end);
            for record in records.into_iter().filter(|it| it.published_at_ms >= self.since_ms) {
                let messages = (record.first..).zip(&record.index.metas);
                let messages = messages
                    .filter(|(at, meta)| *at >= wanted.start && (key.is_none() || meta.key == key));
                self.found.extend(messages.map(|(sequence, _)| (record.published_at_ms, sequence)));
            }
        }
        Ok(())
    }
}

pub(crate) async fn browse(
    catalog: &Catalog,
    name: &str,
    browse: &Browse,
    paging: &Paging,
) -> Result<Page<StoredMessage>> {
    paging.validate()?;
    browse.key.as_deref().map_or(Ok(()), |key| check_label("key", key))?;
    let topic = catalog.topic(name)?;
    let mut trial = browse.filter.as_deref().map(FilterTrial::new).transpose()?;
    let mut scans = scans(&topic, browse, paging.cursor.as_deref()).await?;
    let heads: Vec<_> = scans.iter().map(|scan| scan.end).collect();
    let key = browse.key.as_deref().map(|key| topic.log.key_hash(key));
    let step = match (key, &trial) {
        (Some(_), _) => 1 << 16,
        (None, Some(_)) => FILTER_STEP,
        (None, None) => paging.limit as u64,
    };
    if key.is_some() {
        scans.iter_mut().for_each(|scan| scan.end = scan.end.min(scan.searched_to + SEARCH_LIMIT));
    }

    let mut items = Vec::new();
    let mut bytes = 0;
    while items.len() < paging.limit
        && bytes < topic.log.services.budget.reply_bytes()
        && !trial.as_ref().is_some_and(FilterTrial::is_spent)
    {
        for scan in &mut scans {
            scan.fill(&topic, key, step).await?;
        }
        let filled = scans.iter_mut().filter(|scan| !scan.found.is_empty());
        let Some(scan) = filled.min_by_key(|scan| scan.found[0].0) else { break };
        let Some((_, sequence)) = scan.found.pop_front() else { break };
        if trial.is_some() && key.is_none() {
            scan.read_ahead(&topic, sequence).await?;
        }
        // Retention may have freed it since, and another key may share its hash.
        let message = topic.log.message(scan.partition, sequence).await?;
        let message = message.filter(|it| key.is_none() || it.key() == browse.key.as_deref());
        let Some(message) = message else { continue };
        if let Some(trial) = &mut trial
            && !trial.matches(&message).await
        {
            continue;
        }
        bytes += message.stored_bytes();
        items.push(message.detached());
    }
    let places: Vec<_> = scans.iter().map(Scan::next_unlisted).collect();
    let more = browse.follow || places.iter().zip(heads).any(|(place, head)| *place < head);
    let mut page = Page::new(items, more.then(|| BASE64_URL_SAFE_NO_PAD.encode(pack(&places))));
    page.filtered = trial.map(|trial| trial.outcome);
    Ok(page)
}

async fn scans(topic: &Topic, browse: &Browse, cursor: Option<&str>) -> Result<Vec<Scan>> {
    let count = topic.log.partitions;
    let partitions: Vec<u16> = match &browse.key {
        Some(key) => vec![partition_of(key, count)],
        None => (0..count).collect(),
    };
    let read = |cursor: &str| {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok();
        let places = bytes.and_then(|bytes| postcard::from_bytes::<Vec<Sequence>>(&bytes).ok());
        places
            .filter(|places| places.len() == partitions.len())
            .ok_or_else(|| Error::bad_cursor(cursor))
    };
    let places = cursor.map_or(Ok(vec![0; partitions.len()]), read)?;
    let extent = topic.current_extent().await?;
    let mut scans = Vec::new();
    for (partition, place) in partitions.iter().copied().zip(places) {
        let end = extent.partitions[usize::from(partition)].sequences.end;
        let since_ms = browse.since.map_or(0, unix_ms);
        let first = topic.log.seek(partition, place, since_ms).await?;
        scans.push(Scan {
            partition,
            searched_to: place.max(first).min(end),
            end,
            since_ms,
            found: VecDeque::new(),
        });
    }
    Ok(scans)
}
