//! The log: a row for each record, in tables that all topics share.

use std::ops::Range;

use async_trait::async_trait;
use tokio_postgres::Row;

use super::Postgres;
use super::append::Append;
use super::log_calls::about;
use super::pool::SLOW;
use super::query::{Query, capped, column, get};
use super::rewrite::PostgresRewrite;
use crate::store::rules::Coverage;
use crate::store::{
    Epoch, Extent, Log, Part, PartitionExtent, Record, Rewrite, Start, StoreResult, Stretch,
    Thinning, TopicId, Trim, Usage,
};

#[async_trait]
impl Log for Postgres {
    async fn create_from(&self, topic: TopicId, starts: Vec<Start>) -> StoreResult<()> {
        let query = Query::new("CALL penstock.create_log($1, $2, $3, $4, $5)")
            .with(topic as i64)
            .with_each(&starts, |it| capped(it.sequence))
            .with_each(&starts, |it| capped(it.last_published_at_ms));
        self.write(query).await.map(drop).map_err(|it| about(topic, it))
    }

    async fn remove(&self, topic: TopicId) -> StoreResult<()> {
        let query = Query::new("CALL penstock.remove_log($1, $2, $3)").with(topic as i64);
        Ok(self.write(query.within(SLOW)).await.map(drop)?)
    }

    async fn topics(&self) -> StoreResult<Vec<TopicId>> {
        let query = Query::new("SELECT topic FROM penstock.partitions WHERE number = 0");
        self.query(query).await?.iter().map(|row| unsigned(row, 0)).collect()
    }

    async fn extent(&self, topic: TopicId) -> StoreResult<Extent> {
        let query = Query::new("SELECT * FROM penstock.extent_of($1)").with(topic as i64);
        extent(&self.query(query).await.map_err(|it| about(topic, it))?)
    }

    async fn append(
        &self,
        topic: TopicId,
        mut records: Vec<Record>,
        under: Option<u64>,
    ) -> StoreResult<()> {
        if records.is_empty() {
            return Ok(());
        }
        records.sort_by_key(|record| record.partition);
        self.store_append(Append { topic, records, under }).await
    }

    async fn read(
        &self,
        topic: TopicId,
        partition: u16,
        sequences: Range<u64>,
        part: Part,
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let query = Query::new("SELECT * FROM penstock.read_batches($1, $2, $3, $4, $5, $6)")
            .with(topic as i64)
            .with(i32::from(partition))
            .with(capped(sequences.start))
            .with(capped(sequences.end))
            .with(part == Part::Whole)
            .with(capped(max_bytes));
        let rows = self.query(query.carrying(max_bytes)).await.map_err(|it| about(topic, it))?;
        let record = |row: Row| {
            let first_sequence = unsigned(&row, 0)?;
            let count = |index| column::<i32>(&row, index).map(|it| it as u32);
            Ok(Record {
                partition,
                first_sequence,
                count: unsigned(&row, 1)?.wrapping_sub(first_sequence) as u32,
                published_at_ms: unsigned(&row, 2)?,
                epoch: unsigned(&row, 3)?,
                index: column::<Vec<u8>>(&row, 4)?.into(),
                bodies: column::<Vec<u8>>(&row, 5)?.into(),
                thinning: Thinning { freed: count(6)?, dead: count(7)?, dead_bytes: count(8)? },
            })
        };
        rows.into_iter().map(record).collect()
    }

    async fn seek(
        &self,
        topic: TopicId,
        partition: u16,
        from: u64,
        since_ms: u64,
    ) -> StoreResult<u64> {
        let query = Query::new("SELECT penstock.seek_from($1, $2, $3, $4)")
            .with(topic as i64)
            .with(i32::from(partition))
            .with(capped(from))
            .with(capped(since_ms));
        Ok(get::<i64>(&self.query(query).await.map_err(|it| about(topic, it))?, 0)? as u64)
    }

    async fn trim(&self, topic: TopicId, trim: Trim) -> StoreResult<Extent> {
        let sql = "CALL penstock.trim_log($1, $2, $3, $4, $5, NULL, NULL, NULL, NULL, NULL)";
        let query = Query::new(sql)
            .with(topic as i64)
            .with_each(&trim.epochs, |it| capped(*it))
            .with(Vec::from_iter((0..trim.epochs.len()).map(|it| capped(trim.cut(it)))));
        extent(&self.write(query.within(SLOW)).await.map_err(|it| about(topic, it))?)
    }

    async fn stretches(&self, topic: TopicId, young_from: Vec<u64>) -> StoreResult<Vec<Stretch>> {
        let query = Query::new("SELECT * FROM penstock.stretches($1, $2)")
            .with(topic as i64)
            .with_each(&young_from, |it| capped(*it));
        let mut stretches = Vec::<Stretch>::new();
        for row in self.query(query).await? {
            let partition = column::<i32>(&row, 1)? as u16;
            let sequences = unsigned(&row, 2)?..unsigned(&row, 3)?;
            let ends = stretches.last().map(|last| (last.spans[0].0, last.spans[0].1.end));
            stretches.push(Stretch {
                id: unsigned(&row, 0)?,
                joins_previous: ends == Some((partition, sequences.start)),
                spans: vec![(partition, sequences)],
                usage: usage(&column::<Vec<i64>>(&row, 4)?),
            });
        }
        Ok(stretches)
    }

    async fn rewrite(
        &self,
        topic: TopicId,
        stretches: Vec<Stretch>,
        epochs: Vec<Epoch>,
    ) -> StoreResult<Box<dyn Rewrite>> {
        let coverage = Coverage::of(topic, &stretches);
        Ok(Box::new(PostgresRewrite { store: self.clone(), topic, epochs, coverage }))
    }

    async fn may_rewrite(&self) -> StoreResult<bool> {
        get(&self.query(Query::new("SELECT penstock.may_carry()")).await?, 0)
    }

    async fn scrub(&self) -> StoreResult<bool> {
        self.write(Query::new("CALL penstock.condemn_segments($1, $2)")).await?;
        Ok(true)
    }
}

fn usage(numbers: &[i64]) -> Usage {
    let [messages, bytes, dead_messages, dead_bytes] =
        std::array::from_fn(|at| numbers.get(at).map_or(0, |it| *it as u64));
    Usage { messages, bytes, dead_messages, dead_bytes }
}

pub(super) fn unsigned(row: &Row, index: usize) -> StoreResult<u64> {
    Ok(column::<i64>(row, index)? as u64)
}

fn extent(rows: &[Row]) -> StoreResult<Extent> {
    let array = |index| get::<Vec<i64>>(rows, index);
    let partitions = array(0)?.into_iter().zip(array(1)?).zip(array(2)?).zip(array(3)?);
    let partitions = partitions.map(|(((first, end), last_ms), ordered_from)| PartitionExtent {
        sequences: first as u64..end as u64,
        last_published_at_ms: last_ms as u64,
        ordered_from: ordered_from as u64,
    });
    Ok(Extent { partitions: partitions.collect(), usage: usage(&array(4)?) })
}
