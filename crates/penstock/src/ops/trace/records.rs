//! What a trace reads from the state store, which any node can do: results, and a cancelling.

use penstock_core::api::{Trace, TraceState};

use super::Tracer;
use super::summary::is_miss;
use crate::base::error::{Error, Result};
use crate::base::ids::Position;
use crate::base::keyspace::{self, CURSOR, LaneRecord};
use crate::base::message::StoredMessage;
use crate::runtime::topic_log::TopicLog;

/// Thousands of subscriptions can each have a result of 16 KiB, so a trace has room for only so much.
const RESULT_BYTES: usize = 1 << 20;
const RESULTS_AT_ONCE: usize = 64;

impl Tracer {
    /// Gives each step its subscription's own result, if the caller may read that.
    pub(super) async fn add_results(
        &self,
        log: &TopicLog,
        trace: &mut Trace<StoredMessage>,
        may_read: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let position = trace.message.position();
        let mut readable = Vec::new();
        for step in &mut trace.steps {
            if !is_miss(step)
                && may_read(&step.subscription)
                && let Ok(subscription) = self.catalog.subscription(&step.subscription)
            {
                readable.push((step, keyspace::result(subscription.id, position)));
            }
        }
        let mut room = RESULT_BYTES;
        for steps in readable.chunks_mut(RESULTS_AT_ONCE) {
            let keys = steps.iter().map(|(_, key)| key.clone()).collect();
            for ((step, key), sealed) in steps.iter_mut().zip(self.services.get(keys).await?) {
                let Some(sealed) = sealed else { continue };
                let json = log.sealer.open(key, sealed).map_err(|error| error.at("a result"))?;
                if json.len() > room {
                    step.result_omitted = true;
                    continue;
                }
                room -= json.len();
                let result = serde_json::from_slice(&json);
                step.result = Some(result.map_err(|_| Error::malformed("result"))?);
            }
        }
        Ok(())
    }

    /// Says whether the message was cancelled, which holds even if it has no subscription yet.
    pub(super) async fn add_cancelling(&self, trace: &mut Trace<StoredMessage>) -> Result<()> {
        if trace.message.meta().not_before == 0 {
            return Ok(());
        }
        let Position { topic, partition, sequence } = trace.message.position();
        let key = LaneRecord::Cancelled.of_lane(topic, partition, CURSOR).and(sequence);
        trace.cancelled = self.services.get_one(key).await?.is_some();
        for step in &mut trace.steps {
            if trace.cancelled && step.state == TraceState::Discarded {
                step.reason = Some("it was cancelled before it was due".into());
            }
        }
        Ok(())
    }
}
