//! Topics, subscriptions and subscribers.
//!
//! A method that ends in `_within` is refused if it would touch anything beyond the rights that it
//! is given.

use std::sync::Arc;

use penstock_core::access::Rights;
use penstock_core::api::{
    Applied, Checkpoint, Deleted, ListFilter, Manifest, Page, Paging, Result, Rotation, Secret,
    SubscriberInfo, SubscriptionInfo, SubscriptionSettings, TopicInfo, TopicSettings,
};

use super::Bus;
use crate::base::etag::IfMatch;
use crate::runtime::listing::Scope;
use crate::settings::apply_manifest;

/// Each change returns once it is on disk. A refused one changes nothing.
impl Bus {
    /// The same bus, on which putting, editing or deleting a topic, subscription or source is refused with
    /// [`PreconditionFailed`](crate::ErrorKind::PreconditionFailed) unless it has this `etag` at that
    /// moment. As in HTTP's `If-Match`, there may be several with commas between, or `*` for any.
    /// Other calls, [`Bus::apply`] among them, take no notice of it.
    ///
    /// ```
    /// # async fn example(bus: penstock::Bus) -> penstock::Result<()> {
    /// let seen = bus.topic("orders").await?;
    /// bus.if_match(&seen.etag).put_topic("orders", seen.settings.ordered(true)).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn if_match(&self, etag: &str) -> Self {
        Self { if_match: IfMatch::new(etag), ..self.clone() }
    }

    /// Creates a topic, or replaces its settings.
    pub async fn put_topic(&self, name: &str, settings: TopicSettings) -> Result<TopicInfo> {
        Ok(self.edit_topic(name, |_| Ok(settings)).await?.0)
    }

    /// Works out a topic's settings from those that it has, if it exists, with no other change in
    /// between. Returns the topic, and whether it was created.
    pub async fn edit_topic(
        &self,
        name: &str,
        edit: impl FnOnce(Option<TopicSettings>) -> Result<TopicSettings> + Send + 'static,
    ) -> Result<(TopicInfo, bool)> {
        let changes = Arc::clone(&self.parts().settings);
        let name = name.to_owned();
        let if_match = self.if_match.clone();
        let (topic, created) =
            self.change(async move { changes.edit_topic(&name, &if_match, edit).await }).await?;
        Ok((self.parts().stats.describe_topic(&topic).await?, created))
    }

    /// A topic's settings and stats.
    pub async fn topic(&self, name: &str) -> Result<TopicInfo> {
        Ok(self.parts().stats.describe_topic(&*self.parts().catalog.topic(name)?).await?)
    }

    /// Lists topics by name.
    pub async fn topics(&self, paging: &Paging) -> Result<Page<TopicInfo>> {
        self.find_topics(&ListFilter::default(), paging).await
    }

    /// Lists the topics that pass a filter, by name.
    pub async fn find_topics(
        &self,
        filter: &ListFilter,
        paging: &Paging,
    ) -> Result<Page<TopicInfo>> {
        Ok(self.parts().stats.list_topics(filter, Scope::ALL, paging).await?)
    }

    /// Deletes a topic and its messages; its dead letters stay. Without `force`, it is refused
    /// while a message is unsettled or a source feeds it.
    pub async fn delete_topic(&self, name: &str, force: bool) -> Result<()> {
        self.delete_topic_reporting(name, force).await.map(drop)
    }

    /// As [`Bus::delete_topic`], and says what went with it.
    pub async fn delete_topic_reporting(&self, name: &str, force: bool) -> Result<Deleted> {
        let changes = Arc::clone(&self.parts().settings);
        let name = name.to_owned();
        let if_match = self.if_match.clone();
        self.change(async move { changes.delete_topic(&name, force, &if_match).await }).await
    }

    /// Creates a subscription, or replaces its settings.
    pub async fn put_subscription(
        &self,
        name: &str,
        settings: SubscriptionSettings,
    ) -> Result<SubscriptionInfo> {
        Ok(self.edit_subscription(name, false, move |_| Ok(settings.clone())).await?.0)
    }

    /// As [`Bus::edit_topic`], for a subscription. Without `force`, removing a prerequisite is
    /// refused while a message waits for it. `edit` runs again after a new URL has been checked,
    /// since other changes go on meanwhile. The reply's `warnings` include the edges and replays
    /// that the change has ended.
    pub async fn edit_subscription(
        &self,
        name: &str,
        force: bool,
        edit: impl FnMut(Option<SubscriptionSettings>) -> Result<SubscriptionSettings> + Send + 'static,
    ) -> Result<(SubscriptionInfo, bool)> {
        self.edit_subscription_within(Rights::all().into(), name, force, edit).await
    }

    pub(super) async fn edit_subscription_within(
        &self,
        rights: Arc<Rights>,
        name: &str,
        force: bool,
        edit: impl FnMut(Option<SubscriptionSettings>) -> Result<SubscriptionSettings> + Send + 'static,
    ) -> Result<(SubscriptionInfo, bool)> {
        let changes = Arc::clone(&self.parts().settings);
        let name = name.to_owned();
        let if_match = self.if_match.clone();
        let edit =
            async move { changes.edit_subscription(&name, force, &rights, &if_match, edit).await };
        let saved = self.change(edit).await?;
        let mut info = self.parts().stats.describe_subscription(saved.subscription).await?;
        let created = saved.secret.is_some();
        info.secret = saved.secret;
        info.warnings.extend(saved.warnings);
        Ok((info, created))
    }

    /// Creates or replaces a manifest's topics, subscriptions and sources, once all of them have
    /// been checked. It deletes nothing without `prune`, and is safe to repeat. An error about one of
    /// them begins with `topic NAME: `, `subscription NAME: ` or `source NAME: `.
    ///
    /// Should something fail after the checks, such as the disk, the error says so, and the changes
    /// before it stay.
    pub async fn apply(&self, manifest: Manifest) -> Result<Applied> {
        self.apply_within(Rights::all().into(), manifest).await
    }

    pub(super) async fn apply_within(
        &self,
        rights: Arc<Rights>,
        manifest: Manifest,
    ) -> Result<Applied> {
        let changes = Arc::clone(&self.parts().settings);
        self.change(async move { apply_manifest(&changes, &manifest, &rights).await }).await
    }

    /// The present settings, as a manifest that would change nothing. It has no signing secret, and
    /// a webhook's header values and a source's secrets are redacted.
    pub async fn export(&self) -> Result<Manifest> {
        self.export_within(&Rights::all()).await
    }

    pub(super) async fn export_within(&self, rights: &Rights) -> Result<Manifest> {
        Ok(self.parts().settings.export(rights).await?)
    }

    /// A subscription's settings and stats.
    pub async fn subscription(&self, name: &str) -> Result<SubscriptionInfo> {
        Ok(self
            .parts()
            .stats
            .describe_subscription(self.parts().catalog.subscription(name)?)
            .await?)
    }

    /// Lists subscriptions by name.
    pub async fn subscriptions(&self, paging: &Paging) -> Result<Page<SubscriptionInfo>> {
        self.find_subscriptions(&ListFilter::default(), paging).await
    }

    /// Lists the subscriptions that pass a filter, by name.
    pub async fn find_subscriptions(
        &self,
        filter: &ListFilter,
        paging: &Paging,
    ) -> Result<Page<SubscriptionInfo>> {
        Ok(self.parts().stats.list_subscriptions(filter, Scope::ALL, paging, |_, _| ()).await?)
    }

    /// Deletes a subscription, its backlog and every edge that names it; its dead letters stay.
    /// Without `force`, it is refused while a message waits for it as a prerequisite.
    pub async fn delete_subscription(&self, name: &str, force: bool) -> Result<()> {
        self.delete_subscription_reporting(name, force).await.map(drop)
    }

    /// As [`Bus::delete_subscription`], and says what went with it.
    pub async fn delete_subscription_reporting(&self, name: &str, force: bool) -> Result<Deleted> {
        self.delete_subscription_within(Rights::all().into(), name, force).await
    }

    pub(super) async fn delete_subscription_within(
        &self,
        rights: Arc<Rights>,
        name: &str,
        force: bool,
    ) -> Result<Deleted> {
        let changes = Arc::clone(&self.parts().settings);
        let name = name.to_owned();
        let if_match = self.if_match.clone();
        self.change(
            async move { changes.delete_subscription(&name, force, &rights, &if_match).await },
        )
        .await
    }

    /// Stops new deliveries. Open leases go on, and the backlog waits.
    pub async fn pause(&self, subscription: &str) -> Result<SubscriptionInfo> {
        self.set_paused(subscription, true).await
    }

    /// Undoes [`Bus::pause`].
    pub async fn resume(&self, subscription: &str) -> Result<SubscriptionInfo> {
        self.set_paused(subscription, false).await
    }

    async fn set_paused(&self, name: &str, paused: bool) -> Result<SubscriptionInfo> {
        let changes = Arc::clone(&self.parts().settings);
        let name = name.to_owned();
        let change = async move { changes.set_paused(&name, paused, None).await };
        Ok(self.parts().stats.describe_subscription(self.change(change).await?).await?)
    }

    /// The secret that signs a subscription's webhooks and notices.
    pub async fn secret(&self, subscription: &str) -> Result<Secret> {
        Ok(self.parts().settings.secret(subscription)?)
    }

    /// Replaces a subscription's secret, and returns the new one. Both sign during the overlap.
    pub async fn rotate_secret(&self, subscription: &str, rotation: Rotation) -> Result<Secret> {
        let changes = Arc::clone(&self.parts().settings);
        let name = subscription.to_owned();
        self.change(async move { changes.rotate_secret(&name, rotation).await }).await
    }

    /// How far a subscription has come in each partition that it reads.
    pub async fn checkpoints(&self, subscription: &str) -> Result<Vec<Checkpoint>> {
        Ok(self.parts().stats.checkpoints(subscription).await?)
    }

    /// A subscriber's cumulative counts.
    pub async fn subscriber(&self, name: &str) -> Result<SubscriberInfo> {
        self.subscriber_within(&Rights::all(), name).await
    }

    pub(super) async fn subscriber_within(
        &self,
        rights: &Rights,
        name: &str,
    ) -> Result<SubscriberInfo> {
        Ok(self.parts().stats.describe_subscriber(name, rights).await?)
    }
}
