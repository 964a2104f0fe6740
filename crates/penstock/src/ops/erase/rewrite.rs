//! Rewriting the stretches of a log that hold discarded messages, with everything else in them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use penstock_core::api::ErrorKind;
use penstock_core::delivery::Sequence;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::{Eraser, cannot_rewrite};
use crate::base::error::{Error, Result};
use crate::base::message::Keep;
use crate::placement::{PartitionRpc, Work};
use crate::runtime::topic::Topic;
use crate::runtime::topic_log::TopicLog;
use crate::store::{Part, Record, StoreResult, Stretch, TopicId, Trim};

/// The messages to take out of a topic's log, by partition.
type Unwanted = BTreeMap<u16, RoaringTreemap>;

/// Takes messages out of the log. They must have been [discarded](super::discard).
#[derive(Serialize, Deserialize)]
pub(super) struct RewriteWithout;

impl PartitionRpc for RewriteWithout {
    const NAME: &'static str = "erase-rewrite";
    const IS_REPEATABLE: bool = true;
    type Handler = Eraser;
    type Item = Vec<Sequence>;
    type Done = ();

    async fn run(&self, eraser: &Arc<Eraser>, work: Work<'_, Vec<Sequence>>) -> Result<()> {
        let mut by_topic = BTreeMap::<TopicId, Unwanted>::new();
        for (partition, sequences) in &work {
            let unwanted = by_topic.entry(partition.log.id).or_default();
            unwanted.entry(partition.number).or_default().extend(sequences.iter());
        }
        for (id, unwanted) in by_topic {
            let _turn = eraser.turns.take(id).await;
            let Some(topic) = eraser.catalog.topic_by_id(id) else { continue };
            let outcome = eraser.rewrite_log(&topic, unwanted).await;
            // A partition's new owner does it again, and a topic that has gone took its log along.
            work.iter().try_for_each(|(partition, _)| partition.ensure_open())?;
            outcome?;
        }
        Ok(())
    }
}

impl Eraser {
    async fn rewrite_log(&self, topic: &Topic, mut unwanted: Unwanted) -> Result<()> {
        let (log, id, count) = (self.services.log()?, topic.log.id, topic.log.partitions.into());
        for is_last_try in [false, true] {
            for stretch in log.stretches(id, vec![Sequence::MAX; count]).await? {
                let has_unwanted = |(number, span): &(u16, Range<Sequence>)| {
                    unwanted.get(number).is_some_and(|it| overlaps(it, span))
                };
                if !stretch.spans.iter().any(has_unwanted) {
                    continue;
                }
                let outcome = self.rewrite_stretch(topic, &stretch, &unwanted).await;
                outcome.and(topic.tail.lock().await.reload_extent(topic).await)?;
                for (number, span) in stretch.spans {
                    unwanted.entry(number).or_default().remove_range(span);
                }
            }
            for (number, extent) in (0..).zip(log.extent(id).await?.partitions) {
                unwanted.entry(number).or_default().remove_range(..extent.sequences.start);
            }
            if unwanted.values().all(RoaringTreemap::is_empty) {
                return Ok(());
            }
            if !is_last_try {
                // The rest are in the file that takes appends. This closes it, and frees nothing.
                let (keep_from, young_from) = (vec![0; count], vec![0; count]);
                let epochs = topic.epochs();
                log.trim(id, Trim { keep_from, young_from, epochs, roll_before_ms: u64::MAX })
                    .await?;
            }
        }
        Err(cannot_rewrite())
    }

    async fn rewrite_stretch(
        &self,
        topic: &Topic,
        stretch: &Stretch,
        unwanted: &Unwanted,
    ) -> Result<()> {
        self.ensure_room(stretch.usage.all_bytes())?;
        let (log, none) = (&*topic.log, RoaringTreemap::new());
        let mut rewrite =
            self.services.log()?.rewrite(log.id, vec![stretch.clone()], topic.epochs()).await?;
        for (number, span) in &stretch.spans {
            let mut rest = span.clone();
            while !rest.is_empty() {
                let records = log.read(*number, rest.clone(), Part::Whole).await?;
                let freed = || Error::unavailable("the topic's messages were freed meanwhile");
                rest.start = records.last().ok_or_else(freed)?.end();
                let records = without(log, records, unwanted.get(number).unwrap_or(&none))?;
                self.take_effect(log, stretch, rewrite.push(records)).await?;
                // A log in memory never makes this task wait.
                tokio::task::yield_now().await;
            }
        }
        self.take_effect(log, stretch, rewrite.finish()).await
    }

    /// Makes a call that may change the log, while no backup can begin.
    async fn take_effect(
        &self,
        log: &TopicLog,
        stretch: &Stretch,
        call: impl Future<Output = StoreResult<()>>,
    ) -> Result<()> {
        let layout = self.layout.lock().await;
        if self.backups.is_backing_up() {
            return Err(cannot_rewrite());
        }
        let outcome = call.await;
        stretch.spans.iter().for_each(|(number, span)| log.forget_cached(*number, span.clone()));
        drop(layout);
        if outcome.is_err() {
            self.ensure_may_rewrite().await?;
        }
        Ok(outcome?)
    }

    /// The copy frees next to nothing, so it must leave the room that acks need.
    fn ensure_room(&self, bytes: u64) -> Result<()> {
        match self.services.measure_space()? {
            Some(free) if bytes + free.kept_bytes() > free.bytes => Err(Error::new(
                ErrorKind::DiskFull,
                format!("the disk has no room to rewrite {bytes} bytes of the log"),
            )),
            _ => Ok(()),
        }
    }
}

fn overlaps(set: &RoaringTreemap, sequences: &Range<Sequence>) -> bool {
    let mut later = set.iter();
    later.advance_to(sequences.start);
    later.next().is_some_and(|it| it < sequences.end)
}

/// Consecutive records, less some messages. Gaps that meet become one, since a read is bounded by its
/// bytes and a gap has none.
fn without(log: &TopicLog, old: Vec<Record>, unwanted: &RoaringTreemap) -> Result<Vec<Record>> {
    let keep = |sequence| if unwanted.contains(sequence) { Keep::Nothing } else { Keep::Retained };
    let mut new = Vec::<Record>::with_capacity(old.len());
    for record in old {
        let Record { partition, first_sequence, count, published_at_ms, .. } = record;
        let kept = if overlaps(unwanted, &(first_sequence..record.end())) {
            log.key().thin(record, keep)?
        } else {
            Some(record).filter(|it| !it.is_gap())
        };
        let fits = |last: &mut Record| last.is_gap() && last.count.checked_add(count).is_some();
        if let Some(record) = kept {
            new.push(record);
        } else if let Some(gap) = new.pop_if(fits) {
            let count = gap.count + count;
            new.push(Record::gap(partition, gap.first_sequence, count, gap.published_at_ms));
        } else {
            new.push(Record::gap(partition, first_sequence, count, published_at_ms));
        }
    }
    Ok(new)
}
