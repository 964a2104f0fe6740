//! The types that `penstock` and `penstock-client` share, as released in commit ef67a4f.
//!
//! This file is never edited. If it stops compiling, so do users' programs: undo that change.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use penstock::{
    Action, Applied, BreakerState, Browse, Category, Cause, Change, ChangeAction, Checkpoint,
    ClusterInfo, DeadLetter, DeadLetterFilter, DeadLetterSettings, DeadLetterStatus, Difference,
    Effect, Error, ErrorKind, Event, EventFilter, EventType, Failure, Manifest, Message, Nack,
    NewToken, NodeInfo, NodeState, Overflow, Page, Paging, Partitions, Pressure, PressureLevel,
    Published, Pull, Pulled, Replay, ReplayInfo, ReplayState, Result, RetrySettings, Rotation,
    Rule, Secret, Settle, Settled, Start, SubscriberInfo, SubscriptionInfo, SubscriptionSettings,
    SubscriptionStats, TlsVersion, TokenInfo, TokenSettings, TopicInfo, TopicSettings, TopicStats,
    Trace, TraceState, TraceStep, WebhookFormat, WebhookSettings,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::AutoTraits;

fn action() {
    fn traits(
        it: Action,
    ) -> impl AutoTraits
    + Clone
    + Copy
    + Debug
    + DeserializeOwned
    + Display
    + Eq
    + FromStr<Err = Error>
    + PartialEq
    + Serialize {
        it
    }

    let _: Action = Action::Publish;
    let _: Action = Action::Subscribe;
    let _: Action = Action::Consume;
    let _: Action = Action::Operate;
    let _: Action = Action::Inspect;
    let _: Action = Action::Read;
    let _: Action = Action::Admin;
}

fn applied(it: Applied) {
    fn traits(
        it: Applied,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + PartialEq + Serialize {
        it
    }

    let _: Vec<Change> = it.topics;
    let _: Vec<Change> = it.subscriptions;
}

fn breaker_state() {
    fn traits(
        it: BreakerState,
    ) -> impl AutoTraits + Clone + Copy + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: BreakerState = BreakerState::Closed;
    let _: BreakerState = BreakerState::Open;
}

fn browse(it: Browse) {
    fn traits(it: Browse) -> impl AutoTraits + Clone + Debug + Default + Eq + PartialEq {
        it
    }

    let _: Option<Timestamp> = it.since;
    let _: Option<String> = it.key;
    let _: bool = it.follow;

    let _: fn(Browse, Timestamp) -> Browse = Browse::since;
    let _: fn(Browse, bool) -> Browse = Browse::follow;

    fn key(it: Browse, key: impl Into<String>) -> Browse {
        Browse::key(it, key)
    }
}

fn category() {
    fn traits(
        it: Category,
    ) -> impl AutoTraits
    + Clone
    + Copy
    + Debug
    + DeserializeOwned
    + Display
    + Eq
    + FromStr<Err = Error>
    + Hash
    + Ord
    + PartialEq
    + PartialOrd
    + Serialize {
        it
    }

    let _: Category = Category::Nacked;
    let _: Category = Category::Rejected;
    let _: Category = Category::Timeout;
    let _: Category = Category::Connection;
    let _: Category = Category::Http3xx;
    let _: Category = Category::Http4xx;
    let _: Category = Category::Http5xx;
    let _: Category = Category::Backpressure;
    let _: Category = Category::Schema;
    let _: Category = Category::Expired;
}

fn cause(it: Cause) {
    fn traits(it: Cause) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Serialize {
        it
    }

    let _: String = it.id;
    let _: String = it.subscription;
    let _: Category = it.category;
    let _: String = it.reason;
    let _: u64 = it.count;
    let _: Option<f64> = it.retry_success_rate;
    let _: Option<String> = it.example;
}

fn change(it: Change) {
    fn traits(
        it: Change,
    ) -> impl AutoTraits + Clone + Debug + DeserializeOwned + PartialEq + Serialize {
        it
    }

    let _: String = it.name;
    let _: ChangeAction = it.action;
    let _: Vec<Difference> = it.differences;
}

fn change_action() {
    fn traits(
        it: ChangeAction,
    ) -> impl AutoTraits + Clone + Copy + Debug + DeserializeOwned + Display + Eq + PartialEq + Serialize
    {
        it
    }

    let _: ChangeAction = ChangeAction::Create;
    let _: ChangeAction = ChangeAction::Update;
    let _: ChangeAction = ChangeAction::Keep;
}

fn checkpoint(it: Checkpoint) {
    fn traits(
        it: Checkpoint,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: String = it.topic;
    let _: u16 = it.partition;
    let _: u64 = it.sequence;
    let _: u64 = it.head;
}

fn cluster_info(it: ClusterInfo) {
    fn traits(
        it: ClusterInfo,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: Vec<NodeInfo> = it.nodes;
    let _: String = it.answered_by;
    let _: String = it.leader;
    let _: Vec<Partitions> = it.unowned;
}

fn dead_letter<M>(it: DeadLetter<M>) {
    fn is_send<M: Send>(it: DeadLetter<M>) -> impl Send {
        it
    }

    fn is_sync<M: Sync>(it: DeadLetter<M>) -> impl Sync {
        it
    }

    fn is_unpin<M: Unpin>(it: DeadLetter<M>) -> impl Unpin {
        it
    }

    fn is_unwind_safe<M: UnwindSafe>(it: DeadLetter<M>) -> impl UnwindSafe {
        it
    }

    fn is_ref_unwind_safe<M: RefUnwindSafe>(it: DeadLetter<M>) -> impl RefUnwindSafe {
        it
    }

    fn is_debug<M: Debug>(it: DeadLetter<M>) -> impl Debug {
        it
    }

    fn is_clone<M: Clone>(it: DeadLetter<M>) -> impl Clone {
        it
    }

    fn is_serialize<M: Serialize>(it: DeadLetter<M>) -> impl Serialize {
        it
    }

    fn is_deserialize<'de, M: Deserialize<'de>>(it: DeadLetter<M>) -> impl Deserialize<'de> {
        it
    }

    let _: String = it.id;
    let _: DeadLetterStatus = it.status;
    let _: String = it.subscription;
    let _: String = it.subscriber;
    let _: M = it.message;
    let _: String = it.reason;
    let _: Category = it.category;
    let _: u32 = it.failure_count;
    let _: Timestamp = it.first_failed_at;
    let _: Timestamp = it.last_failed_at;
    let _: Option<Timestamp> = it.next_retry_at;
    let _: Timestamp = it.dead_lettered_at;
}

fn dead_letter_filter(it: DeadLetterFilter) {
    fn traits(
        it: DeadLetterFilter,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: Option<Vec<String>> = it.ids;
    let _: Option<String> = it.subscription;
    let _: Option<String> = it.topic;
    let _: Option<Category> = it.category;
    let _: Option<String> = it.cause;
    let _: bool = it.dry_run;

    let _: fn(DeadLetterFilter, Category) -> DeadLetterFilter = DeadLetterFilter::category;
    let _: fn(DeadLetterFilter, bool) -> DeadLetterFilter = DeadLetterFilter::dry_run;

    fn ids(
        it: DeadLetterFilter,
        ids: impl IntoIterator<Item = impl Into<String>>,
    ) -> DeadLetterFilter {
        DeadLetterFilter::ids(it, ids)
    }

    fn subscription(it: DeadLetterFilter, subscription: impl Into<String>) -> DeadLetterFilter {
        DeadLetterFilter::subscription(it, subscription)
    }

    fn topic(it: DeadLetterFilter, topic: impl Into<String>) -> DeadLetterFilter {
        DeadLetterFilter::topic(it, topic)
    }

    fn cause(it: DeadLetterFilter, cause: impl Into<String>) -> DeadLetterFilter {
        DeadLetterFilter::cause(it, cause)
    }
}

fn dead_letter_settings(it: DeadLetterSettings) {
    fn traits(
        it: DeadLetterSettings,
    ) -> impl AutoTraits + Clone + Copy + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: bool = it.auto_retry;
    let _: Duration = it.retry_after;
    let _: u32 = it.max_retries;
    let _: u64 = it.alert_depth;

    let _: fn(DeadLetterSettings, bool) -> DeadLetterSettings = DeadLetterSettings::auto_retry;
    let _: fn(DeadLetterSettings, Duration) -> DeadLetterSettings = DeadLetterSettings::retry_after;
    let _: fn(DeadLetterSettings, u32) -> DeadLetterSettings = DeadLetterSettings::max_retries;
    let _: fn(DeadLetterSettings, u64) -> DeadLetterSettings = DeadLetterSettings::alert_depth;
}

fn dead_letter_status() {
    fn traits(
        it: DeadLetterStatus,
    ) -> impl AutoTraits + Clone + Copy + Debug + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: DeadLetterStatus = DeadLetterStatus::Dead;
    let _: DeadLetterStatus = DeadLetterStatus::Retrying;
}

fn difference(it: Difference) {
    fn traits(
        it: Difference,
    ) -> impl AutoTraits + Clone + Debug + DeserializeOwned + PartialEq + Serialize {
        it
    }

    let _: String = it.setting;
    let _: Value = it.from;
    let _: Value = it.to;
}

fn effect(it: Effect) {
    fn traits(
        it: Effect,
    ) -> impl AutoTraits + Clone + Copy + Debug + DeserializeOwned + Display + Eq + PartialEq + Serialize
    {
        it
    }

    let _: Effect = Effect::Allow;
    let _: Effect = Effect::Deny;
    // A new variant would break a match such as this.
    match it {
        Effect::Allow | Effect::Deny => {}
    }
}

fn error() {
    fn traits(
        it: Error,
    ) -> impl AutoTraits + Clone + Debug + Display + Eq + PartialEq + std::error::Error {
        it
    }

    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&Error) -> &str = Error::detail;
    let _: fn(&Error) -> bool = Error::is_transient;

    fn new(kind: ErrorKind, detail: impl Into<String>) -> Error {
        Error::new(kind, detail)
    }
}

fn error_kind() {
    fn traits(
        it: ErrorKind,
    ) -> impl AutoTraits + Clone + Copy + Debug + DeserializeOwned + Eq + Hash + PartialEq + Serialize
    {
        it
    }

    let _: ErrorKind = ErrorKind::InvalidArgument;
    let _: ErrorKind = ErrorKind::Unauthenticated;
    let _: ErrorKind = ErrorKind::Forbidden;
    let _: ErrorKind = ErrorKind::NotFound;
    let _: ErrorKind = ErrorKind::Conflict;
    let _: ErrorKind = ErrorKind::TooLarge;
    let _: ErrorKind = ErrorKind::SchemaViolation;
    let _: ErrorKind = ErrorKind::EndpointUnreachable;
    let _: ErrorKind = ErrorKind::Overloaded;
    let _: ErrorKind = ErrorKind::DiskFull;
    let _: ErrorKind = ErrorKind::Unavailable;
}

fn event(it: Event) {
    fn traits(
        it: Event,
    ) -> impl AutoTraits + Clone + Debug + DeserializeOwned + PartialEq + Serialize {
        it
    }

    let _: String = it.id;
    let _: Timestamp = it.at;
    let _: EventType = it.kind;
    let _: String = it.actor;
    let _: Option<String> = it.subscription;
    let _: Value = it.detail;
}

fn event_filter(it: EventFilter) {
    fn traits(it: EventFilter) -> impl AutoTraits + Clone + Debug + Default + Eq + PartialEq {
        it
    }

    let _: Option<EventType> = it.kind;
    let _: Option<String> = it.subscription;
    let _: Option<Timestamp> = it.since;

    let _: fn(EventFilter, EventType) -> EventFilter = EventFilter::kind;
    let _: fn(EventFilter, Timestamp) -> EventFilter = EventFilter::since;

    fn subscription(it: EventFilter, subscription: impl Into<String>) -> EventFilter {
        EventFilter::subscription(it, subscription)
    }
}

fn event_type() {
    fn traits(
        it: EventType,
    ) -> impl AutoTraits
    + Clone
    + Copy
    + Debug
    + DeserializeOwned
    + Display
    + Eq
    + FromStr<Err = Error>
    + Hash
    + PartialEq
    + Serialize {
        it
    }

    let _: EventType = EventType::TopicCreated;
    let _: EventType = EventType::TopicUpdated;
    let _: EventType = EventType::TopicDeleted;
    let _: EventType = EventType::SubscriptionCreated;
    let _: EventType = EventType::SubscriptionUpdated;
    let _: EventType = EventType::SubscriptionPaused;
    let _: EventType = EventType::SubscriptionResumed;
    let _: EventType = EventType::SubscriptionDeleted;
    let _: EventType = EventType::SecretRotated;
    let _: EventType = EventType::PressureChanged;
    let _: EventType = EventType::BreakerOpened;
    let _: EventType = EventType::BreakerClosed;
    let _: EventType = EventType::RetentionBlocked;
    let _: EventType = EventType::DeadLettersCreated;
    let _: EventType = EventType::DeadLettersRetried;
    let _: EventType = EventType::DeadLettersResolved;
    let _: EventType = EventType::DeadLettersDiscarded;
    let _: EventType = EventType::DeadLettersRedirected;
    let _: EventType = EventType::DeadLetterAlert;
    let _: EventType = EventType::ReplayStarted;
    let _: EventType = EventType::ReplayCompleted;
    let _: EventType = EventType::ReplayCancelled;
    let _: EventType = EventType::DiskLow;
    let _: EventType = EventType::TokenCreated;
    let _: EventType = EventType::TokenRevoked;
    let _: EventType = EventType::AccessDenied;
    let _: EventType = EventType::Unknown;
}

fn failure(it: Failure) {
    fn traits(
        it: Failure,
    ) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Eq + PartialEq + Serialize {
        it
    }

    let _: Timestamp = it.at;
    let _: String = it.reason;
}

fn manifest(it: Manifest) {
    fn traits(
        it: Manifest,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + PartialEq + Serialize {
        it
    }

    let _: BTreeMap<String, TopicSettings> = it.topics;
    let _: BTreeMap<String, SubscriptionSettings> = it.subscriptions;
    let _: bool = it.dry_run;
    let _: bool = it.force;

    let _: fn(Manifest, bool) -> Manifest = Manifest::dry_run;
    let _: fn(Manifest, bool) -> Manifest = Manifest::force;

    fn topic(it: Manifest, name: impl Into<String>, settings: TopicSettings) -> Manifest {
        Manifest::topic(it, name, settings)
    }

    fn subscription(
        it: Manifest,
        name: impl Into<String>,
        settings: SubscriptionSettings,
    ) -> Manifest {
        Manifest::subscription(it, name, settings)
    }
}

fn message(it: Message) {
    fn traits(it: Message) -> impl AutoTraits + Clone + Debug + Eq + PartialEq {
        it
    }

    let _: Option<String> = it.key;
    let _: Option<String> = it.event_type;
    let _: Vec<(String, String)> = it.headers;
    let _: Option<Duration> = it.ttl;
    let _: Option<Duration> = it.delay;
    let _: Option<String> = it.idempotency_key;
    let _: Option<String> = it.traceparent;

    let _: fn(&RawValue) -> Message = Message::raw_json;
    let _: fn(Message, Duration) -> Message = Message::ttl;
    let _: fn(Message, Duration) -> Message = Message::delay;
    let _: fn(&Message) -> &[u8] = Message::payload;
    let _: fn(&Message) -> &str = Message::content_type;
    let _: fn(&Message) -> bool = Message::is_json;

    fn json(value: &(impl Serialize + ?Sized)) -> Result<Message> {
        Message::json(value)
    }

    fn bytes(payload: impl Into<Bytes>, content_type: &str) -> Result<Message> {
        Message::bytes(payload, content_type)
    }

    fn key(it: Message, key: impl Into<String>) -> Message {
        Message::key(it, key)
    }

    fn event_type(it: Message, event_type: impl Into<String>) -> Message {
        Message::event_type(it, event_type)
    }

    fn idempotency_key(it: Message, idempotency_key: impl Into<String>) -> Message {
        Message::idempotency_key(it, idempotency_key)
    }

    fn traceparent(it: Message, traceparent: impl Into<String>) -> Message {
        Message::traceparent(it, traceparent)
    }

    fn header(it: Message, name: impl Into<String>, value: impl Into<String>) -> Message {
        Message::header(it, name, value)
    }
}

fn nack(it: Nack) {
    fn traits(
        it: Nack,
    ) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Eq + PartialEq + Serialize {
        it
    }

    let _: String = it.receipt;
    let _: Option<String> = it.reason;
    let _: Option<Duration> = it.delay;
    let _: bool = it.dead_letter;

    let _: fn(Nack, Duration) -> Nack = Nack::delay;
    let _: fn(Nack, bool) -> Nack = Nack::dead_letter;

    fn new(receipt: impl Into<String>) -> Nack {
        Nack::new(receipt)
    }

    fn reason(it: Nack, reason: impl Into<String>) -> Nack {
        Nack::reason(it, reason)
    }
}

fn new_token(it: NewToken) {
    fn traits(it: NewToken) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Serialize {
        it
    }

    let _: TokenInfo = it.info;
    let _: String = it.token;
}

fn node_info(it: NodeInfo) {
    fn traits(
        it: NodeInfo,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: String = it.id;
    let _: Option<String> = it.address;
    let _: NodeState = it.state;
    let _: Vec<Partitions> = it.owns;
}

fn node_state() {
    fn traits(
        it: NodeState,
    ) -> impl AutoTraits + Clone + Copy + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: NodeState = NodeState::Up;
    let _: NodeState = NodeState::Leaving;
    let _: NodeState = NodeState::Unreachable;
}

fn overflow() {
    fn traits(
        it: Overflow,
    ) -> impl AutoTraits + Clone + Copy + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: Overflow = Overflow::DeadLetter;
    let _: Overflow = Overflow::Reject;
}

fn page<T>(it: Page<T>) {
    fn is_send<T: Send>(it: Page<T>) -> impl Send {
        it
    }

    fn is_sync<T: Sync>(it: Page<T>) -> impl Sync {
        it
    }

    fn is_unpin<T: Unpin>(it: Page<T>) -> impl Unpin {
        it
    }

    fn is_unwind_safe<T: UnwindSafe>(it: Page<T>) -> impl UnwindSafe {
        it
    }

    fn is_ref_unwind_safe<T: RefUnwindSafe>(it: Page<T>) -> impl RefUnwindSafe {
        it
    }

    fn is_debug<T: Debug>(it: Page<T>) -> impl Debug {
        it
    }

    fn is_clone<T: Clone>(it: Page<T>) -> impl Clone {
        it
    }

    fn is_serialize<T: Serialize>(it: Page<T>) -> impl Serialize {
        it
    }

    fn is_deserialize<'de, T: Deserialize<'de>>(it: Page<T>) -> impl Deserialize<'de> {
        it
    }

    let _: Vec<T> = it.items;
    let _: Option<String> = it.next;
}

fn paging(it: Paging) {
    fn traits(it: Paging) -> impl AutoTraits + Clone + Debug + Default + Eq + PartialEq {
        it
    }

    let _: usize = it.limit;
    let _: Option<String> = it.cursor;

    let _: fn(Paging, usize) -> Paging = Paging::limit;

    fn cursor(it: Paging, cursor: impl Into<String>) -> Paging {
        Paging::cursor(it, cursor)
    }
}

fn partitions(it: Partitions) {
    fn traits(
        it: Partitions,
    ) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Eq + PartialEq + Serialize {
        it
    }

    let _: String = it.topic;
    let _: Vec<u16> = it.partitions;
}

fn pressure(it: Pressure) {
    fn traits(
        it: Pressure,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Serialize {
        it
    }

    let _: PressureLevel = it.level;
    let _: u64 = it.buffered;
    let _: Option<u64> = it.max_buffer;
    let _: Option<f64> = it.throttle_rate;
    let _: u64 = it.diverted;
    let _: Option<Timestamp> = it.adjusted_at;
}

fn pressure_level() {
    fn traits(
        it: PressureLevel,
    ) -> impl AutoTraits
    + Clone
    + Copy
    + Debug
    + Default
    + DeserializeOwned
    + Display
    + Eq
    + Ord
    + PartialEq
    + PartialOrd
    + Serialize {
        it
    }

    let _: PressureLevel = PressureLevel::Normal;
    let _: PressureLevel = PressureLevel::Moderate;
    let _: PressureLevel = PressureLevel::Critical;
}

fn published(it: Published) {
    fn traits(
        it: Published,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: String = it.id;
    let _: u16 = it.partition;
    let _: u64 = it.sequence;
    let _: bool = it.duplicate;
}

fn pull(it: Pull) {
    fn traits(
        it: Pull,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: usize = it.max;
    let _: Duration = it.wait;
    let _: Vec<String> = it.ack;

    let _: fn(Pull, usize) -> Pull = Pull::max;
    let _: fn(Pull, Duration) -> Pull = Pull::wait;

    fn ack(it: Pull, receipts: impl IntoIterator<Item = impl Into<String>>) -> Pull {
        Pull::ack(it, receipts)
    }
}

fn pulled<D>(it: Pulled<D>) {
    fn is_send<D: Send>(it: Pulled<D>) -> impl Send {
        it
    }

    fn is_sync<D: Sync>(it: Pulled<D>) -> impl Sync {
        it
    }

    fn is_unpin<D: Unpin>(it: Pulled<D>) -> impl Unpin {
        it
    }

    fn is_unwind_safe<D: UnwindSafe>(it: Pulled<D>) -> impl UnwindSafe {
        it
    }

    fn is_ref_unwind_safe<D: RefUnwindSafe>(it: Pulled<D>) -> impl RefUnwindSafe {
        it
    }

    fn is_debug<D: Debug>(it: Pulled<D>) -> impl Debug {
        it
    }

    fn is_clone<D: Clone>(it: Pulled<D>) -> impl Clone {
        it
    }

    fn is_serialize<D: Serialize>(it: Pulled<D>) -> impl Serialize {
        it
    }

    fn is_deserialize<'de, D: Deserialize<'de>>(it: Pulled<D>) -> impl Deserialize<'de> {
        it
    }

    let _: Vec<D> = it.messages;
    let _: Vec<String> = it.stale;
}

fn replay(it: Replay) {
    fn traits(
        it: Replay,
    ) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Eq + PartialEq + Serialize {
        it
    }

    let _: String = it.subscription;
    let _: Timestamp = it.from;
    let _: Option<Timestamp> = it.to;
    let _: Option<u32> = it.rate;
    let _: Option<String> = it.key;
    let _: bool = it.include_acked;
    let _: bool = it.dry_run;

    let _: fn(Replay, Timestamp) -> Replay = Replay::to;
    let _: fn(Replay, u32) -> Replay = Replay::rate;
    let _: fn(Replay, bool) -> Replay = Replay::include_acked;
    let _: fn(Replay, bool) -> Replay = Replay::dry_run;

    fn new(subscription: impl Into<String>, from: Timestamp) -> Replay {
        Replay::new(subscription, from)
    }

    fn key(it: Replay, key: impl Into<String>) -> Replay {
        Replay::key(it, key)
    }
}

fn replay_info(it: ReplayInfo) {
    fn traits(it: ReplayInfo) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Serialize {
        it
    }

    let _: String = it.id;
    let _: ReplayState = it.state;
    let _: Replay = it.request;
    let _: Timestamp = it.created_at;
    let _: bool = it.selecting;
    let _: u64 = it.message_count;
    let _: u64 = it.acked;
    let _: u64 = it.skipped;
    let _: u64 = it.failed;
}

fn replay_state() {
    fn traits(
        it: ReplayState,
    ) -> impl AutoTraits + Clone + Copy + Debug + DeserializeOwned + Display + Eq + PartialEq + Serialize
    {
        it
    }

    let _: ReplayState = ReplayState::Running;
    let _: ReplayState = ReplayState::Completed;
    let _: ReplayState = ReplayState::Cancelled;
}

fn retry_settings(it: RetrySettings) {
    fn traits(
        it: RetrySettings,
    ) -> impl AutoTraits + Clone + Copy + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: u32 = it.max_attempts;
    let _: Duration = it.initial_backoff;
    let _: Duration = it.max_backoff;

    let _: fn(RetrySettings, u32) -> RetrySettings = RetrySettings::max_attempts;
    let _: fn(RetrySettings, Duration) -> RetrySettings = RetrySettings::initial_backoff;
    let _: fn(RetrySettings, Duration) -> RetrySettings = RetrySettings::max_backoff;
}

fn rotation(it: Rotation) {
    fn traits(
        it: Rotation,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: Option<Secret> = it.secret;
    let _: Duration = it.overlap;

    let _: fn(Rotation, Duration) -> Rotation = Rotation::overlap;

    fn secret(it: Rotation, secret: impl Into<Secret>) -> Rotation {
        Rotation::secret(it, secret)
    }
}

fn rule(it: Rule) {
    fn traits(
        it: Rule,
    ) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Eq + PartialEq + Serialize {
        it
    }

    let _: Effect = it.effect;
    let _: Vec<Action> = it.actions;
    let _: Vec<String> = it.resources;

    fn allow(
        actions: impl IntoIterator<Item = Action>,
        resources: impl IntoIterator<Item = impl Into<String>>,
    ) -> Rule {
        Rule::allow(actions, resources)
    }

    fn deny(
        actions: impl IntoIterator<Item = Action>,
        resources: impl IntoIterator<Item = impl Into<String>>,
    ) -> Rule {
        Rule::deny(actions, resources)
    }
}

fn secret() {
    fn traits(
        it: Secret,
    ) -> impl AutoTraits
    + Clone
    + Debug
    + DeserializeOwned
    + Eq
    + From<String>
    + PartialEq
    + Serialize
    + for<'a> From<&'a str> {
        it
    }

    let _: fn(&Secret) -> &str = Secret::expose;
}

fn settle(it: Settle) {
    fn traits(
        it: Settle,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: Vec<String> = it.ack;
    let _: Vec<Nack> = it.nack;
    let _: Vec<String> = it.extend;
    let _: Vec<String> = it.release;

    let _: fn(Settle, Nack) -> Settle = Settle::nack;

    fn ack(it: Settle, receipt: impl Into<String>) -> Settle {
        Settle::ack(it, receipt)
    }

    fn extend(it: Settle, receipt: impl Into<String>) -> Settle {
        Settle::extend(it, receipt)
    }

    fn release(it: Settle, receipt: impl Into<String>) -> Settle {
        Settle::release(it, receipt)
    }
}

fn settled(it: Settled) {
    fn traits(
        it: Settled,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: usize = it.applied;
    let _: Vec<String> = it.stale;
}

fn start() {
    fn traits(
        it: Start,
    ) -> impl AutoTraits
    + Clone
    + Copy
    + Debug
    + Default
    + DeserializeOwned
    + Display
    + Eq
    + FromStr<Err = Error>
    + PartialEq
    + Serialize
    + TryFrom<String, Error = Error> {
        it
    }

    fn traits_of_string(it: String) -> impl From<Start> {
        it
    }

    let _: Start = Start::Latest;
    let _: Start = Start::Earliest;
    let _: fn(Timestamp) -> Start = Start::At;
}

fn subscriber_info(it: SubscriberInfo) {
    fn traits(
        it: SubscriberInfo,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Serialize {
        it
    }

    let _: String = it.name;
    let _: u64 = it.processed;
    let _: u64 = it.failed;
    let _: f64 = it.latency_avg_ms;
    let _: f64 = it.latency_p99_ms;
    let _: Option<Timestamp> = it.last_message_at;
    let _: u64 = it.active_subscriptions;
    let _: u64 = it.dead_letters;
}

fn subscription_info(it: SubscriptionInfo) {
    fn traits(
        it: SubscriptionInfo,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Serialize {
        it
    }

    let _: String = it.name;
    let _: String = it.id;
    let _: Timestamp = it.created_at;
    let _: SubscriptionSettings = it.settings;
    let _: Option<Secret> = it.secret;
    let _: Vec<String> = it.matching_topics;
    let _: bool = it.paused;
    let _: Vec<String> = it.warnings;
    let _: SubscriptionStats = it.stats;
}

fn subscription_settings(it: SubscriptionSettings) {
    fn traits(
        it: SubscriptionSettings,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + PartialEq + Serialize {
        it
    }

    let _: Vec<String> = it.topics;
    let _: Option<String> = it.subscriber;
    let _: Start = it.start;
    let _: Option<Vec<String>> = it.event_types;
    let _: Option<String> = it.filter;
    let _: Option<String> = it.body_pattern;
    let _: Vec<String> = it.after;
    let _: Duration = it.ack_timeout;
    let _: RetrySettings = it.retry;
    let _: u32 = it.max_in_flight;
    let _: bool = it.adaptive;
    let _: u32 = it.max_per_key;
    let _: bool = it.hold_key;
    let _: Option<u64> = it.max_buffer;
    let _: Overflow = it.on_overflow;
    let _: Option<u32> = it.replay_rate;
    let _: DeadLetterSettings = it.dead_letter;
    let _: Option<WebhookSettings> = it.webhook;
    let _: Option<String> = it.notify_url;
    let _: Option<Secret> = it.secret;

    let _: fn(SubscriptionSettings, Start) -> SubscriptionSettings = SubscriptionSettings::start;
    let _: fn(SubscriptionSettings, Duration) -> SubscriptionSettings =
        SubscriptionSettings::ack_timeout;
    let _: fn(SubscriptionSettings, RetrySettings) -> SubscriptionSettings =
        SubscriptionSettings::retry;
    let _: fn(SubscriptionSettings, u32) -> SubscriptionSettings =
        SubscriptionSettings::max_in_flight;
    let _: fn(SubscriptionSettings, bool) -> SubscriptionSettings = SubscriptionSettings::adaptive;
    let _: fn(SubscriptionSettings, u32) -> SubscriptionSettings =
        SubscriptionSettings::max_per_key;
    let _: fn(SubscriptionSettings, bool) -> SubscriptionSettings = SubscriptionSettings::hold_key;
    let _: fn(SubscriptionSettings, u64) -> SubscriptionSettings = SubscriptionSettings::max_buffer;
    let _: fn(SubscriptionSettings, u32) -> SubscriptionSettings =
        SubscriptionSettings::replay_rate;
    let _: fn(SubscriptionSettings, DeadLetterSettings) -> SubscriptionSettings =
        SubscriptionSettings::dead_letter;
    let _: fn(SubscriptionSettings, Overflow) -> SubscriptionSettings =
        SubscriptionSettings::on_overflow;
    let _: fn(SubscriptionSettings, WebhookSettings) -> SubscriptionSettings =
        SubscriptionSettings::webhook;

    fn new(topics: impl IntoIterator<Item = impl Into<String>>) -> SubscriptionSettings {
        SubscriptionSettings::new(topics)
    }

    fn event_types(
        it: SubscriptionSettings,
        types: impl IntoIterator<Item = impl Into<String>>,
    ) -> SubscriptionSettings {
        SubscriptionSettings::event_types(it, types)
    }

    fn after(
        it: SubscriptionSettings,
        prerequisites: impl IntoIterator<Item = impl Into<String>>,
    ) -> SubscriptionSettings {
        SubscriptionSettings::after(it, prerequisites)
    }

    fn subscriber(it: SubscriptionSettings, subscriber: impl Into<String>) -> SubscriptionSettings {
        SubscriptionSettings::subscriber(it, subscriber)
    }

    fn filter(it: SubscriptionSettings, filter: impl Into<String>) -> SubscriptionSettings {
        SubscriptionSettings::filter(it, filter)
    }

    fn body_pattern(
        it: SubscriptionSettings,
        body_pattern: impl Into<String>,
    ) -> SubscriptionSettings {
        SubscriptionSettings::body_pattern(it, body_pattern)
    }

    fn notify_url(it: SubscriptionSettings, notify_url: impl Into<String>) -> SubscriptionSettings {
        SubscriptionSettings::notify_url(it, notify_url)
    }

    fn secret(it: SubscriptionSettings, secret: impl Into<Secret>) -> SubscriptionSettings {
        SubscriptionSettings::secret(it, secret)
    }
}

fn subscription_stats(it: SubscriptionStats) {
    fn traits(
        it: SubscriptionStats,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Serialize {
        it
    }

    let _: u64 = it.backlog;
    let _: u64 = it.in_flight;
    let _: u64 = it.held;
    let _: u64 = it.dead_letters;
    let _: u64 = it.processed;
    let _: u64 = it.failed;
    let _: u64 = it.skipped;
    let _: u64 = it.filter_errors;
    let _: Option<Timestamp> = it.oldest_unsettled_at;
    let _: f64 = it.latency_avg_ms;
    let _: f64 = it.latency_p99_ms;
    let _: Option<Timestamp> = it.last_message_at;
    let _: u32 = it.in_flight_limit;
    let _: Pressure = it.pressure;
    let _: BreakerState = it.breaker;
}

fn tls_version() {
    fn traits(
        it: TlsVersion,
    ) -> impl AutoTraits
    + Clone
    + Copy
    + Debug
    + Default
    + DeserializeOwned
    + Display
    + Eq
    + PartialEq
    + Serialize {
        it
    }

    let _: TlsVersion = TlsVersion::Tls12;
    let _: TlsVersion = TlsVersion::Tls13;
}

fn token_info(it: TokenInfo) {
    fn traits(
        it: TokenInfo,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: String = it.id;
    let _: String = it.name;
    let _: Timestamp = it.created_at;
    let _: Option<Timestamp> = it.expires_at;
    let _: Vec<Rule> = it.rules;
}

fn token_settings(it: TokenSettings) {
    fn traits(
        it: TokenSettings,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: String = it.name;
    let _: Option<Duration> = it.expires_in;
    let _: Vec<Rule> = it.rules;

    let _: fn(TokenSettings, Duration) -> TokenSettings = TokenSettings::expires_in;

    fn new(name: impl Into<String>, rules: impl IntoIterator<Item = Rule>) -> TokenSettings {
        TokenSettings::new(name, rules)
    }
}

fn topic_info(it: TopicInfo) {
    fn traits(
        it: TopicInfo,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Serialize {
        it
    }

    let _: String = it.name;
    let _: String = it.id;
    let _: Timestamp = it.created_at;
    let _: TopicSettings = it.settings;
    let _: TopicStats = it.stats;
}

fn topic_settings(it: TopicSettings) {
    fn traits(
        it: TopicSettings,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + PartialEq + Serialize {
        it
    }

    let _: u16 = it.partitions;
    let _: bool = it.ordered;
    let _: Duration = it.retention;
    let _: Option<u64> = it.max_bytes;
    let _: Duration = it.dedup_window;
    let _: Option<Value> = it.schema;

    let _: fn(TopicSettings, u16) -> TopicSettings = TopicSettings::partitions;
    let _: fn(TopicSettings, bool) -> TopicSettings = TopicSettings::ordered;
    let _: fn(TopicSettings, Duration) -> TopicSettings = TopicSettings::retention;
    let _: fn(TopicSettings, u64) -> TopicSettings = TopicSettings::max_bytes;
    let _: fn(TopicSettings, Duration) -> TopicSettings = TopicSettings::dedup_window;
    let _: fn(TopicSettings, Value) -> TopicSettings = TopicSettings::schema;
}

fn topic_stats(it: TopicStats) {
    fn traits(
        it: TopicStats,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Serialize {
        it
    }

    let _: u64 = it.message_count;
    let _: u64 = it.bytes;
    let _: f64 = it.byte_rate;
}

fn trace<M>(it: Trace<M>) {
    fn is_send<M: Send>(it: Trace<M>) -> impl Send {
        it
    }

    fn is_sync<M: Sync>(it: Trace<M>) -> impl Sync {
        it
    }

    fn is_unpin<M: Unpin>(it: Trace<M>) -> impl Unpin {
        it
    }

    fn is_unwind_safe<M: UnwindSafe>(it: Trace<M>) -> impl UnwindSafe {
        it
    }

    fn is_ref_unwind_safe<M: RefUnwindSafe>(it: Trace<M>) -> impl RefUnwindSafe {
        it
    }

    fn is_debug<M: Debug>(it: Trace<M>) -> impl Debug {
        it
    }

    fn is_clone<M: Clone>(it: Trace<M>) -> impl Clone {
        it
    }

    let _: M = it.message;
    let _: Vec<TraceStep> = it.steps;
}

fn trace_state() {
    fn traits(
        it: TraceState,
    ) -> impl AutoTraits + Clone + Copy + Debug + DeserializeOwned + Display + Eq + PartialEq + Serialize
    {
        it
    }

    let _: TraceState = TraceState::NotMatched;
    let _: TraceState = TraceState::BeforeStart;
    let _: TraceState = TraceState::Waiting;
    let _: TraceState = TraceState::Ready;
    let _: TraceState = TraceState::InFlight;
    let _: TraceState = TraceState::Held;
    let _: TraceState = TraceState::Acked;
    let _: TraceState = TraceState::Skipped;
    let _: TraceState = TraceState::DeadLettered;
    let _: TraceState = TraceState::Discarded;
}

fn trace_step(it: TraceStep) {
    fn traits(
        it: TraceStep,
    ) -> impl AutoTraits + Clone + Debug + DeserializeOwned + Eq + PartialEq + Serialize {
        it
    }

    let _: String = it.subscription;
    let _: TraceState = it.state;
    let _: Option<String> = it.reason;
    let _: Vec<Failure> = it.failures;
}

fn webhook_format() {
    fn traits(
        it: WebhookFormat,
    ) -> impl AutoTraits
    + Clone
    + Copy
    + Debug
    + Default
    + DeserializeOwned
    + Display
    + Eq
    + PartialEq
    + Serialize {
        it
    }

    let _: WebhookFormat = WebhookFormat::Raw;
    let _: WebhookFormat = WebhookFormat::Envelope;
    let _: WebhookFormat = WebhookFormat::CloudEvents;
}

fn webhook_settings(it: WebhookSettings) {
    fn traits(
        it: WebhookSettings,
    ) -> impl AutoTraits + Clone + Debug + Default + DeserializeOwned + Eq + PartialEq + Serialize
    {
        it
    }

    let _: String = it.url;
    let _: WebhookFormat = it.format;
    let _: u32 = it.batch;
    let _: BTreeMap<String, String> = it.headers;
    let _: bool = it.check_reachable;
    let _: bool = it.breaker;
    let _: Option<String> = it.ca_pem;
    let _: Vec<String> = it.pins;
    let _: TlsVersion = it.min_tls;

    const _: &str = WebhookSettings::REDACTED;
    let _: fn(WebhookSettings, WebhookFormat) -> WebhookSettings = WebhookSettings::format;
    let _: fn(WebhookSettings, u32) -> WebhookSettings = WebhookSettings::batch;
    let _: fn(WebhookSettings, bool) -> WebhookSettings = WebhookSettings::check_reachable;
    let _: fn(WebhookSettings, bool) -> WebhookSettings = WebhookSettings::breaker;
    let _: fn(WebhookSettings, TlsVersion) -> WebhookSettings = WebhookSettings::min_tls;

    fn new(url: impl Into<String>) -> WebhookSettings {
        WebhookSettings::new(url)
    }

    fn header(
        it: WebhookSettings,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> WebhookSettings {
        WebhookSettings::header(it, name, value)
    }

    fn pin(it: WebhookSettings, pin: impl Into<String>) -> WebhookSettings {
        WebhookSettings::pin(it, pin)
    }

    fn ca_pem(it: WebhookSettings, ca_pem: impl Into<String>) -> WebhookSettings {
        WebhookSettings::ca_pem(it, ca_pem)
    }
}

fn aliases<T, E>(plain: Result<T>, full: Result<T, E>, time: penstock::Timestamp) {
    let _: std::result::Result<T, Error> = plain;
    let _: std::result::Result<T, E> = full;
    let _: Timestamp = time;
}
