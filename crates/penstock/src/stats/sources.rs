//! Describing sources.

use std::collections::HashMap;
use std::sync::Arc;

use penstock_core::api::{SourceInfo, SourceRequests};
use serde::{Deserialize, Serialize};

use super::Stats;
use crate::base::error::Result;
use crate::base::records::SourceRecord;
use crate::placement::NodeRpc;
use crate::runtime::source::{Source, warning_for};

/// Asks a node what it has been sent, for the sources with these ids.
#[derive(Serialize, Deserialize)]
pub(super) struct CountRequests(Vec<u64>);

impl NodeRpc for CountRequests {
    const NAME: &'static str = "count source requests";
    type Handler = Stats;
    type Answer = HashMap<u64, SourceRequests>;

    async fn run(self, stats: &Arc<Stats>) -> Result<Self::Answer> {
        let sources = &stats.catalog.read().sources.by_id;
        let counts = |id| Some((id, *sources.get(&id)?.requests.lock()));
        Ok(self.0.into_iter().filter_map(counts).collect())
    }
}

impl Stats {
    pub async fn describe_source(&self, source: Arc<Source>) -> SourceInfo {
        self.describe_sources(&[source]).await.remove(0)
    }

    /// A node that does not answer is left out of the counts.
    pub async fn describe_sources(&self, sources: &[Arc<Source>]) -> Vec<SourceInfo> {
        let ask = CountRequests(sources.iter().map(|source| source.record.id).collect());
        let answers = self.router.call_peers(&ask).await;
        let describe = |source: &Arc<Source>| {
            let SourceRecord { id, name, created_at, settings, .. } = source.record.clone();
            let topic = self.catalog.topic(&settings.topic).ok().map(|topic| topic.config());
            let warning = warning_for(&settings, topic.as_ref().map(|it| &it.record.settings));
            let mut info = SourceInfo::new(name, format!("i{id:016x}"), created_at, settings);
            info.etag = source.record.etag(&self.services.root);
            info.warnings.extend(warning);
            info.stats.requests = *source.requests.lock();
            for (_, counts) in &answers {
                info.stats.requests += counts.get(&id).copied().unwrap_or_default();
            }
            info
        };
        sources.iter().map(describe).collect()
    }
}
