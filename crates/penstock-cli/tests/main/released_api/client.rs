//! `penstock-client`, as released in commit ef67a4f.
//!
//! This file is never edited. If it stops compiling, so do users' programs: undo that change.

use std::collections::BTreeMap;
use std::convert::identity;
use std::fmt::{Debug, Display};
use std::io::Write;
use std::time::Duration;

use jiff::Timestamp;
use penstock_client::{
    Applied, Browse, Cause, Checkpoint, Client, ClientBuilder, ClusterInfo, DeadLetter,
    DeadLetterFilter, Delivery, Error, Event, EventFilter, Manifest, Message, NewToken, Page,
    Paging, PartlyPublished, Published, Pull, Pulled, Replay, ReplayInfo, Result, Rotation, Secret,
    Settle, Settled, StoredMessage, SubscriberInfo, SubscriptionInfo, SubscriptionSettings,
    TokenInfo, TokenSettings, TopicInfo, TopicSettings, Trace,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::AutoTraits;

fn client() {
    fn traits(it: Client) -> impl Send + Sync + Unpin + Clone + Debug {
        it
    }

    let _: fn(&Client, Duration) -> Client = Client::retry_for;
    let _: fn(&Client) -> &str = Client::url;

    async fn backup(it: &Client, to: impl Write) -> Result<u64> {
        Client::backup(it, to).await
    }

    fn backup_is_send(it: &Client, to: impl Write + Send) -> impl Send {
        Client::backup(it, to)
    }

    fn builder(url: impl Into<String>) -> ClientBuilder {
        Client::builder(url)
    }

    fn cluster(it: &Client) -> impl Future<Output = Result<ClusterInfo>> + Send {
        Client::cluster(it)
    }

    fn pull(
        it: &Client,
        subscription: &str,
        pull: &Pull,
    ) -> impl Future<Output = Result<Pulled<Delivery>>> + Send {
        Client::pull(it, subscription, pull)
    }

    async fn pull_as<D: DeserializeOwned>(
        it: &Client,
        subscription: &str,
        pull: &Pull,
    ) -> Result<Pulled<D>> {
        Client::pull_as::<D>(it, subscription, pull).await
    }

    fn pull_as_is_send<D: DeserializeOwned>(
        it: &Client,
        subscription: &str,
        pull: &Pull,
    ) -> impl Send {
        Client::pull_as::<D>(it, subscription, pull)
    }

    fn settle(
        it: &Client,
        subscription: &str,
        settle: &Settle,
    ) -> impl Future<Output = Result<Settled>> + Send {
        Client::settle(it, subscription, settle)
    }

    fn dead_letters(
        it: &Client,
        filter: &DeadLetterFilter,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<DeadLetter<StoredMessage>>>> + Send {
        Client::dead_letters(it, filter, paging)
    }

    fn dead_letter(
        it: &Client,
        id: &str,
    ) -> impl Future<Output = Result<DeadLetter<StoredMessage>>> + Send {
        Client::dead_letter(it, id)
    }

    fn retry_dead_letters(
        it: &Client,
        filter: &DeadLetterFilter,
    ) -> impl Future<Output = Result<u64>> + Send {
        Client::retry_dead_letters(it, filter)
    }

    fn resolve_dead_letters(
        it: &Client,
        filter: &DeadLetterFilter,
    ) -> impl Future<Output = Result<u64>> + Send {
        Client::resolve_dead_letters(it, filter)
    }

    fn discard_dead_letters(
        it: &Client,
        filter: &DeadLetterFilter,
    ) -> impl Future<Output = Result<u64>> + Send {
        Client::discard_dead_letters(it, filter)
    }

    fn redirect_dead_letters(
        it: &Client,
        filter: &DeadLetterFilter,
        to: &str,
    ) -> impl Future<Output = Result<u64>> + Send {
        Client::redirect_dead_letters(it, filter, to)
    }

    fn causes(
        it: &Client,
        subscription: Option<&str>,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<Cause>>> + Send {
        Client::causes(it, subscription, paging)
    }

    fn events(
        it: &Client,
        filter: &EventFilter,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<Event>>> + Send {
        Client::events(it, filter, paging)
    }

    fn apply(it: &Client, manifest: &Manifest) -> impl Future<Output = Result<Applied>> + Send {
        Client::apply(it, manifest)
    }

    fn publish(
        it: &Client,
        topic: &str,
        message: &Message,
    ) -> impl Future<Output = Result<Published>> + Send {
        Client::publish(it, topic, message)
    }

    fn publish_batch(
        it: &Client,
        topic: &str,
        messages: &[Message],
    ) -> impl Future<Output = Result<Vec<Published>>> + Send {
        Client::publish_batch(it, topic, messages)
    }

    fn publish_all(
        it: &Client,
        topic: &str,
        messages: &[Message],
    ) -> impl Future<Output = Result<Vec<Published>, PartlyPublished>> + Send {
        Client::publish_all(it, topic, messages)
    }

    fn start_replay(
        it: &Client,
        replay: &Replay,
    ) -> impl Future<Output = Result<ReplayInfo>> + Send {
        Client::start_replay(it, replay)
    }

    fn replay(it: &Client, id: &str) -> impl Future<Output = Result<ReplayInfo>> + Send {
        Client::replay(it, id)
    }

    fn replays(
        it: &Client,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<ReplayInfo>>> + Send {
        Client::replays(it, paging)
    }

    fn cancel_replay(it: &Client, id: &str) -> impl Future<Output = Result<()>> + Send {
        Client::cancel_replay(it, id)
    }

    fn create_subscription(
        it: &Client,
        name: &str,
        settings: &SubscriptionSettings,
    ) -> impl Future<Output = Result<SubscriptionInfo>> + Send {
        Client::create_subscription(it, name, settings)
    }

    fn put_subscription(
        it: &Client,
        name: &str,
        settings: &SubscriptionSettings,
        force: bool,
    ) -> impl Future<Output = Result<SubscriptionInfo>> + Send {
        Client::put_subscription(it, name, settings, force)
    }

    async fn patch_subscription(
        it: &Client,
        name: &str,
        patch: &impl Serialize,
        force: bool,
    ) -> Result<SubscriptionInfo> {
        Client::patch_subscription(it, name, patch, force).await
    }

    fn patch_subscription_is_send(
        it: &Client,
        name: &str,
        patch: &(impl Serialize + Sync),
        force: bool,
    ) -> impl Send {
        Client::patch_subscription(it, name, patch, force)
    }

    fn subscription(
        it: &Client,
        name: &str,
    ) -> impl Future<Output = Result<SubscriptionInfo>> + Send {
        Client::subscription(it, name)
    }

    fn subscriptions(
        it: &Client,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<SubscriptionInfo>>> + Send {
        Client::subscriptions(it, paging)
    }

    fn delete_subscription(
        it: &Client,
        name: &str,
        force: bool,
    ) -> impl Future<Output = Result<()>> + Send {
        Client::delete_subscription(it, name, force)
    }

    fn pause(it: &Client, name: &str) -> impl Future<Output = Result<SubscriptionInfo>> + Send {
        Client::pause(it, name)
    }

    fn resume(it: &Client, name: &str) -> impl Future<Output = Result<SubscriptionInfo>> + Send {
        Client::resume(it, name)
    }

    fn secret(it: &Client, name: &str) -> impl Future<Output = Result<Secret>> + Send {
        Client::secret(it, name)
    }

    fn rotate_secret(
        it: &Client,
        name: &str,
        rotation: &Rotation,
    ) -> impl Future<Output = Result<Secret>> + Send {
        Client::rotate_secret(it, name, rotation)
    }

    fn checkpoints(
        it: &Client,
        name: &str,
    ) -> impl Future<Output = Result<Vec<Checkpoint>>> + Send {
        Client::checkpoints(it, name)
    }

    fn subscriber(it: &Client, name: &str) -> impl Future<Output = Result<SubscriberInfo>> + Send {
        Client::subscriber(it, name)
    }

    fn create_token(
        it: &Client,
        settings: &TokenSettings,
    ) -> impl Future<Output = Result<NewToken>> + Send {
        Client::create_token(it, settings)
    }

    fn tokens(
        it: &Client,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<TokenInfo>>> + Send {
        Client::tokens(it, paging)
    }

    fn revoke_token(it: &Client, id: &str) -> impl Future<Output = Result<()>> + Send {
        Client::revoke_token(it, id)
    }

    fn create_topic(
        it: &Client,
        name: &str,
        settings: &TopicSettings,
    ) -> impl Future<Output = Result<TopicInfo>> + Send {
        Client::create_topic(it, name, settings)
    }

    fn put_topic(
        it: &Client,
        name: &str,
        settings: &TopicSettings,
    ) -> impl Future<Output = Result<TopicInfo>> + Send {
        Client::put_topic(it, name, settings)
    }

    async fn patch_topic(it: &Client, name: &str, patch: &impl Serialize) -> Result<TopicInfo> {
        Client::patch_topic(it, name, patch).await
    }

    fn patch_topic_is_send(it: &Client, name: &str, patch: &(impl Serialize + Sync)) -> impl Send {
        Client::patch_topic(it, name, patch)
    }

    fn topic(it: &Client, name: &str) -> impl Future<Output = Result<TopicInfo>> + Send {
        Client::topic(it, name)
    }

    fn topics(
        it: &Client,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<TopicInfo>>> + Send {
        Client::topics(it, paging)
    }

    fn delete_topic(
        it: &Client,
        name: &str,
        force: bool,
    ) -> impl Future<Output = Result<()>> + Send {
        Client::delete_topic(it, name, force)
    }

    fn browse(
        it: &Client,
        topic: &str,
        browse: &Browse,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<StoredMessage>>> + Send {
        Client::browse(it, topic, browse, paging)
    }

    fn trace(it: &Client, id: &str) -> impl Future<Output = Result<Trace<StoredMessage>>> + Send {
        Client::trace(it, id)
    }
}

fn client_builder() {
    fn traits(it: ClientBuilder) -> impl AutoTraits + Clone {
        it
    }

    let _: fn(ClientBuilder, Duration) -> ClientBuilder = ClientBuilder::timeout;
    let _: fn(ClientBuilder) -> Result<Client> = ClientBuilder::build;

    fn token(it: ClientBuilder, token: impl Into<String>) -> ClientBuilder {
        ClientBuilder::token(it, token)
    }

    fn ca_pem(it: ClientBuilder, pem: impl Into<String>) -> ClientBuilder {
        ClientBuilder::ca_pem(it, pem)
    }

    fn pin(it: ClientBuilder, pin: impl Into<String>) -> ClientBuilder {
        ClientBuilder::pin(it, pin)
    }
}

fn delivery(it: Delivery) {
    fn traits(it: Delivery) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Serialize {
        it
    }

    let _: StoredMessage = it.message;
    let _: u32 = it.attempt;
    let _: bool = it.replay;
    let _: String = it.receipt;
}

fn partly_published(it: PartlyPublished) {
    fn traits(
        it: PartlyPublished,
    ) -> impl AutoTraits + Clone + Debug + Display + std::error::Error {
        it
    }

    fn traits_of_error(it: Error) -> impl From<PartlyPublished> {
        it
    }

    let _: Vec<Published> = it.published;
    let _: usize = it.in_doubt;
    let _: Option<usize> = it.refused;
    let _: Error = it.error;
}

fn stored_message(it: StoredMessage) {
    fn traits(it: StoredMessage) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Serialize {
        it
    }

    let _: String = it.id;
    let _: String = it.topic;
    let _: u16 = it.partition;
    let _: u64 = it.sequence;
    let _: Option<String> = it.key;
    let _: Option<String> = it.event_type;
    let _: BTreeMap<String, String> = it.headers;
    let _: String = it.content_type;
    let _: Timestamp = it.published_at;
    let _: Option<Timestamp> = it.expires_at;
    let _: String = it.trace_id;
    let _: Option<String> = it.traceparent;

    let _: fn(&StoredMessage) -> &[u8] = StoredMessage::payload;
    let _: fn(&StoredMessage) -> bool = StoredMessage::is_json;

    fn json<'a, T: Deserialize<'a>>(it: &'a StoredMessage) -> Result<T> {
        StoredMessage::json::<T>(it)
    }
}

/// The client exports each shared type too, and it is the same type.
fn shared_types<T, E>() {
    let _: fn(penstock::Action) -> penstock_client::Action = identity;
    let _: fn(penstock::Applied) -> penstock_client::Applied = identity;
    let _: fn(penstock::BreakerState) -> penstock_client::BreakerState = identity;
    let _: fn(penstock::Browse) -> penstock_client::Browse = identity;
    let _: fn(penstock::Category) -> penstock_client::Category = identity;
    let _: fn(penstock::Cause) -> penstock_client::Cause = identity;
    let _: fn(penstock::Change) -> penstock_client::Change = identity;
    let _: fn(penstock::ChangeAction) -> penstock_client::ChangeAction = identity;
    let _: fn(penstock::Checkpoint) -> penstock_client::Checkpoint = identity;
    let _: fn(penstock::ClusterInfo) -> penstock_client::ClusterInfo = identity;
    let _: fn(penstock::DeadLetter<T>) -> penstock_client::DeadLetter<T> = identity;
    let _: fn(penstock::DeadLetterFilter) -> penstock_client::DeadLetterFilter = identity;
    let _: fn(penstock::DeadLetterSettings) -> penstock_client::DeadLetterSettings = identity;
    let _: fn(penstock::DeadLetterStatus) -> penstock_client::DeadLetterStatus = identity;
    let _: fn(penstock::Difference) -> penstock_client::Difference = identity;
    let _: fn(penstock::Effect) -> penstock_client::Effect = identity;
    let _: fn(penstock::Error) -> penstock_client::Error = identity;
    let _: fn(penstock::ErrorKind) -> penstock_client::ErrorKind = identity;
    let _: fn(penstock::Event) -> penstock_client::Event = identity;
    let _: fn(penstock::EventFilter) -> penstock_client::EventFilter = identity;
    let _: fn(penstock::EventType) -> penstock_client::EventType = identity;
    let _: fn(penstock::Failure) -> penstock_client::Failure = identity;
    let _: fn(penstock::Manifest) -> penstock_client::Manifest = identity;
    let _: fn(penstock::Message) -> penstock_client::Message = identity;
    let _: fn(penstock::Nack) -> penstock_client::Nack = identity;
    let _: fn(penstock::NewToken) -> penstock_client::NewToken = identity;
    let _: fn(penstock::NodeInfo) -> penstock_client::NodeInfo = identity;
    let _: fn(penstock::NodeState) -> penstock_client::NodeState = identity;
    let _: fn(penstock::Overflow) -> penstock_client::Overflow = identity;
    let _: fn(penstock::Page<T>) -> penstock_client::Page<T> = identity;
    let _: fn(penstock::Paging) -> penstock_client::Paging = identity;
    let _: fn(penstock::Partitions) -> penstock_client::Partitions = identity;
    let _: fn(penstock::Pressure) -> penstock_client::Pressure = identity;
    let _: fn(penstock::PressureLevel) -> penstock_client::PressureLevel = identity;
    let _: fn(penstock::Published) -> penstock_client::Published = identity;
    let _: fn(penstock::Pull) -> penstock_client::Pull = identity;
    let _: fn(penstock::Pulled<T>) -> penstock_client::Pulled<T> = identity;
    let _: fn(penstock::Replay) -> penstock_client::Replay = identity;
    let _: fn(penstock::ReplayInfo) -> penstock_client::ReplayInfo = identity;
    let _: fn(penstock::ReplayState) -> penstock_client::ReplayState = identity;
    let _: fn(penstock::RetrySettings) -> penstock_client::RetrySettings = identity;
    let _: fn(penstock::Rotation) -> penstock_client::Rotation = identity;
    let _: fn(penstock::Rule) -> penstock_client::Rule = identity;
    let _: fn(penstock::Secret) -> penstock_client::Secret = identity;
    let _: fn(penstock::Settle) -> penstock_client::Settle = identity;
    let _: fn(penstock::Settled) -> penstock_client::Settled = identity;
    let _: fn(penstock::Start) -> penstock_client::Start = identity;
    let _: fn(penstock::SubscriberInfo) -> penstock_client::SubscriberInfo = identity;
    let _: fn(penstock::SubscriptionInfo) -> penstock_client::SubscriptionInfo = identity;
    let _: fn(penstock::SubscriptionSettings) -> penstock_client::SubscriptionSettings = identity;
    let _: fn(penstock::SubscriptionStats) -> penstock_client::SubscriptionStats = identity;
    let _: fn(penstock::TlsVersion) -> penstock_client::TlsVersion = identity;
    let _: fn(penstock::TokenInfo) -> penstock_client::TokenInfo = identity;
    let _: fn(penstock::TokenSettings) -> penstock_client::TokenSettings = identity;
    let _: fn(penstock::TopicInfo) -> penstock_client::TopicInfo = identity;
    let _: fn(penstock::TopicSettings) -> penstock_client::TopicSettings = identity;
    let _: fn(penstock::TopicStats) -> penstock_client::TopicStats = identity;
    let _: fn(penstock::Trace<T>) -> penstock_client::Trace<T> = identity;
    let _: fn(penstock::TraceState) -> penstock_client::TraceState = identity;
    let _: fn(penstock::TraceStep) -> penstock_client::TraceStep = identity;
    let _: fn(penstock::WebhookFormat) -> penstock_client::WebhookFormat = identity;
    let _: fn(penstock::WebhookSettings) -> penstock_client::WebhookSettings = identity;
    let _: fn(penstock::Result<T>) -> penstock_client::Result<T> = identity;
    let _: fn(penstock::Result<T, E>) -> penstock_client::Result<T, E> = identity;
    let _: fn(penstock::Timestamp) -> penstock_client::Timestamp = identity;
}
