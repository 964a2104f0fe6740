//! How subscriptions and subscribers are doing.

use penstock_core::access::{Kind, Rights};
use penstock_core::api::{
    Action, BreakerState, Checkpoint, Error, Result, SubscriberInfo, SubscriptionInfo,
    SubscriptionStats,
};
use penstock_core::limits::check_name;

use super::Engine;
use super::matching::SubscriptionConfig;
use super::meters::LatencyMeter;
use super::subscription::Subscription;
use crate::clock::timestamp;

impl Engine {
    pub(crate) async fn describe(&self, subscription: &Subscription) -> Result<SubscriptionInfo> {
        let config = subscription.config();
        let mut info = SubscriptionInfo::default();
        info.name = subscription.name.clone();
        info.id = format!("s{:016x}", subscription.id);
        info.created_at = config.record.created_at;
        info.settings = config.record.settings.clone();
        info.settings.webhook.iter_mut().for_each(|webhook| webhook.redact());
        info.paused = config.record.paused;
        info.matching_topics =
            self.covered_topics(&config).iter().map(|it| it.name().to_owned()).collect();
        if info.matching_topics.is_empty() {
            info.warnings.push(format!("no topic matches {} yet", info.settings.topics.join(", ")));
        }
        info.warnings.extend(self.hopeless_prerequisites(&config));
        info.stats = self.stats(subscription).await?;
        Ok(info)
    }

    fn hopeless_prerequisites(&self, config: &SubscriptionConfig) -> Vec<String> {
        let warning = |name: &String| {
            let other = self.subscription(name).ok()?.config();
            let (own, theirs) = (config.tests(), other.tests());
            let types = own.event_types.as_ref().zip(theirs.event_types.as_ref());
            let apart = if !own.topics.iter().any(|a| theirs.topics.iter().any(|b| a.overlaps(b))) {
                "topic"
            } else if types.is_some_and(|(a, b)| !a.overlaps(b)) {
                "event type"
            } else {
                return None;
            };
            Some(format!(
                "prerequisite {name} has no {apart} in common with it, so every message is skipped"
            ))
        };
        config.record.settings.after.iter().filter_map(warning).collect()
    }

    pub(super) async fn stats(&self, subscription: &Subscription) -> Result<SubscriptionStats> {
        let (status, count) =
            (subscription.status(), self.counts.lock().of_subscription(subscription.id));
        let mut stats = SubscriptionStats::default();
        (stats.backlog, stats.in_flight) = (status.backlog, status.in_flight);
        (stats.held, stats.dead_letters) = (status.held, status.dead_letters);
        (stats.processed, stats.failed) = (count.tally.processed, count.tally.failed);
        (stats.skipped, stats.filter_errors) = (count.tally.skipped, count.tally.filter_errors);
        stats.last_message_at = count.last_ack_ms.map(timestamp);
        stats.pressure = subscription.describe_pressure(count.tally.diverted);
        (stats.latency_avg_ms, stats.latency_p99_ms) =
            LatencyMeter::summary([&subscription.latency]);
        let most = subscription.config().record.settings.max_in_flight;
        stats.in_flight_limit = subscription.pushing.limit().map_or(most, |limit| limit.min(most));
        if subscription.pushing.is_breaker_open() {
            stats.breaker = BreakerState::Open;
        }
        if status.backlog > 0 {
            stats.oldest_unsettled_at =
                self.oldest_unsettled_ms(subscription).await?.map(timestamp);
        }
        Ok(stats)
    }

    async fn oldest_unsettled_ms(&self, subscription: &Subscription) -> Result<Option<u64>> {
        let mut times = Vec::new();
        for topic in self.topics_of(subscription.id) {
            for partition in &topic.partitions {
                if let Some(first) =
                    partition.peek(|machine| machine.first_unsettled(subscription.id))
                {
                    times.extend(topic.log.published_at_ms(partition.number, first).await?);
                }
            }
        }
        Ok(times.into_iter().min())
    }

    pub(crate) fn checkpoints(&self, name: &str) -> Result<Vec<Checkpoint>> {
        let lane = self.subscription(name)?.id;
        let topics = self.topics_of(lane);
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        let checkpoints = partitions.filter_map(|partition| {
            let mut checkpoint = Checkpoint::default();
            (checkpoint.topic, checkpoint.partition) =
                (partition.log.name.to_string(), partition.number);
            (checkpoint.sequence, checkpoint.head) =
                partition.peek(|it| Some((it.checkpoint(lane)?, it.head())))?;
            Some(checkpoint)
        });
        Ok(checkpoints.collect())
    }

    pub(crate) fn subscriber(&self, name: &str, rights: &Rights) -> Result<SubscriberInfo> {
        check_name("subscriber", name)?;
        let mut subscriptions: Vec<_> =
            self.catalog.read().subscriptions.values().cloned().collect();
        subscriptions.retain(|subscription| subscription.config().subscriber() == name);
        // One that has no subscriptions goes by its own name, which is the default.
        let owned = subscriptions.iter().map(|it| it.name.as_str());
        for owned in owned.chain(subscriptions.is_empty().then_some(name)) {
            let what = "every subscription of this subscriber";
            rights.check_unnamed(Action::Inspect, Kind::Subscription, owned, what)?;
        }
        let count = self.counts.lock().of_subscriber(name);
        if count.is_none() && subscriptions.is_empty() {
            return Err(Error::not_found("subscriber", name));
        }
        let (count, mut info) = (count.unwrap_or_default(), SubscriberInfo::default());
        info.name = name.to_owned();
        (info.processed, info.failed) = (count.tally.processed, count.tally.failed);
        info.last_message_at = count.last_ack_ms.map(timestamp);
        (info.latency_avg_ms, info.latency_p99_ms) =
            LatencyMeter::summary(subscriptions.iter().map(|it| &it.latency));
        info.active_subscriptions = subscriptions.len() as u64;
        let groups = self.groups.lock();
        let own = groups.iter().filter(|(_, group)| group.cause.subscriber == name);
        info.dead_letters = own.map(|(_, group)| group.count).sum();
        Ok(info)
    }
}
