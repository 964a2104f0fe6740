//! Filling empty stores from a backup.

use std::io::Read;

use penstock_core::api::Result;

use super::{Contents, Item, Reader, StateRow};
use crate::store::{Loader, Record};

/// It blocks while it reads the backup.
pub(crate) async fn load(mut backup: Reader<impl Read>, into: &mut Loader) -> Result<Contents> {
    while let Some(item) = backup.next()? {
        match item {
            Item::Entries(rows) => {
                for StateRow(key, value) in rows {
                    into.put(key, value).await?;
                }
            }
            Item::Topic(topic, starts) => into.create(topic, starts).await?,
            Item::Records(topic, records) => {
                for record in records {
                    // Epochs count the owners of one store.
                    into.append(topic, Record { epoch: 0, ..record }).await?;
                }
            }
            Item::Keyring(_) | Item::End | Item::Thinned(..) => {}
        }
    }
    Ok(backup.contents)
}
