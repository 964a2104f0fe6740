//! Erasing messages for good.
//!
//! An erase goes in rounds. Each [finds](find) some of the chosen messages, durably [discards](discard)
//! them in every lane, and only then [rewrites](rewrite) the log without them. So no ledger ever
//! needs a message that is gone, and after a crash a message that is not yet wholly erased can still
//! be found. Last go the [quotes] outside the topic and the [attempts] in delivery logs, and the
//! stores are asked to [scrub] themselves.

mod attempts;
mod discard;
mod find;
mod quotes;
mod rewrite;
mod scrub;

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::api::{Counted, Erase, Event, EventType};
use serde_json::json;

pub(crate) use scrub::Scrubber;

use discard::Discard;
use find::Choice;
use rewrite::RewriteWithout;

use super::dead_letters::Actions;
use super::replay::Replays;
use super::retention::LogTurns;
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, partition_of};
use crate::base::services::Services;
use crate::layout::Layout;
use crate::placement::wire::AsJson;
use crate::placement::{Router, RpcTable};
use crate::runtime::attempts::Attempts;
use crate::runtime::backup_gate::BackupGate;
use crate::runtime::catalog::Catalog;
use crate::runtime::events::{ActionEvent, Events};
use crate::runtime::partition::CommitQueue;
use crate::runtime::topic::Topic;
use crate::settings::Settings;
use crate::stats::Stats;
use crate::store::PartitionId;

pub(crate) struct Eraser {
    pub services: Arc<Services>,
    pub catalog: Arc<Catalog>,
    pub commits: Arc<CommitQueue>,
    pub events: Arc<Events>,
    pub attempts: Arc<Attempts>,
    pub router: Router,
    pub stats: Arc<Stats>,
    pub backups: BackupGate,
    pub layout: Arc<Layout>,
    pub settings: Arc<Settings>,
    pub actions: Arc<Actions>,
    pub replays: Arc<Replays>,
    pub turns: Arc<LogTurns>,
}

type Choices = BTreeMap<PartitionId, Choice>;

/// One request in progress.
struct Erasure<'a> {
    eraser: &'a Arc<Eraser>,
    event: ActionEvent,
    dry_run: bool,
    count: u64,
}

impl Eraser {
    pub fn add_rpcs(self: &Arc<Self>, table: &mut RpcTable) {
        table.add_partition_rpc::<Discard>(self);
        table.add_partition_rpc::<RewriteWithout>(self);
        table.add_node_rpc::<quotes::ForgetInMemory>(self);
    }

    pub async fn erase(self: &Arc<Self>, name: &str, erase: &Erase) -> Result<Counted> {
        erase.validate()?;
        let topics = self.topics_named(name)?;
        let (choices, id_count) = match &erase.key {
            Some(key) => (choices_by_key(&topics, key), 0),
            None => self.choices_by_id(name, erase.ids.as_deref().unwrap_or_default())?,
        };
        // The event outlives the messages, so it has no key.
        let detail = match &erase.ids {
            Some(ids) => json!({"topic": name, "ids": ids[..ids.len().min(20)]}),
            None => json!({"topic": name, "by_key": true}),
        };
        let event = self.events.begin_action(Event::new(EventType::MessagesErased, detail));
        let mut erasure = Erasure { eraser: self, event, dry_run: erase.dry_run, count: 0 };
        if erase.dry_run {
            erasure.erase_messages(choices).await?;
        } else {
            erasure.run(&topics, choices, erase).await?;
        }
        let mut counted = Counted::default();
        counted.count = erasure.count;
        counted.pass_over("gone", id_count.saturating_sub(erasure.count));
        Ok(counted)
    }

    /// The topic with a name, and any deleted ones that had it and are still stored.
    fn topics_named(&self, name: &str) -> Result<Vec<Arc<Topic>>> {
        let mut topics = self.catalog.all_topics();
        topics.retain(|topic| topic.name() == name);
        if topics.is_empty() {
            topics.push(self.catalog.topic(name)?);
        }
        Ok(topics)
    }

    /// Also returns how many different ids there are.
    fn choices_by_id(&self, name: &str, texts: &[String]) -> Result<(Choices, u64)> {
        let mut texts = Vec::from_iter(texts);
        texts.sort_unstable();
        texts.dedup();
        let mut by_partition = BTreeMap::<PartitionId, Vec<_>>::new();
        for text in &texts {
            let missing = || Error::not_found("message", text);
            let position = MessageId::parse(text).ok_or_else(missing)?.position;
            // An earlier try may have emptied a deleted topic, which then goes.
            let Some(topic) = self.catalog.topic_by_id(position.topic) else { continue };
            if topic.name() != name || position.partition >= topic.log.partitions {
                return Err(missing());
            }
            let ids = by_partition.entry(position.partition_id()).or_default();
            ids.push((position.sequence, text.to_string()));
        }
        let choices =
            by_partition.into_iter().map(|(id, it)| (id, Choice::Ids(it.into_iter().collect())));
        Ok((choices.collect(), texts.len() as u64))
    }

    /// A backup must find the log as it measured it, and a node of the first release cannot read a
    /// log that has been rewritten.
    async fn ensure_may_rewrite(&self) -> Result<()> {
        if self.backups.is_backing_up() || !self.services.log()?.may_rewrite().await? {
            return Err(cannot_rewrite());
        }
        Ok(())
    }
}

fn cannot_rewrite() -> Error {
    Error::conflict(
        "nothing can be erased while a backup is being taken, or a node has yet to be upgraded",
    )
}

fn choices_by_key(topics: &[Arc<Topic>], key: &str) -> Choices {
    let choice = |topic: &Arc<Topic>| {
        let (log, partition) = (&topic.log, partition_of(key, topic.log.partitions));
        (PartitionId { topic: log.id, partition }, Choice::Key(log.key_hash(key)))
    };
    topics.iter().map(choice).collect()
}

impl Erasure<'_> {
    async fn run(&mut self, topics: &[Arc<Topic>], choices: Choices, erase: &Erase) -> Result<()> {
        let (eraser, key) = (self.eraser, erase.key.as_deref());
        eraser.commits.health()?;
        eraser.ensure_may_rewrite().await?;
        // A deleted topic can go with its last dead letter, and then no repeat could ask for this.
        scrub::request(&eraser.services).await?;
        let outcome = async {
            // For the same reason, the quotes go first too.
            eraser.erase_quotes(topics, key).await?;
            self.erase_messages(choices).await?;
            // This also has every node store the attempts that it has in memory.
            eraser.erase_quotes(topics, key).await?;
            eraser.erase_attempts(topics, erase).await
        };
        // A scrub that began meanwhile has missed some of it.
        let outcome = outcome.await.and(scrub::request(&eraser.services).await);
        if let Err(error) = outcome {
            // The event stays in progress, and so is listed as interrupted.
            return Err(error.at("the erase is not finished, and must be repeated"));
        }
        // Even one that found no message is on the record, since it may have finished another.
        let mut event = self.event.so_far();
        event.detail["in_progress"] = false.into();
        eraser.events.record(event);
        eraser.commits.flush().await
    }

    async fn erase_messages(&mut self, choices: Choices) -> Result<()> {
        let (eraser, router) = (self.eraser, &self.eraser.router);
        // Partitions share files, so one rewrite takes what has been discarded in several.
        let (mut discarded, mut discarded_count) = (Vec::new(), 0);
        // They take turns at discarding, since each stores the one event with its own changes.
        for (id, choice) in choices {
            let (mut step, mut left) = (Discard { choice, event: None }, None);
            loop {
                step.event = (!self.dry_run).then(|| AsJson(self.event.so_far()));
                let outcome = router.run_at_owners(eraser, &step, vec![(id, left)]).await.pop();
                let Some((sequences, rest)) = outcome.transpose()? else { break };
                self.count += sequences.len() as u64;
                if !self.dry_run && !sequences.is_empty() {
                    self.event.add(sequences.len() as u64);
                    discarded_count += sequences.len();
                    discarded.push((id, sequences));
                }
                if discarded_count >= find::MOST_FOUND {
                    self.rewrite(std::mem::take(&mut discarded)).await?;
                    discarded_count = 0;
                }
                if rest.is_empty() {
                    break;
                }
                left = Some(rest);
            }
        }
        self.rewrite(discarded).await
    }

    async fn rewrite(&self, discarded: Vec<(PartitionId, Vec<u64>)>) -> Result<()> {
        let outcomes = self.eraser.router.run_at_owners(self.eraser, &RewriteWithout, discarded);
        outcomes.await.into_iter().collect()
    }
}
