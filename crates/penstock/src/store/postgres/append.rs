//! Appending. Small appends that arrive while others are on their way share a transaction.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::log_calls::{about, thinnings};
use super::query::{Failure, Query, WRITE_BYTES, capped, code};
use super::{Doubt, Postgres};
use crate::store::rules::{Tip, follow};
use crate::store::{Part, Record, StoreError, StoreResult, TopicId};

/// A larger append gains little by sharing.
const SMALL_BYTES: usize = 64 << 10;
/// A transaction takes no more appends once it has this many bytes.
const GROUP_BYTES: usize = 1 << 20;
/// While one transaction waits for its commit, the next can do its work.
const GROUPS_AT_ONCE: usize = 2;
/// A transaction that takes longer may be waiting for one topic's lock.
const LONGEST_TURN: Duration = Duration::from_millis(100);

/// Its records are in the order of their partitions.
pub(super) struct Append {
    pub topic: TopicId,
    pub records: Vec<Record>,
    pub under: Option<u64>,
}

/// `None` means that nothing was stored, and the append must go alone to learn why.
type Reply = oneshot::Sender<Option<StoreResult<()>>>;

#[derive(Default)]
pub(super) struct Waiting {
    appends: Vec<(Arc<Append>, Reply)>,
    /// How many [`Turn`]s there are.
    turns: usize,
}

/// Leave to run transactions of small appends. Dropping it passes it on to those that wait.
struct Turn(Postgres);

impl Drop for Turn {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.lock();
        let mut bytes = 0;
        let fits = |(append, _): &&(Arc<Append>, Reply)| {
            bytes += append.bytes();
            bytes <= GROUP_BYTES
        };
        let count = waiting.appends.iter().take_while(fits).count();
        let group = Vec::from_iter(waiting.appends.drain(..count));
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if count > 0 => {
                drop(waiting);
                runtime.spawn(Self(self.0.clone()).run(group));
            }
            _ => waiting.turns -= 1,
        }
    }
}

impl Turn {
    /// Does some work, and passes the turn on once that is done or has been slow.
    async fn during<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(outcome) = tokio::time::timeout(LONGEST_TURN, &mut work).await {
            return outcome;
        }
        drop(self);
        work.await
    }

    async fn run(self, mut group: Vec<(Arc<Append>, Reply)>) {
        let store = self.0.clone();
        // An append that is given up from here on ends this era, and so cannot land late.
        let Ok(era) = store.settle().await else { return };
        group.retain(|(_, reply)| !reply.is_closed());
        // Rows are locked in one order by all.
        group.sort_by_key(|(append, _)| append.topic);
        let (appends, replies): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let Ok(query) = query_of(appends.iter().map(Arc::as_ref)) else { return };
        let outcome = match self.during(store.write_in(era, &query)).await {
            Ok(_) => Some(Ok(())),
            Err(Failure::Rejected(_)) => None,
            Err(failure) => Some(Err(failure.into())),
        };
        // A caller may have gone.
        replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
    }
}

impl Append {
    fn bytes(&self) -> usize {
        self.records.iter().map(|record| record.size(Part::Whole)).sum()
    }
}

impl Postgres {
    pub(super) async fn store_append(&self, append: Append) -> StoreResult<()> {
        if append.bytes() > SMALL_BYTES {
            return self.append_alone(&append).await;
        }
        // It is declared before the reply, so that it is dropped after.
        let mut doubt = Doubt(None);
        let (append, (reply, replied)) = (Arc::new(append), oneshot::channel());
        if let Some(turn) = self.take_turn_or_wait(&append, reply) {
            return turn.during(self.append_alone(&append)).await;
        }
        doubt.0 = Some((&self.wanted_era, None));
        let outcome = replied.await;
        doubt.0 = None;
        match outcome {
            Ok(Some(outcome)) => outcome,
            // A group that could not be sent drops its replies.
            Ok(None) | Err(_) => self.append_alone(&append).await,
        }
    }

    fn take_turn_or_wait(&self, append: &Arc<Append>, reply: Reply) -> Option<Turn> {
        let waiting = &mut *self.waiting.lock();
        if waiting.turns < GROUPS_AT_ONCE {
            waiting.turns += 1;
            return Some(Turn(self.clone()));
        }
        waiting.appends.push((Arc::clone(append), reply));
        None
    }

    async fn append_alone(&self, append: &Append) -> StoreResult<()> {
        let Append { topic, ref records, .. } = *append;
        self.write(query_of([append].into_iter())?).await.map(drop).map_err(|failure| match records
            .iter()
            .find(|it| Some(it.partition.into()) == failure.number())
        {
            Some(&Record { partition, epoch, .. }) if failure.is(code::FENCED) => {
                StoreError::Fenced { topic, partition, epoch }
            }
            _ => about(topic, failure),
        })
    }
}

fn query_of<'a>(appends: impl Iterator<Item = &'a Append> + Clone) -> StoreResult<Query<'a>> {
    let (mut spans, mut places) = (Vec::new(), Vec::new());
    for append in appends.clone() {
        for records in append.records.chunk_by(|a, b| a.partition == b.partition) {
            spans.push(Span::of(append.topic, records)?);
            places.resize(places.len() + records.len(), spans.len() as i32);
        }
    }
    let bytes = spans.iter().map(|it| it.bytes).sum();
    if bytes > WRITE_BYTES {
        return Err(StoreError::TooLarge { bytes: bytes as u64, limit: WRITE_BYTES as u64 });
    }
    let records = || appends.clone().flat_map(|append| &append.records);
    let of_spans = |value: fn(&Span) -> u64| Vec::from_iter(spans.iter().map(value).map(capped));
    let of_records = |value: fn(&Record) -> u64| Vec::from_iter(records().map(value).map(capped));
    let is_thinned = records().any(Record::is_thinned);
    let sql = "CALL penstock.append_batches($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11,
        $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22)";
    let query = Query::new(sql)
        .with(appends.clone().filter_map(|append| append.under).min().map(capped))
        .with(Vec::from_iter(spans.iter().map(|it| it.topic as i64)))
        .with(Vec::from_iter(spans.iter().map(|it| i32::from(it.first.partition))))
        .with(of_spans(|it| it.first.first_sequence))
        .with(of_spans(|it| it.last.end()))
        .with(of_spans(|it| it.bytes as u64))
        .with(of_spans(|it| it.first.published_at_ms))
        .with(of_spans(|it| it.last.published_at_ms))
        .with(of_spans(|it| it.latest_ms))
        .with(of_spans(|it| it.ordered_from))
        .with(of_spans(|it| it.first.epoch))
        .with(of_spans(|it| it.last.epoch))
        .with(places)
        .with(of_records(|it| it.first_sequence))
        .with(of_records(Record::end))
        .with(of_records(|it| it.published_at_ms))
        .with(of_records(|it| it.epoch))
        .with(Vec::from_iter(records().map(|it| &it.index[..])))
        .with(Vec::from_iter(records().map(|it| &it.bodies[..])))
        .with(if is_thinned { thinnings(records()) } else { Vec::new() });
    Ok(query.carrying(bytes))
}

/// One partition's records in an append.
struct Span<'a> {
    topic: TopicId,
    first: &'a Record,
    last: &'a Record,
    bytes: usize,
    latest_ms: u64,
    ordered_from: u64,
}

impl<'a> Span<'a> {
    /// Checks that the records follow one another. The database checks the first.
    fn of(topic: TopicId, records: &'a [Record]) -> StoreResult<Self> {
        let (first, last) = (&records[0], &records[records.len() - 1]);
        let tip = Tip { end: first.first_sequence, ..Tip::default() };
        let tip = records.iter().try_fold(tip, |tip, record| follow(topic, tip, record))?;
        Ok(Self {
            topic,
            first,
            last,
            bytes: records.iter().map(|it| it.size(Part::Whole)).sum(),
            latest_ms: records.iter().map(|it| it.published_at_ms).max().unwrap_or(0),
            ordered_from: tip.ordered_from,
        })
    }
}
