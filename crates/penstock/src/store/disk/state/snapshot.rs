//! The whole store as it was at one moment, read while commits go on.

use std::sync::Arc;

use async_trait::async_trait;

use super::Shared;
use super::layer::{Layer, successor};
use super::read::rows_from;
use super::tree::Pinned;
use crate::store::disk::blocking;
use crate::store::{Row, Snapshot, StoreResult};

pub(super) struct DiskSnapshot {
    view: Arc<View>,
    next_key: Vec<u8>,
}

struct View {
    active: Layer,
    frozen: Option<Arc<Layer>>,
    tree: Pinned,
    shared: Arc<Shared>,
}

impl DiskSnapshot {
    /// Commits wait only while the active layer, of at most one journal, is copied.
    pub fn take(shared: Arc<Shared>) -> StoreResult<Self> {
        let (tree, (active, frozen)) = shared.tree.pin(
            || shared.layers.read(),
            |layers| (layers.active.clone(), layers.frozen.clone()),
        )?;
        Ok(Self { view: Arc::new(View { active, frozen, tree, shared }), next_key: Vec::new() })
    }
}

#[async_trait]
impl Snapshot for DiskSnapshot {
    async fn next(&mut self, max_bytes: usize) -> StoreResult<Vec<Row>> {
        let (view, from) = (Arc::clone(&self.view), self.next_key.clone());
        let rows = blocking(move || {
            view.shared.tree.read_pinned(&view.tree, |table| {
                rows_from(&view.active, view.frozen.as_deref(), table, from, max_bytes)
            })
        })
        .await?;
        if let Some((last, _)) = rows.last() {
            self.next_key = successor(last);
        }
        Ok(rows)
    }
}
