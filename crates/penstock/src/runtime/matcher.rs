//! The verdict of one lane on each message of a batch.

use std::sync::Arc;

use penstock_core::api::Start;
use penstock_core::delivery::Verdict;

use super::replay::ReplayRange;
use super::selector::{Selector, SubscriptionConfig};
use crate::base::clock::unix_ms;
use crate::base::message::Batch;

/// One subscription's selectors as they apply to one topic, with its topic patterns matched once.
pub(crate) struct Matcher {
    pub config: Arc<SubscriptionConfig>,
    /// Whether each version covers the topic.
    covers: Vec<bool>,
    /// Set for a replay's lane, which uses the present selector on this range.
    replay: Option<Arc<ReplayRange>>,
}

/// The verdict on a batch.
pub(crate) enum Judgement<'a> {
    /// The same for every message.
    All(Verdict),
    /// This selector must look at each.
    Each(&'a Selector),
    /// A replay must look at each.
    Replayed(&'a ReplayRange, &'a Selector),
}

impl Judgement<'_> {
    pub fn verdict(&self, batch: &Batch, place: usize) -> Verdict {
        match *self {
            Self::All(verdict) => verdict,
            Self::Replayed(range, selector) => range.judge(selector, batch, place),
            Self::Each(selector) => selector.judge(&batch.topic_name, batch.body(place)),
        }
    }
}

impl Matcher {
    pub fn new(
        config: Arc<SubscriptionConfig>,
        topic: &str,
        replay: Option<Arc<ReplayRange>>,
    ) -> Self {
        Self {
            replay,
            covers: config.versions.iter().map(|selector| selector.covers(topic)).collect(),
            config,
        }
    }

    /// Whether the present selector covers the topic.
    pub fn covers_now(&self) -> bool {
        self.covers.last() == Some(&true)
    }

    /// Only the topics that a subscription had from the start have a past for it.
    pub fn starts_in_the_past(&self) -> bool {
        self.replay.is_none()
            && self.covers[0]
            && self.config.versions[0].since == 0
            && matches!(self.config.record.settings.start, Start::Earliest | Start::At(_))
    }

    pub fn matches_all_of(&self, batch: &Batch) -> bool {
        matches!(self.judge(batch), Judgement::All(Verdict::Match))
    }

    /// This depends only on the batch, so that routing again after a crash gives the same answer.
    pub fn judge(&self, batch: &Batch) -> Judgement<'_> {
        if !batch.is_on_offer() {
            return Judgement::All(Verdict::Outside);
        }
        if let Some(range) = &self.replay {
            return match self.config.selector() {
                _ if !range.covers(batch) => Judgement::All(Verdict::Outside),
                selector if selector.reads_messages() || range.key.is_some() => {
                    Judgement::Replayed(range, selector)
                }
                _ => Judgement::All(Verdict::Match),
            };
        }
        let (record, revision) = (&self.config.record, batch.index.stamp.revision);
        let started = match record.settings.start {
            Start::Earliest => true,
            Start::At(time) => batch.published_at_ms >= unix_ms(time),
            _ => revision >= record.created_in,
        };
        let newer = self.config.versions.partition_point(|selector| selector.since <= revision);
        let version = newer.saturating_sub(1);
        match &self.config.versions[version] {
            _ if !started || !self.covers[version] => Judgement::All(Verdict::Outside),
            selector if selector.reads_messages() => Judgement::Each(selector),
            _ => Judgement::All(Verdict::Match),
        }
    }
}
