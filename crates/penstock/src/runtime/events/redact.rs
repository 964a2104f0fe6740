//! Taking words out of events that are already stored.

use penstock_core::api::Event;

use super::Events;
use crate::base::error::Result;
use crate::base::keyspace;
use crate::base::records::EventRecord;
use crate::store::WriteBatch;

impl Events {
    /// Stores again each event that `edit` says it has changed. No notice is sent of that.
    pub async fn redact(&self, mut edit: impl FnMut(&mut Event) -> bool) -> Result<()> {
        let mut keys = keyspace::events().all();
        while !keys.is_empty() {
            let mut batch = WriteBatch::default();
            for (key, sealed) in self.services.scan(&mut keys, 1024).await? {
                let mut record: EventRecord = self.sealer.open_json("event", &key, sealed)?;
                if edit(&mut record.0) {
                    self.sealer.put_json(&mut batch, key, &record);
                }
            }
            if !batch.writes.is_empty() {
                self.services.commit(batch).await?;
            }
        }
        Ok(())
    }
}
