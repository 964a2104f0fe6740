//! Joining, leaving, and starting afresh after being expelled.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use penstock_core::api::Result;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::pulse::Pulse;
use super::{Cluster, TERM, balance, joining, shares};
use crate::engine::events::notices;
use crate::engine::{Engine, commit};
use crate::store::roster::{Lease, Member, NodeId};

const RETRY_AFTER: Duration = Duration::from_millis(250);
/// How long a node that is shutting down waits for others to take its partitions.
const HAND_OVER_TIME: Duration = Duration::from_secs(8);
/// How long it then goes on answering, so that every node has learnt of the new owners.
const LINGER: Duration = Duration::from_millis(500);

/// One membership.
struct Stay {
    node: NodeId,
    ended: CancellationToken,
    committer: JoinHandle<Option<()>>,
}

impl Engine {
    /// Joins the cluster, and joins it again whenever this node is expelled.
    pub(in crate::engine) async fn join(self: &Arc<Self>, cluster: &Cluster) -> Result<()> {
        let (engine, mut stay) = (Arc::clone(self), self.enter(cluster).await?);
        self.services.spawn(async move {
            let Some(cluster) = &engine.cluster else { return };
            loop {
                stay.ended.cancelled().await;
                // Stopping ends the stay too, and this task is polled once more before it is dropped.
                if engine.services.stopped.is_cancelled() {
                    return;
                }
                let old = stay.node;
                engine.abandon(cluster, stay).await;
                stay = engine.enter_again(cluster, old).await;
            }
        });
        Ok(())
    }

    async fn enter_again(self: &Arc<Self>, cluster: &Cluster, old: NodeId) -> Stay {
        let mut reported = None;
        loop {
            let entered = async {
                cluster.roster.leave(old).await?;
                self.enter(cluster).await
            };
            match entered.await {
                Ok(stay) => return stay,
                Err(error) if reported.as_ref() == Some(&error) => {}
                Err(error) => tracing::warn!("cannot join yet: {}", reported.insert(error)),
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    async fn enter(self: &Arc<Self>, cluster: &Cluster) -> Result<Stay> {
        self.services.commits.abandon(&joining());
        let card = cluster.network.card();
        let me = cluster.roster.join(cluster.seal_card(&card), TERM).await?;
        let (node, ended) = (me.id, self.services.stopped.child_token());
        let pulse = Pulse::new(me.clone(), card, ended.clone());
        if let Err(error) = self.settle_in(cluster, &me, pulse, &ended).await {
            ended.cancel();
            // If this fails too, its term runs out.
            let _ = cluster.roster.leave(node).await;
            return Err(error);
        }
        let (services, engine) = (&self.services, || Arc::clone(self));
        services.commits.resume();
        let committer = services.spawn_until(&ended, commit::run(engine()));
        services.spawn_until(&ended, balance::run(engine()));
        services.spawn_until(&ended, shares::run(engine()));
        services.spawn_until(&ended, lead_in_turn(engine(), ended.clone()));
        cluster.is_seated.store(true, Ordering::Release);
        self.wake_workers();
        tracing::info!(node, "joined the cluster");
        Ok(Stay { node, ended, committer })
    }

    async fn settle_in(
        self: &Arc<Self>,
        cluster: &Cluster,
        me: &Member,
        mut pulse: Pulse,
        ended: &CancellationToken,
    ) -> Result<()> {
        pulse.beat(self, cluster).await?;
        // Loading may take longer than a term.
        self.services.spawn_until(ended, pulse.keep_up(Arc::clone(self)));
        self.take_seat(me.seat).await?;
        let mut views = cluster.view.subscribe();
        while cluster.touch.lock().is_err() {
            cluster.hurry.notify_one();
            let changed = tokio::time::timeout(TERM, views.changed()).await;
            changed.ok().and_then(Result::ok).ok_or_else(joining)?;
            self.follow_settings().await?;
        }
        Ok(())
    }

    /// Forgets every partition, and all that was not stored. Others may own them by now.
    async fn abandon(&self, cluster: &Cluster, stay: Stay) {
        cluster.is_seated.store(false, Ordering::Release);
        let _ = stay.committer.await;
        self.services.commits.abandon(&joining());
        let (mut balance, mut shares) = (cluster.balance.lock().await, cluster.shares.lock().await);
        (*balance, *shares) = Default::default();
        let _admin = self.admin.lock().await;
        for topic in self.all_topics() {
            for partition in topic.partitions() {
                topic.remove_partition(partition.number);
                partition.discard();
            }
            *topic.writer.state.lock().await = Default::default();
        }
        self.services.cache.clear();
        self.all_subscriptions().iter().for_each(|subscription| subscription.set_share(0));
        self.wake_workers();
    }

    /// Gives this node's partitions to the others, if there are any, while it still serves.
    pub(crate) async fn hand_over(&self) {
        let Some(cluster) = &self.cluster else { return };
        let mut views = cluster.view.subscribe();
        let is_alone = |view: &super::View| view.staying.iter().all(|node| *node == view.me);
        if is_alone(&cluster.view()) || cluster.is_leaving.swap(true, Ordering::AcqRel) {
            return;
        }
        let is_taken = |lease: &Lease| {
            let is_elsewhere = lease.owner.is_some_and(|owner| owner != cluster.view().me);
            is_elsewhere || self.topic_by_id(lease.topic).is_none()
        };
        let handed_over = async {
            while cluster.check_touch().is_ok() && !is_alone(&cluster.view()) {
                if cluster.leases().values().all(is_taken) {
                    return tokio::time::sleep(LINGER).await;
                }
                cluster.hurry.notify_one();
                let _ = views.changed().await;
            }
        };
        let _ = tokio::time::timeout(HAND_OVER_TIME, handed_over).await;
    }
}

impl Cluster {
    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Acquire)
    }

    /// Frees what this node still owns, once it has stopped. Failing that, its term runs out.
    pub async fn leave(&self) {
        let me = self.view().me;
        if let Err(error) = self.roster.leave(me).await {
            tracing::warn!("cannot leave the cluster: {error}");
        }
    }
}

async fn lead_in_turn(engine: Arc<Engine>, ended: CancellationToken) {
    let Some(cluster) = &engine.cluster else { return };
    let mut views = cluster.view.subscribe();
    tokio::select! {
        _ = views.wait_for(|view| view.leader() == view.me) => {}
        () = notices::pass_on(&engine) => {}
    }
    engine.lead(&ended);
    // A node may have stored a notice, and gone before it could say so.
    loop {
        let before = cluster.view();
        let is_gone =
            |view: &Arc<super::View>| before.peers.iter().any(|it| view.peer(it.id).is_none());
        if views.changed().await.is_ok() && is_gone(&cluster.view()) {
            engine.announce_all_notices();
        }
    }
}
