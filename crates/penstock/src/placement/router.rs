//! Sending RPCs to other nodes, and splitting work among the owners of partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::rpc::run_here;
use super::{NodeRpc, PartitionQuery, PartitionRpc, Placement, Unanswered, WaitLimit, wire};
use crate::base::error::{Error, Result};
use crate::base::tasks::Tasks;
use crate::runtime::catalog::Catalog;
use crate::runtime::topic::Topic;
use crate::store::PartitionId;
use crate::store::roster::NodeId;

/// How long work waits for a partition to have an owner: enough for a lost node to be replaced.
const OWNER_WAIT: Duration = Duration::from_secs(8);
const RETRY_AFTER: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub(crate) struct Router {
    pub placement: Arc<dyn Placement>,
    catalog: Arc<Catalog>,
    tasks: Arc<Tasks>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    ThisNode,
    Peer(NodeId),
}

enum Outcome<Done> {
    Ended(Result<Done>),
    /// It is worth another try, and this is why it did not work.
    Again(Error),
}

impl Router {
    pub fn new(placement: Arc<dyn Placement>, catalog: Arc<Catalog>, tasks: Arc<Tasks>) -> Self {
        Self { placement, catalog, tasks }
    }

    /// Calls another node. The inner result is that node's own.
    pub async fn try_call<R: NodeRpc>(
        &self,
        node: NodeId,
        rpc: &R,
    ) -> Result<Result<R::Answer>, Unanswered> {
        let request = wire::encode_request(R::NAME, self.catalog.revision(), rpc);
        let answer = self.placement.send(node, request, WaitLimit::Silence).await?;
        Ok(wire::decode_answer(&answer))
    }

    pub async fn call<R: NodeRpc>(&self, node: NodeId, rpc: &R) -> Result<R::Answer> {
        self.try_call(node, rpc).await?
    }

    /// The answers of the other nodes that give one, and are still members afterwards.
    pub async fn call_peers<R: NodeRpc>(&self, rpc: &R) -> Vec<(NodeId, R::Answer)> {
        let peers = self.placement.responsive_peers();
        let answers = join_all(peers.iter().map(|node| self.call(*node, rpc))).await;
        let remaining = self.placement.responsive_peers();
        let answers = peers.into_iter().zip(answers).filter(|(node, _)| remaining.contains(node));
        answers.filter_map(|(node, answer)| Some((node, answer.ok()?))).collect()
    }

    /// Has each item done by its partition's owner, and returns what came of each owner's part.
    /// Items of a topic that is gone are dropped.
    pub async fn run_at_owners<R: PartitionRpc>(
        &self,
        handler: &Arc<R::Handler>,
        rpc: &R,
        mut items: Vec<(PartitionId, R::Item)>,
    ) -> Vec<Result<R::Done>> {
        let deadline = Instant::now() + OWNER_WAIT;
        let mut outcomes = Vec::new();
        loop {
            let mut parts = BTreeMap::<Owner, Vec<_>>::new();
            let mut retry_cause = None;
            for (id, item) in std::mem::take(&mut items) {
                match self.owner(id) {
                    Some(Ok(owner)) => parts.entry(owner).or_default().push((id, item)),
                    Some(Err(error)) => {
                        items.push((id, item));
                        retry_cause = Some(error);
                    }
                    None => {}
                }
            }
            let mut runs = Vec::new();
            for (owner, part) in &parts {
                runs.push(self.run_part(handler, rpc, *owner, part));
            }
            for (outcome, part) in join_all(runs).await.into_iter().zip(parts.into_values()) {
                match outcome {
                    Outcome::Ended(outcome) => outcomes.push(outcome),
                    Outcome::Again(error) => {
                        items.extend(part);
                        retry_cause = Some(error);
                    }
                }
            }
            let Some(cause) = retry_cause else { return outcomes };
            if let Err(error) = self.wait_for_owners(cause, deadline).await {
                outcomes.push(Err(error));
                return outcomes;
            }
        }
    }

    /// Runs an RPC at every partition of some topics, and fails if any owner does.
    pub async fn run_on_topics<R: PartitionRpc<Item = ()>>(
        &self,
        handler: &Arc<R::Handler>,
        rpc: &R,
        topics: &[Arc<Topic>],
    ) -> Result<Vec<R::Done>> {
        self.run_at_owners(handler, rpc, Topic::each_partition(topics)).await.into_iter().collect()
    }

    /// Asks every partition of some topics. The answers come in no order.
    pub async fn query<Q: PartitionQuery>(
        &self,
        handler: &Arc<<Q as PartitionQuery>::Handler>,
        query: &Q,
        topics: &[Arc<Topic>],
    ) -> Result<Vec<(PartitionId, Q::Answer)>> {
        Ok(self.run_on_topics(handler, query, topics).await?.into_iter().flatten().collect())
    }

    /// `None` means that the partition's topic is gone.
    fn owner(&self, id: PartitionId) -> Option<Result<Owner>> {
        if self.catalog.topic_by_id(id.topic)?.runs(id.partition) {
            return Some(Ok(Owner::ThisNode));
        }
        Some(self.placement.remote_owner(id).map(Owner::Peer))
    }

    async fn run_part<R: PartitionRpc>(
        &self,
        handler: &Arc<R::Handler>,
        rpc: &R,
        owner: Owner,
        items: &[(PartitionId, R::Item)],
    ) -> Outcome<R::Done> {
        let outcome = match owner {
            Owner::ThisNode => run_here(&self.catalog, handler, rpc, items).await,
            Owner::Peer(node) => {
                let request = wire::encode_request(R::NAME, self.catalog.revision(), &(rpc, items));
                match self.placement.send(node, request, WaitLimit::Term).await {
                    Ok(answer) => wire::decode_answer(&answer),
                    Err(cause @ Unanswered::Unknown(_)) if !R::IS_REPEATABLE => Err(cause.into()),
                    Err(cause) => return Outcome::Again(cause.into()),
                }
            }
        };
        match outcome {
            Err(Error::Moved) => Outcome::Again(Error::Moved),
            outcome => Outcome::Ended(outcome),
        }
    }

    /// Pauses before another try, or returns the error to give up with.
    async fn wait_for_owners(&self, cause: Error, deadline: Instant) -> Result<()> {
        self.tasks.ensure_not_failed()?;
        self.placement.ensure_ownership()?;
        let has_time = Instant::now() < deadline && !self.tasks.stopped.is_cancelled();
        if !has_time || !self.placement.refresh_owners() {
            return Err(cause);
        }
        tokio::time::sleep(RETRY_AFTER).await;
        Ok(())
    }
}
