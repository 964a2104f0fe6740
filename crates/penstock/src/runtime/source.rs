//! Sources at run time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::api::{SourceRequests, SourceSettings, TopicSettings};

use crate::base::error::Result;
use crate::base::records::SourceRecord;

/// One version of a source. A change replaces it.
pub(crate) struct Source {
    pub record: SourceRecord,
    /// The bytes that sign, for each of its secrets.
    pub keys: Vec<Vec<u8>>,
    /// What this node has been sent. Every version shares it.
    pub requests: Arc<Mutex<SourceRequests>>,
}

impl Source {
    pub fn compile(record: SourceRecord) -> Result<Self> {
        Ok(Self { keys: record.settings.keys()?, record, requests: Arc::default() })
    }
}

#[derive(Default)]
pub(crate) struct Sources {
    pub by_name: BTreeMap<String, Arc<Source>>,
    pub by_id: HashMap<u64, Arc<Source>>,
}

impl Sources {
    /// Takes in stored sources by their ids, and `None` for each that is gone.
    pub fn update(&mut self, changes: Vec<(u64, Option<Source>)>) {
        // Removals come first, since a name may have passed from one source to another.
        for (id, _) in changes.iter().filter(|(_, source)| source.is_none()) {
            if let Some(deleted) = self.by_id.remove(id) {
                self.by_name.remove(&deleted.record.name);
            }
        }
        for (id, source) in changes {
            let Some(mut source) = source else { continue };
            if let Some(known) = self.by_id.get(&id) {
                source.requests = Arc::clone(&known.requests);
            }
            let source = Arc::new(source);
            self.by_name.insert(source.record.name.clone(), Arc::clone(&source));
            self.by_id.insert(id, source);
        }
    }

    /// The names of those that publish to a topic.
    pub fn feeding(&self, topic: &str) -> Vec<String> {
        let feeding = self.by_name.iter().filter(|(_, it)| it.record.settings.topic == topic);
        feeding.map(|(name, _)| name.clone()).collect()
    }
}

/// Why a source would refuse requests that are rightly signed. `topic` is `None` if that is gone.
pub(crate) fn warning_for(
    source: &SourceSettings,
    topic: Option<&TopicSettings>,
) -> Option<String> {
    let name = &source.topic;
    match topic {
        None => Some(format!("topic {name} does not exist, so every event gets 503")),
        Some(topic) if topic.ordered && source.key_field.is_none() => Some(format!(
            "topic {name} is ordered and key_field is not set, so every event gets 400"
        )),
        Some(_) => None,
    }
}
