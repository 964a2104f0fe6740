//! Reading the results that a subscription's prerequisites gave with their acks.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use penstock_core::api::RawJson;
use penstock_core::delivery::LaneId;

use crate::base::error::{Error, Result};
use crate::base::ids::Position;
use crate::base::keyspace;
use crate::base::message::Results;
use crate::runtime::catalog::Catalog;
use crate::runtime::topic_log::TopicLog;

/// One read asks for about this many results, which bounds the memory that it can take.
const RESULTS_AT_ONCE: usize = 128;

/// What a dependent's message has if no prerequisite gave a result.
pub(super) static NO_RESULTS: LazyLock<Arc<Results>> = LazyLock::new(Arc::default);

/// Subscriptions whose results are wanted, with their names.
pub(crate) struct Givers(BTreeMap<LaneId, String>);

impl Givers {
    /// A subscription's direct and indirect prerequisites.
    pub fn before(catalog: &Catalog, subscription: LaneId) -> Self {
        let (mut found, mut unvisited) = (BTreeMap::new(), vec![subscription]);
        while let Some(id) = unvisited.pop() {
            let Some(next) = catalog.subscription_by_id(id) else { continue };
            if id == subscription || found.insert(id, next.name.clone()).is_none() {
                unvisited.extend(next.config().record.edges.iter().map(|edge| edge.lane));
            }
        }
        Self(found)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if there are no givers.
    pub async fn results_of(
        &self,
        log: &TopicLog,
        message: Position,
    ) -> Result<Option<Arc<Results>>> {
        Ok(self.results_of_first(log, [message].into_iter()).await?.pop())
    }

    /// The results of the first few of some messages, or of none if there are no givers.
    pub async fn results_of_first(
        &self,
        log: &TopicLog,
        messages: impl Iterator<Item = Position>,
    ) -> Result<Vec<Arc<Results>>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let messages = messages.take(RESULTS_AT_ONCE.div_ceil(self.0.len()));
        let keys_of = |message| self.0.keys().map(move |lane| keyspace::result(*lane, message));
        let keys = Vec::from_iter(messages.flat_map(keys_of));
        let values = log.services.get(keys.clone()).await?;
        let mut all = Vec::new();
        for (keys, values) in keys.chunks(self.0.len()).zip(values.chunks(self.0.len())) {
            let mut results = Results::new();
            for ((name, key), sealed) in self.0.values().zip(keys).zip(values) {
                if let Some(sealed) = sealed {
                    results.insert(name.clone(), open_result(log, key, sealed)?);
                }
            }
            all.push(if results.is_empty() { Arc::clone(&NO_RESULTS) } else { Arc::new(results) });
        }
        Ok(all)
    }
}

pub(crate) fn open_result(log: &TopicLog, key: &[u8], sealed: &[u8]) -> Result<RawJson> {
    let json = log.sealer.open(key, sealed).map_err(|error| error.at("a result"))?;
    serde_json::from_slice(&json).map_err(|_| Error::malformed("result"))
}
