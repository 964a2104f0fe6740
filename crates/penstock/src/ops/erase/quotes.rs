//! What quotes erased messages from outside their topic: replays, events and other nodes' memory.

use std::sync::Arc;

use penstock_core::api::{Event, EventType};
use penstock_core::delivery::Sequence;
use serde::{Deserialize, Serialize};

use super::Eraser;
use crate::base::error::{Error, Result};
use crate::placement::NodeRpc;
use crate::runtime::topic::Topic;
use crate::store::TopicId;

/// Stands in the place of a replay's key, a webhook's reply or a last failure.
const ERASED: &str = "(erased)";

/// Has a node drop what it has in memory of the topics with a name, and store the events and attempts
/// that it is holding back.
#[derive(Serialize, Deserialize)]
pub(super) struct ForgetInMemory(String);

impl NodeRpc for ForgetInMemory {
    const NAME: &'static str = "erase-forget";
    type Handler = Eraser;
    type Answer = ();

    async fn run(self, eraser: &Arc<Eraser>) -> Result<()> {
        for topic in eraser.catalog.all_topics().iter().filter(|it| it.name() == self.0) {
            // A partition's owner has dropped just the batches that it rewrote.
            for number in (0..topic.log.partitions).filter(|it| !topic.runs(*it)) {
                topic.log.forget_cached(number, 0..Sequence::MAX);
            }
        }
        for subscription in eraser.catalog.subscriptions_covering(&self.0) {
            subscription.vitals.replace_refusal(ERASED);
            eraser.stats.meters(&subscription).replace_last_reason(ERASED);
        }
        eraser.attempts.flush().await?;
        eraser.events.release_all_repeats();
        eraser.commits.flush().await
    }
}

impl Eraser {
    pub(super) async fn erase_quotes(
        self: &Arc<Self>,
        topics: &[Arc<Topic>],
        key: Option<&str>,
    ) -> Result<()> {
        if let Some(key) = key {
            self.erase_from_replays(&Vec::from_iter(topics.iter().map(|it| it.log.id)), key)
                .await?;
        }
        let name = topics[0].name();
        self.forget_on_every_node(name).await?;
        self.events.redact(|event| self.erase_reply(event, name)).await?;
        // A node may have read one of those events meanwhile, to say why a subscription is paused.
        self.forget_on_every_node(name).await
    }

    async fn forget_on_every_node(self: &Arc<Self>, topic: &str) -> Result<()> {
        let forget = ForgetInMemory(topic.to_owned());
        let answers = self.router.call_peers(&forget).await;
        forget.run(self).await?;
        if answers.len() + 1 < self.router.placement.node_count() {
            return Err(Error::unavailable("a node has not answered"));
        }
        Ok(())
    }

    async fn erase_from_replays(&self, topics: &[TopicId], key: &str) -> Result<()> {
        self.settings.follow().await?;
        for run in self.catalog.all_replays() {
            let record = run.record();
            let has_topic = record.topics.iter().any(|id| topics.contains(id));
            if !has_topic || record.info.request.key.as_deref() != Some(key) {
                continue;
            }
            // It could not go on after a restart without its key.
            self.replays.cancel(&record.info.id).await?;
            let mut lock = self.settings.lock().await?;
            if let Some(run) = self.catalog.replay(run.id) {
                let mut record = run.record();
                record.info.request.key = Some(ERASED.to_owned());
                lock.commit_change(record.to_batch(&self.services.root), None).await?;
            }
        }
        Ok(())
    }

    /// Nothing says which message a logged reply was to, so every one goes that may be to one of the
    /// topic's. Returns whether the event has changed.
    fn erase_reply(&self, event: &mut Event, topic: &str) -> bool {
        let may_have_reply = matches!(
            event.kind,
            EventType::BreakerOpened | EventType::BreakerClosed | EventType::SubscriptionPaused
        );
        let reason = event.detail["reason"].as_str().filter(|_| may_have_reply);
        let Some(erased) = reason.and_then(without_reply) else { return false };
        let subscription = event.subscription.as_ref().map(|it| self.catalog.subscription(it));
        // What a deleted subscription read is not known, and its name may be another's by now.
        let is_unrelated = subscription.and_then(Result::ok).is_some_and(|it| {
            let config = it.config();
            config.record.created_at < event.at && !config.ever_covers(topic)
        });
        if !is_unrelated {
            event.detail["reason"] = erased.into();
        }
        !is_unrelated
    }
}

/// A reason up to the status of the reply that it quotes; `None` if it quotes none.
fn without_reply(reason: &str) -> Option<String> {
    let status = reason.find("HTTP ")?;
    let end = status + reason[status..].find(": ")?;
    Some(format!("{}: {ERASED}", &reason[..end])).filter(|erased| erased != reason)
}
