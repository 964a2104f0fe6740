//! An operator's controls on messages. Each is a client of the partitions' state machines.

mod cancel;
mod interrupted;
mod skip;

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::ids::MessageId;
use crate::base::message::StoredMessage;
use crate::placement::{Router, RpcTable};
use crate::runtime::catalog::Catalog;
use crate::runtime::events::Events;
use crate::runtime::partition::CommitQueue;

pub(crate) struct Controls {
    pub catalog: Arc<Catalog>,
    pub commits: Arc<CommitQueue>,
    pub events: Arc<Events>,
    pub router: Router,
}

impl Controls {
    pub fn add_rpcs(self: &Arc<Self>, table: &mut RpcTable) {
        table.add_partition_rpc::<skip::SkipStep>(self);
        table.add_partition_rpc::<cancel::Cancel>(self);
        table.add_node_rpc::<interrupted::ListRunning>(&self.events);
    }

    /// The retained message with an id.
    pub async fn message(&self, text: &str) -> Result<StoredMessage> {
        let missing = || Error::not_found("message", text);
        let id = MessageId::parse(text).ok_or_else(missing)?;
        let topic = self.catalog.topic_by_id(id.position.topic);
        let topic =
            topic.filter(|it| !it.is_deleted() && id.position.partition < it.log.partitions);
        let log = &topic.ok_or_else(missing)?.log;
        let message = log.message(id.position.partition, id.position.sequence).await?;
        message.filter(|message| message.message_id() == id).ok_or_else(missing)
    }
}
