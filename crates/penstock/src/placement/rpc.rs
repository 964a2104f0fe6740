//! The three kinds of RPC, and the table in which a node finds the one that it is sent.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::wire::{self, Request};
use crate::base::error::{Error, Result};
use crate::runtime::catalog::Catalog;
use crate::runtime::partition::{Partition, catch_up};
use crate::store::PartitionId;

/// Something that a node does for another, whatever it owns.
pub(crate) trait NodeRpc: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    /// The part of the bus that does it.
    type Handler: Send + Sync + 'static;
    type Answer: Serialize + DeserializeOwned + Send;

    fn run(self, handler: &Arc<Self::Handler>)
    -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// Work on partitions, of which each owner does its part in one call.
pub(crate) trait PartitionRpc: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    /// Whether it may be sent again when it is not known to have run.
    const IS_REPEATABLE: bool;
    /// The part of the bus that does it.
    type Handler: Send + Sync + 'static;
    /// What there is to do at one partition.
    type Item: Serialize + DeserializeOwned + Send + Sync;
    /// What came of one owner's part.
    type Done: Serialize + DeserializeOwned + Send;

    fn run(
        &self,
        handler: &Arc<Self::Handler>,
        work: Work<'_, Self::Item>,
    ) -> impl Future<Output = Result<Self::Done>> + Send;
}

/// A partition RPC that is safe to repeat, and is the same at each partition.
pub(crate) trait PartitionQuery:
    Serialize + DeserializeOwned + Send + Sync + 'static
{
    const NAME: &'static str;
    type Handler: Send + Sync + 'static;
    type Answer: Serialize + DeserializeOwned + Send;

    fn answer(
        &self,
        handler: &Self::Handler,
        partition: &Partition,
    ) -> impl Future<Output = Result<Self::Answer>> + Send;
}

impl<Q: PartitionQuery> PartitionRpc for Q {
    const NAME: &'static str = <Q as PartitionQuery>::NAME;
    const IS_REPEATABLE: bool = true;
    type Handler = <Q as PartitionQuery>::Handler;
    type Item = ();
    type Done = Vec<(PartitionId, Q::Answer)>;

    async fn run(&self, handler: &Arc<Self::Handler>, work: Work<'_, ()>) -> Result<Self::Done> {
        let mut answers = Vec::with_capacity(work.len());
        for (partition, ()) in work {
            let answer = self.answer(handler, &partition).await;
            partition.ensure_open()?;
            answers.push((partition.id(), answer?));
        }
        Ok(answers)
    }
}

/// Some of this node's partitions, and what to do at each.
pub(crate) type Work<'a, Item> = Vec<(Arc<Partition>, &'a Item)>;

/// The partitions, once routing has had a moment to reach their heads.
pub(crate) async fn caught_up(work: Work<'_, ()>) -> Vec<Arc<Partition>> {
    let partitions: Vec<_> = work.into_iter().map(|(partition, ())| partition).collect();
    catch_up(&partitions).await;
    partitions
}

/// Does all of some items, or none if this node does not run one of their partitions.
pub(super) async fn run_here<R: PartitionRpc>(
    catalog: &Catalog,
    handler: &Arc<R::Handler>,
    rpc: &R,
    items: &[(PartitionId, R::Item)],
) -> Result<R::Done> {
    let mut work = Vec::with_capacity(items.len());
    for (id, item) in items {
        work.push((catalog.partition(*id).ok_or(Error::Moved)?, item));
    }
    rpc.run(handler, work).await
}

/// Decodes an RPC, and begins to work out its encoded answer.
type Dispatch = Box<dyn Fn(&[u8]) -> Result<BoxFuture<'static, Vec<u8>>> + Send + Sync>;

/// The RPCs that this node answers. Each part adds its own.
pub(crate) struct RpcTable {
    catalog: Arc<Catalog>,
    by_name: HashMap<&'static str, Dispatch>,
}

impl RpcTable {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, by_name: HashMap::new() }
    }

    pub fn add_node_rpc<R: NodeRpc>(&mut self, handler: &Arc<R::Handler>) {
        let handler = Arc::clone(handler);
        let dispatch: Dispatch = Box::new(move |body| {
            let rpc: R = wire::decode(body)?;
            let handler = Arc::clone(&handler);
            Ok(Box::pin(async move { wire::encode_answer(rpc.run(&handler).await) }))
        });
        self.add(R::NAME, dispatch);
    }

    pub fn add_partition_rpc<R: PartitionRpc>(&mut self, handler: &Arc<R::Handler>) {
        let handler = Arc::clone(handler);
        let catalog = Arc::clone(&self.catalog);
        let dispatch: Dispatch = Box::new(move |body| {
            let (rpc, items): (R, Vec<_>) = wire::decode(body)?;
            let handler = Arc::clone(&handler);
            let catalog = Arc::clone(&catalog);
            Ok(Box::pin(async move {
                wire::encode_answer(run_here(&catalog, &handler, &rpc, &items).await)
            }))
        });
        self.add(R::NAME, dispatch);
    }

    fn add(&mut self, name: &'static str, dispatch: Dispatch) {
        let earlier = self.by_name.insert(name, dispatch);
        assert!(earlier.is_none(), "two RPCs are named {name}");
    }

    /// Runs another node's request, and returns the encoded answer.
    pub async fn answer(&self, request: Request<'_>) -> Result<Vec<u8>> {
        let dispatch = self.by_name.get(request.name).ok_or_else(wire::unintelligible)?;
        Ok(dispatch(request.body)?.await)
    }
}
