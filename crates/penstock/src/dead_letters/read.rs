//! Reading one dead letter. Each function gives `None` if it is gone.

use crate::base::error::{Error, Result};
use crate::base::ids::DeadLetterId;
use crate::base::keyspace;
use crate::base::message::StoredMessage;
use crate::base::records::DeadLetterRecord;
use crate::runtime::topic_log::TopicLog;

pub(crate) async fn record(log: &TopicLog, id: DeadLetterId) -> Result<Option<DeadLetterRecord>> {
    let key = keyspace::dead_letter(id);
    let sealed = log.services.get_one(&key[..]).await?;
    sealed.map(|sealed| DeadLetterRecord::open(&log.sealer, &key, &sealed)).transpose()
}

/// Its copy of the message.
pub(crate) async fn copy(log: &TopicLog, id: DeadLetterId) -> Result<Option<StoredMessage>> {
    let key = keyspace::dead_letter_copy(id);
    let sealed = log.services.get_one(&key[..]).await?;
    sealed.map(|sealed| open_copy(log, id, &key, &sealed)).transpose()
}

/// Both, in one read.
pub(crate) async fn record_and_copy(
    log: &TopicLog,
    id: DeadLetterId,
) -> Result<Option<(DeadLetterRecord, StoredMessage)>> {
    let keys = [keyspace::dead_letter(id), keyspace::dead_letter_copy(id)];
    let [Some(record), Some(copy)] = &log.services.get(keys.to_vec()).await?[..] else {
        return Ok(None);
    };
    let record = DeadLetterRecord::open(&log.sealer, &keys[0], record)?;
    Ok(Some((record, open_copy(log, id, &keys[1], copy)?)))
}

fn open_copy(log: &TopicLog, id: DeadLetterId, key: &[u8], sealed: &[u8]) -> Result<StoredMessage> {
    let copy = log.sealer.open(key, sealed).map_err(|error| error.at("a dead letter"))?;
    let message = StoredMessage::from_copy(&copy, id.position, log.name.clone());
    message.ok_or_else(|| Error::malformed("dead letter"))
}
