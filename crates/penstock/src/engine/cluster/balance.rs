//! Claiming, loading and giving up partitions until this node has those that the plan gives it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use penstock_core::api::{Error, Result};
use penstock_core::delivery::Revision;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::plan::plan;
use super::{Call, Cluster, View};
use crate::engine::Engine;
use crate::ids::Place;
use crate::store::roster::{Lease, NodeId};
use crate::store::{Fence, TopicId, WriteBatch};

/// How long a partition that is about to move waits for its open leases to end.
const DRAIN_TIME: Duration = Duration::from_secs(3);
/// How long a change of settings waits for a node to take it in. One that is slower does so later.
const FOLLOW_TIME: Duration = Duration::from_secs(2);
/// How often the leader looks for logs that no topic has.
const SWEEP_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Balance {
    /// The partitions that lease nothing more, and since when.
    draining: HashMap<Place, Instant>,
    /// Closed here, and perhaps still this node's in the store.
    unreleased: Vec<Fence>,
    swept_at: Option<Instant>,
    /// What the last round began from, if it left nothing to do.
    settled_for: Option<Facts>,
}

/// What a round depends on, as far as this node has heard.
#[derive(PartialEq)]
struct Facts {
    staying: Vec<NodeId>,
    revision: Revision,
    leases_version: u64,
}

impl Facts {
    fn of(engine: &Engine, view: &View) -> Self {
        Self {
            staying: view.staying.clone(),
            // A change that this node has taken in reaches its view only at the next pulse.
            revision: view.revision.max(engine.revision()),
            leases_version: view.leases_version,
        }
    }
}

pub(super) async fn run(engine: Arc<Engine>) {
    let Some(cluster) = &engine.cluster else { return };
    let (mut views, mut reported) = (cluster.view.subscribe(), None);
    loop {
        let view = Arc::clone(&views.borrow_and_update());
        let is_settled =
            cluster.balance.lock().await.settled_for == Some(Facts::of(&engine, &view));
        if !is_settled || view.should_expel {
            match engine.rebalance().await {
                Ok(()) => reported = None,
                Err(error) if reported.as_ref() == Some(&error) => {}
                Err(error) => tracing::warn!("cannot rebalance: {}", reported.insert(error)),
            }
        }
        engine.resolve_doubts().await;
        if views.changed().await.is_err() {
            return;
        }
    }
}

/// Tells a node to take in a change of settings now, and not at its next pulse.
#[derive(Serialize, Deserialize)]
pub(super) struct Follow;

impl Call for Follow {
    const NAME: &'static str = "follow";
    type Answer = ();

    async fn run(self, engine: &Arc<Engine>) -> Result<()> {
        engine.rebalance().await
    }
}

impl Engine {
    /// Gives every node a moment to act on the latest settings.
    pub(in crate::engine) async fn spread_settings(&self) {
        let Some(cluster) = &self.cluster else { return };
        let (mut views, revision) = (cluster.view.subscribe(), self.revision());
        let everywhere = async {
            // Only a pulse that has seen the change is sure to list a node that joined before it.
            cluster.hurry.notify_one();
            let _ = views.wait_for(|view| view.revision >= revision).await;
            tokio::join!(self.rebalance(), self.call_all(&Follow))
        };
        let _ = tokio::time::timeout(FOLLOW_TIME, everywhere).await;
    }

    async fn rebalance(&self) -> Result<()> {
        let engine = self.handle_on_self()?;
        self.detached(async move {
            let Some(cluster) = &engine.cluster else { return Ok(()) };
            let mut balance = cluster.balance.lock().await;
            let view = cluster.view();
            if view.stay.is_cancelled() {
                return Err(super::joining());
            }
            let facts = Facts::of(&engine, &view);
            let outcome = Round { engine: &engine, cluster, view: &view }.run(&mut balance).await;
            balance.settled_for = (outcome == Ok(true)).then_some(facts);
            drop(balance);
            if let Err(error) = engine.share_limits(cluster).await {
                cluster.balance.lock().await.settled_for = None;
                return Err(error);
            }
            outcome.map(drop)
        })
        .await
    }
}

struct Round<'a> {
    engine: &'a Engine,
    cluster: &'a Cluster,
    view: &'a View,
}

impl Round<'_> {
    /// Returns whether nothing is left to do until the members, settings or leases change.
    async fn run(&self, balance: &mut Balance) -> Result<bool> {
        let (roster, me) = (&self.cluster.roster, self.view.me);
        if self.view.should_expel {
            roster.expel_overdue().await?;
            self.cluster.hurry.notify_one();
        }
        self.release(balance).await?;
        let (mut leases, mut strays) = self.read_leases().await?;
        // With every member leaving, each keeps what it has to the end.
        let planned = match &self.view.staying[..] {
            [] => leases.iter().map(|lease| lease.owner.unwrap_or(me)).collect(),
            nodes => plan(nodes, &leases),
        };
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        for (lease, owner) in leases.iter().zip(planned) {
            match lease.owner {
                None if owner == me => wanted.push((lease.topic, lease.partition)),
                Some(it) if it == me && owner != me => unwanted.push(*lease),
                _ => {}
            }
        }
        unwanted.extend(strays.iter().filter(|lease| lease.owner == Some(me)));
        self.drain(&unwanted, balance);
        let released = self.release(balance).await?;
        if released || !wanted.is_empty() {
            if !wanted.is_empty() {
                roster.claim(me, wanted).await?;
            }
            (leases, strays) = self.read_leases().await?;
        }
        self.adopt(&leases).await?;
        self.sweep(&strays, balance);
        Ok(balance.draining.is_empty() && strays.is_empty())
    }

    /// The leases of topics, and those of logs that have no topic, yet or any more.
    async fn read_leases(&self) -> Result<(Vec<Lease>, Vec<Lease>)> {
        let leases = self.cluster.roster.leases().await?;
        // Afterwards, so that the settings are as new as any that an earlier owner had.
        self.engine.follow_settings().await?;
        let by_place: BTreeMap<_, _> = leases.iter().map(|it| (it.place(), *it)).collect();
        for partition in self.engine.all_topics().iter().flat_map(|topic| topic.partitions()) {
            let lease = by_place.get(&partition.place()).map(|it| (it.owner, it.epoch));
            if lease != Some((Some(self.view.me), partition.epoch)) {
                self.cluster.start_afresh("it has lost a lease");
                return Err(super::joining());
            }
        }
        *self.cluster.leases.write() = Arc::new(by_place);
        Ok(leases.into_iter().partition(|lease| self.engine.topic_by_id(lease.topic).is_some()))
    }

    /// Stops leasing from these partitions, and marks those that are ready to be given up.
    fn drain(&self, unwanted: &[Lease], balance: &mut Balance) {
        let mut before = std::mem::take(&mut balance.draining);
        for lease in unwanted {
            let place = lease.place();
            let since = before.remove(&place).unwrap_or_else(Instant::now);
            let open_leases = self.engine.partition_at(place).map_or(0, |it| it.set_draining(true));
            if open_leases == 0 || since.elapsed() > DRAIN_TIME {
                balance.unreleased.push(lease.fence());
            } else {
                balance.draining.insert(place, since);
            }
        }
        for partition in before.into_keys().filter_map(|place| self.engine.partition_at(place)) {
            partition.set_draining(false);
        }
    }

    /// Returns whether there was anything to give up. Nothing else is done until this has worked,
    /// since a release that seemed to fail may yet take effect.
    async fn release(&self, balance: &mut Balance) -> Result<bool> {
        if balance.unreleased.is_empty() {
            return Ok(false);
        }
        let places = Vec::from_iter(balance.unreleased.iter().map(Fence::place));
        let admin = self.engine.admin.lock().await;
        self.engine.close_partitions(&places).await?;
        drop(admin);
        self.cluster.roster.release(balance.unreleased.clone()).await?;
        tracing::info!(count = places.len(), "gave up partitions");
        balance.unreleased.clear();
        self.cluster.hurry.notify_one();
        Ok(true)
    }

    /// Loads what this node owns and does not run yet. One topic's failure stops no other.
    async fn adopt(&self, leases: &[Lease]) -> Result<()> {
        let mut new = BTreeMap::<TopicId, Vec<Fence>>::new();
        for lease in leases.iter().filter(|lease| lease.owner == Some(self.view.me)) {
            if self.engine.partition_at(lease.place()).is_none() {
                new.entry(lease.topic).or_default().push(lease.fence());
            }
        }
        let mut failure: Option<Error> = None;
        for (id, claims) in &new {
            let _admin = self.engine.admin.lock().await;
            let Some(topic) = self.engine.topic_by_id(*id) else { continue };
            if let Err(error) = self.engine.adopt(&topic, claims).await {
                self.cluster.check_touch()?;
                failure = Some(error.at(format_args!("topic {}", topic.name())));
            }
        }
        if !new.is_empty() && failure.is_none() {
            tracing::info!(count = new.values().map(Vec::len).sum::<usize>(), "took partitions");
        }
        failure.map_or(Ok(()), Err)
    }

    fn sweep(&self, strays: &[Lease], balance: &mut Balance) {
        let is_due = balance.swept_at.is_none_or(|at| at.elapsed() > SWEEP_EVERY);
        if strays.is_empty() || !is_due || !self.engine.is_leader() {
            return;
        }
        balance.swept_at = Some(Instant::now());
        let Ok(engine) = self.engine.handle_on_self() else { return };
        // It waits for its turn at the settings, which balancing must not.
        self.engine.services.spawn(async move {
            if let Err(error) = sweep(&engine).await {
                tracing::warn!("cannot free a deleted topic's storage yet: {error}");
            }
        });
    }
}

async fn sweep(engine: &Engine) -> Result<()> {
    let Some(cluster) = &engine.cluster else { return Ok(()) };
    // A topic that is being created has a log first, and its creator has the turn.
    let mut lock = engine.lock_settings().await?;
    let leases = cluster.roster.leases().await?;
    for leases in leases.chunk_by(|a, b| a.topic == b.topic) {
        let topic = leases[0].topic;
        if engine.topic_by_id(topic).is_none() && leases.iter().all(|lease| lease.owner.is_none()) {
            // An empty change, after which a creator that lost its turn cannot store the topic.
            lock.enact(WriteBatch::default(), None).await?;
            engine.remove_log_if_stray(topic).await?;
        }
    }
    Ok(())
}
