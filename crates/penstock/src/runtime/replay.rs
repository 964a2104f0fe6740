//! A replay at run time, and the messages that it looks at.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::api::{Replay, ReplayState};
use penstock_core::delivery::{LaneId, ReplaySpec, Revision, Verdict};
use tokio::sync::watch;

use super::selector::Selector;
use crate::base::clock::unix_ms;
use crate::base::ids::partition_of;
use crate::base::message::Batch;
use crate::base::records::ReplayRecord;
use crate::store::TopicId;

pub(crate) struct ReplayRun {
    pub id: LaneId,
    pub range: Arc<ReplayRange>,
    record: Mutex<ReplayRecord>,
    selected: watch::Sender<bool>,
}

impl ReplayRun {
    pub fn new(record: ReplayRecord) -> Arc<Self> {
        let range = ReplayRange {
            is_resend: record.is_resend,
            ..ReplayRange::new(record.owner, &record.info.request, record.created_in)
        };
        Arc::new(Self {
            id: record.id,
            range: Arc::new(range),
            selected: watch::Sender::new(!record.info.selecting),
            record: Mutex::new(record),
        })
    }

    pub fn record(&self) -> ReplayRecord {
        self.record.lock().clone()
    }

    pub fn update(&self, record: ReplayRecord) {
        let is_selected = !record.info.selecting;
        *self.record.lock() = record;
        self.selected.send_replace(is_selected);
    }

    pub fn is_running(&self) -> bool {
        self.record.lock().info.state == ReplayState::Running
    }

    /// Whether it is a running replay of a time range, as opposed to a resend.
    pub fn is_running_range(&self) -> bool {
        !self.range.is_resend && self.is_running()
    }

    pub fn topics(&self) -> Vec<TopicId> {
        self.record().topics.clone()
    }

    pub fn runs_on(&self, topic: TopicId) -> bool {
        self.is_running() && self.record.lock().topics.contains(&topic)
    }

    /// Whether it knows which messages it will deliver.
    pub fn is_selected(&self) -> bool {
        *self.selected.borrow()
    }

    pub async fn until_selected(&self) {
        // The sender is a field of this, so the channel cannot close.
        let _ = self.selected.subscribe().wait_for(|is_selected| *is_selected).await;
    }
}

#[derive(Debug)]
pub(crate) struct ReplayRange {
    pub owner: LaneId,
    pub include_acked: bool,
    /// The range of a resend is empty, and its lane is given each message.
    pub is_resend: bool,
    pub published_ms: Range<u64>,
    /// What is published once it has started is live traffic.
    before: Revision,
    pub key: Option<String>,
}

impl ReplayRange {
    pub fn new(owner: LaneId, request: &Replay, before: Revision) -> Self {
        Self {
            owner,
            include_acked: request.include_acked,
            is_resend: false,
            published_ms: unix_ms(request.from)..request.to.map_or(u64::MAX, unix_ms),
            before,
            key: request.key.clone(),
        }
    }

    pub fn spec(&self) -> ReplaySpec {
        ReplaySpec {
            owner: self.owner,
            include_acked: self.include_acked,
            is_resend: self.is_resend,
        }
    }

    pub fn covers(&self, batch: &Batch) -> bool {
        self.published_ms.contains(&batch.published_at_ms)
            && batch.index.stamp.revision < self.before
            && !batch.is_placeholder()
    }

    /// The verdict on a message of a batch that it covers.
    pub fn judge(&self, selector: &Selector, batch: &Batch, place: usize) -> Verdict {
        let body = batch.body(place);
        if self.key.is_some() && self.key.as_deref() != body.key {
            return Verdict::Outside;
        }
        selector.judge(&batch.topic_name, body)
    }

    /// Whether it has a range to read in one of a topic's partitions, of which there are `partitions`.
    pub fn reads(&self, partition: u16, partitions: u16) -> bool {
        !self.is_resend
            && self.key.as_deref().is_none_or(|key| partition_of(key, partitions) == partition)
    }
}
