//! Which messages a subscription matches.

use std::sync::Arc;

use penstock_core::delivery::{LaneId, Revision, Test, Verdict};
use penstock_core::routing::{
    BodyPattern, EventTypes, Filter, FilterInput, SelectorIndex, TopicPattern,
};

use crate::base::error::Result;
use crate::base::message::Body;
use crate::base::records::{SelectorRecord, SubscriptionRecord};
use crate::webhook::{Endpoint, Signer, Targets};

/// A subscription's record, with each version of its selector compiled.
pub(crate) struct SubscriptionConfig {
    pub record: SubscriptionRecord,
    /// Oldest first, and never empty.
    pub(super) versions: Vec<Selector>,
    pub targets: Targets,
    signer: Signer,
}

/// The tests that a message must pass: of its topic, its event type, a filter and a body pattern.
pub(crate) struct Selector {
    pub since: Revision,
    pub topics: Vec<TopicPattern>,
    pub event_types: Option<EventTypes>,
    filter: Option<Filter>,
    body_pattern: Option<BodyPattern>,
}

impl SubscriptionConfig {
    pub fn compile(record: SubscriptionRecord, targets: Targets) -> Result<Arc<Self>> {
        // Collecting would make room for four, which is much for each of thousands of subscriptions.
        let mut versions = Vec::with_capacity(record.versions.len());
        for version in &record.versions {
            versions.push(Selector::compile(version)?);
        }
        let signer = Signer::new(&record.secrets)?;
        Ok(Arc::new(Self { record, versions, targets, signer }))
    }

    pub fn endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.targets.webhook()
    }

    pub fn notice_endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.targets.notices()
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    pub fn selector(&self) -> &Selector {
        &self.versions[self.versions.len() - 1]
    }

    /// Whether it covers a topic now, or did when messages that may be unrouted were published.
    pub fn ever_covers(&self, topic: &str) -> bool {
        self.versions.iter().any(|selector| selector.covers(topic))
    }

    /// The topics that any version names, or `None` if one has a wildcard.
    pub fn named_topics(&self) -> Option<Vec<&str>> {
        self.versions.iter().flat_map(|it| &it.topics).map(TopicPattern::literal).collect()
    }

    /// Whether the version that applied under a revision is still kept.
    pub fn has_version_for(&self, revision: Revision) -> bool {
        self.versions[0].since <= revision
    }

    pub fn subscriber(&self) -> &str {
        self.record.settings.subscriber.as_deref().unwrap_or(&self.record.name)
    }
}

impl Selector {
    pub fn compile(record: &SelectorRecord) -> Result<Self> {
        let topics = record.topics.iter().map(|pattern| TopicPattern::parse(pattern));
        let body_pattern = record.body_pattern.as_deref().map(BodyPattern::parse).transpose();
        Ok(Self {
            since: record.since,
            topics: topics.collect::<Result<_, _>>()?,
            event_types: record.event_types.clone().map(EventTypes::new),
            filter: record.filter.as_deref().map(Filter::parse).transpose()?,
            body_pattern: body_pattern.map_err(|error| error.at("body_pattern"))?,
        })
    }

    pub fn covers(&self, topic: &str) -> bool {
        self.topics.iter().any(|pattern| pattern.matches(topic))
    }

    pub(super) fn reads_messages(&self) -> bool {
        self.event_types.is_some() || self.filter.is_some() || self.body_pattern.is_some()
    }

    pub(super) fn add_to(&self, index: &mut SelectorIndex<LaneId>, lane: LaneId) {
        index.insert(lane, self.event_types.as_ref(), self.filter.as_ref());
    }

    pub fn judge(&self, topic: &str, body: Body) -> Verdict {
        if self.event_types.as_ref().is_some_and(|types| !types.matches(body.event_type)) {
            return Verdict::Failed(Test::EventType);
        }
        let input = Input { topic, body };
        match self.filter.as_ref().map(|filter| filter.evaluate(&input)) {
            Some(None) => return Verdict::Failed(Test::FilterError),
            Some(Some(false)) => return Verdict::Failed(Test::Filter),
            Some(Some(true)) | None => {}
        }
        let matches = |pattern: &BodyPattern| {
            std::str::from_utf8(input.body.payload).is_ok_and(|text| pattern.matches(text))
        };
        if !self.body_pattern.as_ref().is_none_or(matches) {
            return Verdict::Failed(Test::BodyPattern);
        }
        Verdict::Match
    }
}

pub(crate) struct Input<'a> {
    topic: &'a str,
    body: Body<'a>,
}

impl<'a> Input<'a> {
    pub fn new(topic: &'a str, body: Body<'a>) -> Self {
        Self { topic, body }
    }
}

impl FilterInput for Input<'_> {
    fn topic(&self) -> &str {
        self.topic
    }

    fn key(&self) -> Option<&str> {
        self.body.key
    }

    fn event_type(&self) -> Option<&str> {
        self.body.event_type
    }

    fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.body.headers()
    }

    fn json_payload(&self) -> Option<&[u8]> {
        self.body.is_json.then_some(self.body.payload)
    }
}
