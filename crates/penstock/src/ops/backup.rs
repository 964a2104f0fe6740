//! Taking a backup while the bus runs.
//!
//! The state is one snapshot, and the logs are measured after it, so each covers all that the
//! snapshot refers to. Nothing is trimmed until they are copied.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use penstock_core::api;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::base::backup::{Backup, Encoder, Item, StateRow};
use crate::base::error::{Error, Result};
use crate::base::keyring;
use crate::base::services::{Location, Services, Stores};
use crate::layout::Layout;
use crate::placement::{HeldLock, Placement};
use crate::runtime::backup_gate::BackupGate;
use crate::settings::Settings;
use crate::store::roster::ClusterLock;
use crate::store::{Extent, Log, Part, PartitionExtent, Snapshot, Start, TopicId};

const CHUNK_BYTES: usize = 256 << 10;
/// A reader that has stalled must not hold retention back for good.
const READER_WAIT: Duration = Duration::from_secs(60);

pub(crate) struct Backups {
    pub services: Arc<Services>,
    pub gate: BackupGate,
    pub placement: Arc<dyn Placement>,
    pub layout: Arc<Layout>,
    pub settings: Arc<Settings>,
}

struct Copier {
    log: Arc<dyn Log>,
    encoder: Encoder,
    chunks: mpsc::Sender<api::Result<Option<Bytes>>>,
    _on_this_node: OwnedSemaphorePermit,
    _on_all_nodes: HeldLock,
}

impl Backups {
    pub async fn begin(&self) -> Result<Backup> {
        let Stores { log, state, location } = self.services.with_stores(Stores::clone)?;
        let keyring = match location {
            Location::Folder(folder) => keyring::read(&folder)?,
            Location::Database { keyring } => keyring,
            Location::Memory => {
                return Err(Error::conflict("a bus in memory has no master key, and so no backup"));
            }
        };
        let busy = || Error::conflict("another backup is being taken");
        let _on_this_node = self.gate.try_begin().ok_or_else(busy)?;
        let _on_all_nodes = self.placement.lock(ClusterLock::Backup).await?;

        let settings = self.settings.lock().await?;
        let layout = self.layout.lock().await;
        let snapshot = state.snapshot().await?;
        let mut extents = Vec::new();
        for topic in log.topics().await? {
            extents.push((topic, log.extent(topic).await?));
        }
        drop(layout);
        drop(settings);

        let (sender, chunks) = mpsc::channel(2);
        let encoder = Encoder::default();
        let mut copier = Copier { log, encoder, chunks: sender, _on_this_node, _on_all_nodes };
        self.services.tasks.spawn("a backup", async move {
            let outcome = copier.copy(keyring, snapshot, extents).await;
            match &outcome {
                Ok(()) => tracing::info!("a backup was taken"),
                Err(error) => tracing::warn!("a backup failed: {error}"),
            }
            // The locks go first, so that whoever reads the end can begin another backup at once.
            let chunks = copier.chunks.clone();
            drop(copier);
            let end = outcome.map(|()| None).map_err(api::Error::from);
            let _ = chunks.send_timeout(end, READER_WAIT).await;
        });
        Ok(Backup { chunks, is_complete: false })
    }
}

impl Copier {
    async fn copy(
        &mut self,
        keyring: Vec<u8>,
        mut snapshot: Box<dyn Snapshot>,
        extents: Vec<(TopicId, Extent)>,
    ) -> Result<()> {
        self.send(Encoder::opening()).await?;
        self.write(Item::Keyring(keyring)).await?;
        loop {
            let rows = snapshot.next(CHUNK_BYTES).await?;
            if rows.is_empty() {
                break;
            }
            let entries = rows.into_iter().map(|(key, value)| StateRow(key, value));
            self.write(Item::Entries(entries.collect())).await?;
        }
        drop(snapshot);
        for (topic, extent) in extents {
            self.copy_log(topic, extent).await?;
        }
        self.write(Item::End).await
    }

    /// Partitions take turns by time, so that retention can free the restored log from its front.
    async fn copy_log(&mut self, topic: TopicId, extent: Extent) -> Result<()> {
        self.write(Item::Topic(topic, extent.partitions.iter().map(start).collect())).await?;
        let mut rest: Vec<(u64, u16, Range<u64>)> =
            (0..).zip(extent.partitions).map(|(number, it)| (0, number, it.sequences)).collect();
        while let Some((reached_ms, partition, sequences)) =
            rest.iter_mut().filter(|it| !it.2.is_empty()).min_by_key(|it| it.0)
        {
            let wanted = sequences.clone();
            let records =
                self.log.read(topic, *partition, wanted, Part::Whole, CHUNK_BYTES).await?;
            let last = records.last().filter(|_| records[0].first_sequence == sequences.start);
            let last = last.ok_or_else(|| {
                Error::unavailable(format!("topic {topic:016x} lacks message {}", sequences.start))
            })?;
            *reached_ms = last.published_at_ms;
            sequences.start = last.end();
            self.write(Item::records(topic, records)).await?;
        }
        Ok(())
    }

    async fn write(&mut self, item: Item) -> Result<()> {
        let chunk = self.encoder.encode(&item);
        self.send(chunk).await
    }

    async fn send(&self, chunk: Bytes) -> Result<()> {
        let sent = self.chunks.send_timeout(Ok(Some(chunk)), READER_WAIT).await;
        sent.map_err(|_| Error::unavailable("its reader hung up or stalled"))
    }
}

fn start(partition: &PartitionExtent) -> Start {
    let PartitionExtent { sequences, last_published_at_ms, .. } = partition;
    let last_published_at_ms = if sequences.is_empty() { *last_published_at_ms } else { 0 };
    Start { sequence: sequences.start, last_published_at_ms }
}
