//! Cancelling a delayed message before it is due.

use std::sync::Arc;

use penstock_core::api::{Event, EventType};
use penstock_core::delivery::{Sequence, page_of};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Controls;
use crate::base::error::{Error, Result};
use crate::base::message::StoredMessage;
use crate::placement::wire::AsJson;
use crate::placement::{PartitionRpc, Work};
use crate::runtime::partition::{Machine, Partition};

#[derive(Serialize, Deserialize)]
pub(super) struct Cancel {
    /// `None` in a dry run.
    event: Option<AsJson<Event>>,
}

impl Controls {
    pub async fn cancel(self: &Arc<Self>, message: &StoredMessage, dry_run: bool) -> Result<()> {
        let (id, position) = (message.id(), message.position());
        let event =
            Event::new(EventType::MessageCancelled, json!({"topic": message.topic(), "id": id}));
        let cancel = Cancel { event: (!dry_run).then(|| AsJson(self.events.stamp(event))) };
        let item = vec![(position.partition_id(), position.sequence)];
        match self.router.run_at_owners(self, &cancel, item).await.pop().transpose()? {
            Some(true) => Ok(()),
            Some(false) if message.meta().not_before == 0 => Err(Error::conflict(format!(
                "message {id} has no delay, so it cannot be cancelled"
            ))),
            Some(false) => Err(Error::conflict(format!(
                "message {id} is already due, so it cannot be cancelled"
            ))),
            None => Err(Error::not_found("message", &id)),
        }
    }
}

impl PartitionRpc for Cancel {
    const NAME: &'static str = "cancel";
    const IS_REPEATABLE: bool = true;
    type Handler = Controls;
    type Item = Sequence;
    /// Whether it is cancelled, now or from before.
    type Done = bool;

    async fn run(&self, controls: &Arc<Controls>, work: Work<'_, Sequence>) -> Result<bool> {
        let Some((partition, sequence)) = work.first() else { return Ok(false) };
        controls.commits.health()?;
        let is_cancelled = self.cancel_at(partition, **sequence).await?;
        partition.until_stored(partition.peek(Machine::barrier)).await?;
        Ok(is_cancelled)
    }
}

impl Cancel {
    async fn cancel_at(&self, partition: &Partition, sequence: Sequence) -> Result<bool> {
        let (page, mut outcome) = (page_of(sequence), None);
        let meta = partition.log.metas(partition.number, sequence..sequence + 1).await?[0];
        // More lanes can come to have the message while pages are read.
        loop {
            let lanes = partition.peek(|machine| machine.lanes_unsettled_on(page));
            let cancel = |machine: &mut Machine| {
                if machine.is_cancelled(sequence) || !machine.is_delayed(&meta) {
                    outcome = Some(machine.is_cancelled(sequence));
                    return None;
                }
                let has_page = |lane| machine.resident_state(lane, sequence).is_some();
                outcome =
                    machine.lanes_unsettled_on(page).into_iter().all(has_page).then_some(true);
                let AsJson(event) = self.event.as_ref().filter(|_| outcome.is_some())?;
                machine.cancel(sequence);
                Some(event.clone())
            };
            partition.update_and_record(&lanes, page, cancel).await?;
            if let Some(is_cancelled) = outcome {
                return Ok(is_cancelled);
            }
        }
    }
}
