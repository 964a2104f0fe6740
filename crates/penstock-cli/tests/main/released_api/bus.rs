//! The types of `penstock`'s own, as released in commit ef67a4f.
//!
//! This file is never edited. If it stops compiling, so do users' programs: undo that change.

use std::fmt::{Debug, Display};
use std::io::Read;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use jiff::Timestamp;
use penstock::{
    Applied, Backup, Browse, Bus, Cause, CheckReport, Checkpoint, ClusterInfo, Contents,
    DataFolder, Database, DeadLetter, DeadLetterFilter, Delivery, Event, EventFilter, Loss,
    Manifest, Message, NewToken, Node, Options, Page, Paging, Published, Pull, Pulled, Replay,
    ReplayInfo, Result, Rotation, Secret, Settle, Settled, StoredMessage, SubscriberInfo,
    SubscriptionInfo, SubscriptionSettings, TokenInfo, TokenSettings, TopicInfo, TopicSettings,
    Trace, Worker,
};
use serde::{Deserialize, Serialize};

use super::AutoTraits;

fn backup() {
    fn traits(it: Backup) -> impl AutoTraits + Debug {
        it
    }

    fn chunk(it: &mut Backup) -> impl Future<Output = Result<Option<Bytes>>> + Send {
        Backup::chunk(it)
    }

    fn verify(backup: impl Read) -> Result<Contents> {
        Backup::verify(backup)
    }
}

fn bus() {
    fn traits(it: Bus) -> impl Send + Sync + Unpin + Clone + Debug {
        it
    }

    let _: fn(&Bus, &str) -> Bus = Bus::acting_as;
    let _: fn(&Bus) -> Result<()> = Bus::readiness;
    let _: fn(&Bus) -> usize = Bus::max_message_bytes;
    let _: fn(&Bus) = Bus::drain;

    fn create_token(
        it: &Bus,
        settings: TokenSettings,
    ) -> impl Future<Output = Result<NewToken>> + Send {
        Bus::create_token(it, settings)
    }

    fn tokens(it: &Bus, paging: &Paging) -> impl Future<Output = Result<Page<TokenInfo>>> + Send {
        Bus::tokens(it, paging)
    }

    fn revoke_token(it: &Bus, id: &str) -> impl Future<Output = Result<()>> + Send {
        Bus::revoke_token(it, id)
    }

    fn cluster(it: &Bus) -> impl Future<Output = Result<ClusterInfo>> + Send {
        Bus::cluster(it)
    }

    fn dead_letters(
        it: &Bus,
        filter: &DeadLetterFilter,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<DeadLetter<StoredMessage>>>> + Send {
        Bus::dead_letters(it, filter, paging)
    }

    fn dead_letter(
        it: &Bus,
        id: &str,
    ) -> impl Future<Output = Result<DeadLetter<StoredMessage>>> + Send {
        Bus::dead_letter(it, id)
    }

    fn retry_dead_letters(
        it: &Bus,
        filter: &DeadLetterFilter,
    ) -> impl Future<Output = Result<u64>> + Send {
        Bus::retry_dead_letters(it, filter)
    }

    fn resolve_dead_letters(
        it: &Bus,
        filter: &DeadLetterFilter,
    ) -> impl Future<Output = Result<u64>> + Send {
        Bus::resolve_dead_letters(it, filter)
    }

    fn discard_dead_letters(
        it: &Bus,
        filter: &DeadLetterFilter,
    ) -> impl Future<Output = Result<u64>> + Send {
        Bus::discard_dead_letters(it, filter)
    }

    fn redirect_dead_letters(
        it: &Bus,
        filter: &DeadLetterFilter,
        to: &str,
    ) -> impl Future<Output = Result<u64>> + Send {
        Bus::redirect_dead_letters(it, filter, to)
    }

    fn causes(
        it: &Bus,
        subscription: Option<&str>,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<Cause>>> + Send {
        Bus::causes(it, subscription, paging)
    }

    fn start_replay(it: &Bus, replay: Replay) -> impl Future<Output = Result<ReplayInfo>> + Send {
        Bus::start_replay(it, replay)
    }

    fn replay(it: &Bus, id: &str) -> impl Future<Output = Result<ReplayInfo>> + Send {
        Bus::replay(it, id)
    }

    fn replays(it: &Bus, paging: &Paging) -> impl Future<Output = Result<Page<ReplayInfo>>> + Send {
        Bus::replays(it, paging)
    }

    fn cancel_replay(it: &Bus, id: &str) -> impl Future<Output = Result<()>> + Send {
        Bus::cancel_replay(it, id)
    }

    fn put_topic(
        it: &Bus,
        name: &str,
        settings: TopicSettings,
    ) -> impl Future<Output = Result<TopicInfo>> + Send {
        Bus::put_topic(it, name, settings)
    }

    fn edit_topic(
        it: &Bus,
        name: &str,
        edit: impl FnOnce(Option<TopicSettings>) -> Result<TopicSettings> + Send + 'static,
    ) -> impl Future<Output = Result<(TopicInfo, bool)>> + Send {
        Bus::edit_topic(it, name, edit)
    }

    fn topic(it: &Bus, name: &str) -> impl Future<Output = Result<TopicInfo>> + Send {
        Bus::topic(it, name)
    }

    fn topics(it: &Bus, paging: &Paging) -> impl Future<Output = Result<Page<TopicInfo>>> + Send {
        Bus::topics(it, paging)
    }

    fn delete_topic(it: &Bus, name: &str, force: bool) -> impl Future<Output = Result<()>> + Send {
        Bus::delete_topic(it, name, force)
    }

    fn put_subscription(
        it: &Bus,
        name: &str,
        settings: SubscriptionSettings,
    ) -> impl Future<Output = Result<SubscriptionInfo>> + Send {
        Bus::put_subscription(it, name, settings)
    }

    fn edit_subscription(
        it: &Bus,
        name: &str,
        force: bool,
        edit: impl FnMut(Option<SubscriptionSettings>) -> Result<SubscriptionSettings> + Send + 'static,
    ) -> impl Future<Output = Result<(SubscriptionInfo, bool)>> + Send {
        Bus::edit_subscription(it, name, force, edit)
    }

    fn apply(it: &Bus, manifest: Manifest) -> impl Future<Output = Result<Applied>> + Send {
        Bus::apply(it, manifest)
    }

    fn subscription(it: &Bus, name: &str) -> impl Future<Output = Result<SubscriptionInfo>> + Send {
        Bus::subscription(it, name)
    }

    fn subscriptions(
        it: &Bus,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<SubscriptionInfo>>> + Send {
        Bus::subscriptions(it, paging)
    }

    fn delete_subscription(
        it: &Bus,
        name: &str,
        force: bool,
    ) -> impl Future<Output = Result<()>> + Send {
        Bus::delete_subscription(it, name, force)
    }

    fn pause(
        it: &Bus,
        subscription: &str,
    ) -> impl Future<Output = Result<SubscriptionInfo>> + Send {
        Bus::pause(it, subscription)
    }

    fn resume(
        it: &Bus,
        subscription: &str,
    ) -> impl Future<Output = Result<SubscriptionInfo>> + Send {
        Bus::resume(it, subscription)
    }

    fn secret(it: &Bus, subscription: &str) -> impl Future<Output = Result<Secret>> + Send {
        Bus::secret(it, subscription)
    }

    fn rotate_secret(
        it: &Bus,
        subscription: &str,
        rotation: Rotation,
    ) -> impl Future<Output = Result<Secret>> + Send {
        Bus::rotate_secret(it, subscription, rotation)
    }

    fn checkpoints(
        it: &Bus,
        subscription: &str,
    ) -> impl Future<Output = Result<Vec<Checkpoint>>> + Send {
        Bus::checkpoints(it, subscription)
    }

    fn subscriber(it: &Bus, name: &str) -> impl Future<Output = Result<SubscriberInfo>> + Send {
        Bus::subscriber(it, name)
    }

    async fn open(folder: impl AsRef<Path>) -> Result<Bus> {
        Bus::open(folder).await
    }

    fn open_is_send(folder: impl AsRef<Path> + Send) -> impl Send {
        Bus::open(folder)
    }

    fn in_memory() -> impl Future<Output = Result<Bus>> + Send {
        Bus::in_memory()
    }

    fn publish(
        it: &Bus,
        topic: &str,
        message: Message,
    ) -> impl Future<Output = Result<Published>> + Send {
        Bus::publish(it, topic, message)
    }

    async fn publish_batch(
        it: &Bus,
        topic: &str,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Published>> {
        Bus::publish_batch(it, topic, messages).await
    }

    fn publish_batch_is_send(
        it: &Bus,
        topic: &str,
        messages: impl IntoIterator<Item = Message> + Send,
    ) -> impl Send {
        Bus::publish_batch(it, topic, messages)
    }

    fn browse(
        it: &Bus,
        topic: &str,
        browse: &Browse,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<StoredMessage>>> + Send {
        Bus::browse(it, topic, browse, paging)
    }

    fn trace(
        it: &Bus,
        message_id: &str,
    ) -> impl Future<Output = Result<Trace<StoredMessage>>> + Send {
        Bus::trace(it, message_id)
    }

    fn pull(
        it: &Bus,
        subscription: &str,
        pull: Pull,
    ) -> impl Future<Output = Result<Pulled<Delivery>>> + Send {
        Bus::pull(it, subscription, pull)
    }

    fn settle(
        it: &Bus,
        subscription: &str,
        settle: Settle,
    ) -> impl Future<Output = Result<Settled>> + Send {
        Bus::settle(it, subscription, settle)
    }

    fn handle<
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    >(
        it: &Bus,
        subscription: &str,
        handler: H,
    ) -> Worker {
        Bus::handle::<H, F, E>(it, subscription, handler)
    }

    fn events(
        it: &Bus,
        filter: &EventFilter,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<Event>>> + Send {
        Bus::events(it, filter, paging)
    }

    fn backup(it: &Bus) -> impl Future<Output = Result<Backup>> + Send {
        Bus::backup(it)
    }

    fn close(it: &Bus) -> impl Future<Output = Result<()>> + Send {
        Bus::close(it)
    }
}

fn check_report(it: CheckReport) {
    fn traits(it: CheckReport) -> impl AutoTraits + Clone + Debug + Default + Serialize {
        it
    }

    let _: Contents = it.contents;
    let _: Vec<String> = it.problems;
    let _: Vec<Loss> = it.losses;

    let _: fn(&CheckReport) -> bool = CheckReport::is_sound;
}

fn contents(it: Contents) {
    fn traits(
        it: Contents,
    ) -> impl AutoTraits + Clone + Copy + Debug + Default + Eq + PartialEq + Serialize {
        it
    }

    let _: u64 = it.topics;
    let _: u64 = it.messages;
}

fn data_folder() {
    fn traits(it: DataFolder) -> impl AutoTraits + Clone + Debug {
        it
    }

    let _: fn(&DataFolder) -> Result<CheckReport> = DataFolder::check;
    let _: fn(&DataFolder, &Path) -> Result<CheckReport> = DataFolder::salvage;
    let _: fn(&DataFolder, Option<&Path>) -> Result<()> = DataFolder::rotate_key;
    let _: fn(&Path) -> Result<()> = DataFolder::generate_key;

    fn new(path: impl Into<PathBuf>) -> DataFolder {
        DataFolder::new(path)
    }

    fn key_file(it: DataFolder, path: impl Into<PathBuf>) -> DataFolder {
        DataFolder::key_file(it, path)
    }

    fn restore(it: &DataFolder, backup: impl Read) -> Result<Contents> {
        DataFolder::restore(it, backup)
    }
}

fn database() {
    fn traits(it: Database) -> impl AutoTraits + Clone + Debug {
        it
    }

    let _: fn(&Database, &Path) -> Result<()> = Database::rotate_key;
    let _: fn(&Database) -> Result<String> = Database::admin_token;

    fn new(url: impl Into<String>, key_file: impl Into<PathBuf>) -> Database {
        Database::new(url, key_file)
    }

    fn restore(it: &Database, backup: impl Read) -> Result<Contents> {
        Database::restore(it, backup)
    }
}

fn delivery() {
    fn traits(it: Delivery) -> impl AutoTraits + Clone + Debug + Deref<Target = StoredMessage> {
        it
    }

    let _: fn(&Delivery) -> u32 = Delivery::attempt;
    let _: fn(&Delivery) -> bool = Delivery::replay;
    let _: fn(&Delivery) -> String = Delivery::receipt;
}

fn loss(it: Loss) {
    fn traits(it: Loss) -> impl AutoTraits + Clone + Debug + Display + Eq + PartialEq + Serialize {
        it
    }

    if let Loss::Messages { topic, partition, first, last, .. } = &it {
        let _: String = *topic;
        let _: u16 = *partition;
        let _: u64 = *first;
        let _: u64 = *last;
    }
    if let Loss::PossibleMessages { topic, partition, first, last, .. } = &it {
        let _: String = *topic;
        let _: u16 = *partition;
        let _: u64 = *first;
        let _: u64 = *last;
    }
    if let Loss::NewestMessages { topic, .. } = &it {
        let _: String = *topic;
    }
    if let Loss::Topic { id, .. } = &it {
        let _: String = *id;
    }
    if let Loss::Subscription { id, .. } = &it {
        let _: String = *id;
    }
    if let Loss::Prerequisite { subscription, prerequisite, .. } = &it {
        let _: String = *subscription;
        let _: String = *prerequisite;
    }
    if let Loss::DeadLetter { id, .. } = &it {
        let _: String = *id;
    }
    if let Loss::Progress { subscription, topic, partition, first, last, count, .. } = &it {
        let _: String = *subscription;
        let _: String = *topic;
        let _: u16 = *partition;
        let _: u64 = *first;
        let _: u64 = *last;
        let _: u64 = *count;
    }
    let _: Loss = Loss::Changes;
}

fn node() {
    fn traits(it: Node) -> impl Send + Sync + Unpin + Clone + Debug {
        it
    }

    fn new(address: impl Into<String>) -> Node {
        Node::new(address)
    }

    fn tls(it: Node, pin: impl Fn() -> String + Send + Sync + 'static) -> Node {
        Node::tls(it, pin)
    }

    fn scratch_folder(it: Node, path: impl Into<PathBuf>) -> Node {
        Node::scratch_folder(it, path)
    }
}

fn options() {
    fn traits(it: Options) -> impl AutoTraits + Clone + Debug + Default {
        it
    }

    let _: fn(Options, usize) -> Options = Options::max_message_bytes;
    let _: fn(Options, bool) -> Options = Options::allow_loopback_webhooks;
    let _: fn(Options, usize) -> Options = Options::memory_budget;

    fn key_file(it: Options, path: impl Into<PathBuf>) -> Options {
        Options::key_file(it, path)
    }

    fn webhook_allow(it: Options, cidr: impl Into<String>) -> Options {
        Options::webhook_allow(it, cidr)
    }

    async fn open(it: Options, folder: impl AsRef<Path>) -> Result<Bus> {
        Options::open(it, folder).await
    }

    fn open_is_send(it: Options, folder: impl AsRef<Path> + Send) -> impl Send {
        Options::open(it, folder)
    }

    fn in_memory(it: Options) -> impl Future<Output = Result<Bus>> + Send {
        Options::in_memory(it)
    }

    fn open_postgres(
        it: Options,
        url: &str,
        node: Node,
    ) -> impl Future<Output = Result<Bus>> + Send {
        Options::open_postgres(it, url, node)
    }
}

fn stored_message() {
    fn traits(it: StoredMessage) -> impl AutoTraits + Clone + Debug + Serialize {
        it
    }

    let _: fn(&StoredMessage) -> String = StoredMessage::id;
    let _: fn(&StoredMessage) -> &str = StoredMessage::topic;
    let _: fn(&StoredMessage) -> u16 = StoredMessage::partition;
    let _: fn(&StoredMessage) -> u64 = StoredMessage::sequence;
    let _: fn(&StoredMessage) -> Option<&str> = StoredMessage::key;
    let _: fn(&StoredMessage) -> Option<&str> = StoredMessage::event_type;
    let _: for<'a> fn(&'a StoredMessage, &str) -> Option<&'a str> = StoredMessage::header;
    let _: fn(&StoredMessage) -> &str = StoredMessage::content_type;
    let _: fn(&StoredMessage) -> &[u8] = StoredMessage::payload;
    let _: fn(&StoredMessage) -> Timestamp = StoredMessage::published_at;
    let _: fn(&StoredMessage) -> Option<Timestamp> = StoredMessage::expires_at;
    let _: fn(&StoredMessage) -> String = StoredMessage::trace_id;
    let _: fn(&StoredMessage) -> Option<&str> = StoredMessage::traceparent;

    fn headers(it: &StoredMessage) -> impl Iterator<Item = (&str, &str)> + AutoTraits {
        StoredMessage::headers(it)
    }

    fn json<'a, T: Deserialize<'a>>(it: &'a StoredMessage) -> Result<T> {
        StoredMessage::json::<T>(it)
    }
}

fn worker() {
    fn traits(it: Worker) -> impl AutoTraits + Debug {
        it
    }

    fn stop(it: Worker) -> impl Future<Output = Result<()>> + Send {
        Worker::stop(it)
    }

    fn join(it: Worker) -> impl Future<Output = Result<()>> + Send {
        Worker::join(it)
    }
}
