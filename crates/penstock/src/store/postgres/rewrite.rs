//! Carrying records forward. Each push is a transaction of its own.

use async_trait::async_trait;

use super::Postgres;
use super::log_calls::{about, thinnings};
use super::pool::SLOW;
use super::query::{Query, capped, code};
use crate::store::rules::Coverage;
use crate::store::{Epoch, Part, Record, Rewrite, StoreError, StoreResult, TopicId};

pub(super) struct PostgresRewrite {
    pub store: Postgres,
    pub topic: TopicId,
    pub epochs: Vec<Epoch>,
    pub coverage: Coverage,
}

#[async_trait]
impl Rewrite for PostgresRewrite {
    async fn push(&mut self, records: Vec<Record>) -> StoreResult<()> {
        self.coverage.add(&records)?;
        let Some(&Record { partition, .. }) = records.first() else { return Ok(()) };
        let (topic, epoch) =
            (self.topic, self.epochs.get(usize::from(partition)).map_or(0, |it| *it));
        let query = Query::new("CALL penstock.carry($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)")
            .with(topic as i64)
            .with(i32::from(partition))
            .with(capped(epoch))
            .with_each(&records, |it| capped(it.first_sequence))
            .with_each(&records, |it| capped(it.end()))
            .with_each(&records, |it| capped(it.published_at_ms))
            .with_each(&records, |it| &it.index[..])
            .with_each(&records, |it| &it.bodies[..])
            .with(thinnings(&records));
        let bytes = records.iter().map(|it| it.size(Part::Whole)).sum();
        match self.store.write(query.within(SLOW).carrying(bytes)).await {
            Ok(_) => Ok(()),
            Err(failure) if failure.is(code::FENCED) => {
                Err(StoreError::Fenced { topic, partition, epoch })
            }
            Err(failure) => Err(about(topic, failure)),
        }
    }

    async fn finish(self: Box<Self>) -> StoreResult<()> {
        self.coverage.ensure_whole()
    }
}
