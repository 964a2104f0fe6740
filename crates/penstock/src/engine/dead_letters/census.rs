//! The groups of dead letters as wholes, over every partition and node.

use std::collections::BTreeMap;

use penstock_core::api::Result;
use penstock_core::causes::History;

use super::entry::Entry;
use super::groups::{Group, Groups, read_histories};
use crate::engine::services::malformed;
use crate::engine::topic_log::TopicLog;
use crate::engine::{Engine, keyspace};
use crate::ids::EntryId;

/// How often an entry is read again because its group has gone meanwhile.
const READ_TRIES: usize = 8;

/// By id. A group's `waiting` and its cause's `partition` are those of any one part.
pub(in crate::engine) type Census = BTreeMap<u64, (Group, History)>;

impl Engine {
    pub(in crate::engine) async fn census(&self) -> Result<Census> {
        if !self.services.is_shared {
            let groups = self.groups.lock();
            return Ok(merge(groups.iter(), |group| groups.history(group)));
        }
        let histories = read_histories(&self.services, keyspace::histories()).await?;
        let parts = Groups::read(&self.services, keyspace::groups()).await?;
        Ok(merge(parts.iter().map(|(id, part)| (*id, part)), |group| group.history_in(&histories)))
    }
}

/// Makes sure that a census has an entry's group, which a failed retry can have changed since the
/// census was taken. What is added has the counts of one part only.
///
/// Returns the entry, read again if need be, or `None` if it is gone.
pub(super) async fn cover(
    census: &mut Census,
    log: &TopicLog,
    id: EntryId,
    mut entry: Entry,
) -> Result<Option<Entry>> {
    if census.contains_key(&entry.group) {
        return Ok(Some(entry));
    }
    let services = &log.services;
    for _ in 0..READ_TRIES {
        let key = keyspace::groups_of(id.position.place()).and(entry.group).bytes();
        if let Some(sealed) = services.get_one(&key[..]).await? {
            let group = Group::open(&services.root, &key, sealed)?;
            let key = keyspace::histories().and(id.lane).and(group.cause_id);
            let history = group.history_in(&read_histories(services, key).await?);
            census.entry(entry.group).or_insert((group, history));
            return Ok(Some(entry));
        }
        // A group is stored in the same write as its entries, so this one has moved again.
        let Some(newer) = log.dead_letter(id).await? else { return Ok(None) };
        entry = newer;
    }
    Err(malformed("group of dead letters"))
}

fn merge<'a>(
    parts: impl Iterator<Item = (u64, &'a Group)>,
    history: impl Fn(&Group) -> History,
) -> Census {
    let mut census = Census::new();
    for (id, part) in parts {
        let add = |(whole, _): &mut (Group, History)| {
            whole.count += part.count;
            whole.retrying += part.retrying;
            whole.newest = whole.newest.max(part.newest);
        };
        census.entry(id).and_modify(add).or_insert_with(|| (part.clone(), history(part)));
    }
    census
}
