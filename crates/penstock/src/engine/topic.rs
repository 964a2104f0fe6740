//! A topic at run time.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use penstock_core::api::{Error, ErrorKind, Result, TopicInfo};
use penstock_core::delivery::LaneId;
use penstock_core::routing::Schema;

use super::catalog::TopicRecord;
use super::meters::RateMeter;
use super::partition::Partition;
use super::publish::Writer;
use super::services::Services;
use super::topic_log::TopicLog;
use crate::store::Extent;

/// A topic's record, with its schema compiled.
pub(crate) struct TopicConfig {
    pub record: TopicRecord,
    schema: Option<Schema>,
}

impl TopicConfig {
    pub fn compile(record: TopicRecord) -> Result<Arc<Self>> {
        let schema = record.settings.schema.as_ref().map(Schema::compile).transpose()?;
        Ok(Arc::new(Self { record, schema }))
    }

    pub fn check_schema(&self, is_json: bool, payload: &[u8]) -> Result<()> {
        match &self.schema {
            None => Ok(()),
            Some(schema) if is_json => schema.check(payload),
            Some(_) => Err(Error::new(
                ErrorKind::SchemaViolation,
                "the topic has a schema, and the payload's content type is not JSON",
            )),
        }
    }
}

pub(crate) struct Topic {
    pub log: Arc<TopicLog>,
    pub config: RwLock<Arc<TopicConfig>>,
    pub partitions: Vec<Arc<Partition>>,
    pub writer: Writer,
    /// What the log holds, as of the last append or trim.
    pub extent: Mutex<Extent>,
    pub byte_rate: Mutex<RateMeter>,
}

impl Topic {
    /// A topic with no lanes yet.
    pub fn new(services: &Arc<Services>, config: Arc<TopicConfig>, extent: Extent) -> Arc<Self> {
        let log = Arc::new(TopicLog::new(&config.record, Arc::clone(services)));
        let partitions = (0..).zip(&extent.partitions);
        let partitions =
            partitions.map(|(number, it)| Partition::start(&log, number, it.sequences.end));
        Arc::new(Self {
            partitions: partitions.collect(),
            log,
            config: RwLock::new(config),
            writer: Writer::default(),
            extent: Mutex::new(extent),
            byte_rate: Mutex::default(),
        })
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        Arc::clone(&self.config.read())
    }

    pub fn name(&self) -> &str {
        &self.log.name
    }

    pub fn is_deleted(&self) -> bool {
        self.config.read().record.deleted
    }

    /// Every partition has the same lanes.
    pub fn has_lane(&self, lane: LaneId) -> bool {
        self.partitions[0].has_lane(lane)
    }

    /// Gives routing a moment to reach the head, so that an answer takes in the latest publishes.
    pub async fn catch_up(&self) {
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);
        let all = futures_util::future::join_all(self.partitions.iter().map(|it| it.catch_up()));
        let _ = tokio::time::timeout(PATIENCE, all).await;
    }

    pub fn info(&self) -> TopicInfo {
        let (config, extent) = (self.config(), self.extent.lock().clone());
        let mut info = TopicInfo::default();
        info.name = config.record.name.clone();
        info.id = format!("t{:016x}", config.record.id);
        info.created_at = config.record.created_at;
        info.settings = config.record.settings.clone();
        let counts = extent.partitions.iter().map(|it| it.sequences.end - it.sequences.start);
        info.stats.message_count = counts.sum();
        info.stats.bytes = extent.bytes;
        info.stats.byte_rate = self.byte_rate.lock().per_second(self.log.services.clock.now());
        info
    }
}
