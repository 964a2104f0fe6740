//! Reading one dead letter. Each function gives `None` if it is gone.

use std::sync::Arc;

use penstock_core::delivery::Meta;

use crate::base::error::{Error, Result};
use crate::base::ids::{DeadLetterId, Position};
use crate::base::keyspace;
use crate::base::message::StoredMessage;
use crate::base::records::DeadLetterRecord;
use crate::runtime::topic_log::TopicLog;

pub(crate) async fn record(log: &TopicLog, id: DeadLetterId) -> Result<Option<DeadLetterRecord>> {
    let key = keyspace::dead_letter(id);
    let sealed = log.services.get_one(&key[..]).await?;
    sealed.map(|sealed| DeadLetterRecord::open(&log.sealer, &key, &sealed)).transpose()
}

/// A dead letter, and its message.
pub(crate) struct Entry {
    pub record: DeadLetterRecord,
    /// A placeholder, if it is lost.
    pub message: StoredMessage,
}

/// The record's reason also says why the message is lost, if it cannot be read.
pub(crate) async fn entry(log: &Arc<TopicLog>, id: DeadLetterId) -> Result<Option<Entry>> {
    let keys = [keyspace::dead_letter(id), keyspace::dead_letter_copy(id)];
    let [Some(sealed), copy] = &log.services.get(keys.to_vec()).await?[..] else { return Ok(None) };
    let mut found = DeadLetterRecord::open(&log.sealer, &keys[0], sealed)?;
    let Position { partition, sequence, .. } = id.position;
    let read = match copy {
        Some(copy) => open_copy(log, id, &keys[1], copy),
        None => log.reader(partition).get(&[sequence]).await,
    };
    let message = match read {
        Ok(message) => message.detached(),
        // It may have been discarded since, and its message freed.
        Err(Error::Damaged(_)) if record(log, id).await?.is_none() => return Ok(None),
        Err(Error::Damaged(damage)) => {
            found.reason = format!("{}; its contents are lost: {damage}", found.reason);
            log.placeholder(partition, sequence).await
        }
        Err(error) => return Err(error),
    };
    Ok(Some(Entry { record: found, message }))
}

/// Whether a dead letter's message has a key. It reads no payload from the log.
pub(crate) async fn has_key(log: &TopicLog, id: DeadLetterId, key: &str) -> Result<bool> {
    let Position { partition, sequence, .. } = id.position;
    let mut meta = log.metas(partition, sequence..sequence + 1).await?[0];
    if meta == Meta::default() {
        meta = copy(log, id).await?.map_or(meta, |copy| *copy.meta());
    }
    Ok(meta.key == Some(log.key_hash(key)))
}

/// The copy of its message that a dead letter has if it was corrected, or was made in format 1.
pub(crate) async fn copy(log: &TopicLog, id: DeadLetterId) -> Result<Option<StoredMessage>> {
    let key = keyspace::dead_letter_copy(id);
    let sealed = log.services.get_one(&key[..]).await?;
    sealed.map(|sealed| open_copy(log, id, &key, &sealed)).transpose()
}

fn open_copy(log: &TopicLog, id: DeadLetterId, key: &[u8], sealed: &[u8]) -> Result<StoredMessage> {
    let copy = log.sealer.open(key, sealed).map_err(|error| error.at("a dead letter"))?;
    let message = StoredMessage::from_copy(&copy, id.position, log.name.clone());
    message.ok_or_else(|| Error::malformed("dead letter"))
}
