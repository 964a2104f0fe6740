//! Taking erased messages out of delivery logs, which have their keys and the replies to them.

use std::collections::HashSet;
use std::sync::Arc;

use penstock_core::api::Erase;

use super::Eraser;
use crate::base::error::Result;
use crate::base::ids::MessageId;
use crate::base::keyspace;
use crate::base::records::AttemptRecord;
use crate::runtime::selector::SubscriptionConfig;
use crate::runtime::topic::Topic;

impl Eraser {
    /// A log can outlast its messages, so this goes by the request, and not by what was found.
    pub(super) async fn erase_attempts(&self, topics: &[Arc<Topic>], erase: &Erase) -> Result<()> {
        let ids: HashSet<_> =
            erase.ids.iter().flatten().filter_map(|id| MessageId::parse(id)).collect();
        let is_chosen = |attempt: &AttemptRecord| {
            (ids.contains(&attempt.id) || (erase.key.is_some() && attempt.key == erase.key))
                && topics.iter().any(|topic| topic.log.id == attempt.id.position.topic)
        };
        // A selector's oldest versions may have been dropped.
        let may_have_read = |config: Arc<SubscriptionConfig>| {
            config.ever_covers(topics[0].name()) || !config.has_version_for(0)
        };
        let mut logs = keyspace::attempts().all();
        while let Some(id) = self.attempts.next_log(&mut logs).await? {
            if !self.catalog.subscription_by_id(id).is_none_or(|it| may_have_read(it.config())) {
                continue;
            }
            let mut keys = keyspace::attempts().and(id).all();
            while !keys.is_empty() {
                let chunks = self.attempts.find_chunks(&mut keys, &is_chosen).await?;
                if !chunks.is_empty() {
                    // Two erases that rewrote one chunk at once would each bring back the other's.
                    let _lock = self.settings.lock().await?;
                    self.attempts.rewrite_without(chunks, &is_chosen).await?;
                }
            }
        }
        Ok(())
    }
}
