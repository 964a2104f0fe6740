//! The folder that every run begins from, and what it held after each of its writes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use super::block_on;
use crate::files::simulated::SimulatedFiles;
use crate::store::disk::{Folder, Tuning};
use crate::store::files::FileSystem;
use crate::store::{Loader, Part, Record, Row, Start, StoreResult, TopicId, WriteBatch};

pub const ROOT: &str = "/data";
pub const TOPIC: TopicId = 7;
pub const TOPIC_FOLDER: &str = "/data/log/0000000000000007";

/// A killed process's folder: two closed segments, an active one, a tree and two live journals.
pub struct Original {
    pub files: SimulatedFiles,
    pub history: Vec<Contents>,
    pub active_segment: PathBuf,
    pub active_journal: PathBuf,
}

pub static ORIGINAL: LazyLock<Original> = LazyLock::new(|| block_on(original()).unwrap());

async fn original() -> StoreResult<Original> {
    let files = SimulatedFiles::new(1);
    let mut stores = open(&files)?;
    let starts = [0, 100].map(|sequence| Start { sequence, last_published_at_ms: 5 });
    stores.create(TOPIC, starts.into()).await?;
    let mut history = vec![Contents::read(&stores).await?];
    for round in 0..8_u8 {
        history.last().unwrap().clone().grow(&mut stores).await?;
        let mut batch = WriteBatch::default();
        (0..3).for_each(|at| batch.put(vec![round, at], vec![round + at + 1; 80]));
        batch.delete(vec![round / 2, 0]);
        batch.delete_range(vec![round / 3, 1]..vec![round / 3, 2]);
        stores.state.commit(batch).await?;
        history.push(Contents::read(&stores).await?);
    }
    let journals = ["journal.0", "journal.1"].map(|name| Path::new(ROOT).join("state").join(name));
    // The cycle is the first byte of the first frame's body.
    let cycle = |path: &PathBuf| files.read(path).unwrap()[32];
    let active_journal = journals.into_iter().max_by_key(cycle).unwrap();
    assert!(cycle(&active_journal) > 2, "nothing was folded into the tree");
    let active_segment = Path::new(TOPIC_FOLDER).join("0000000002.log");
    assert!(files.open(&active_segment).is_ok());
    assert!(files.open(&active_segment.with_extension("idx")).is_err());
    Ok(Original { files: files.fork(0), history, active_segment, active_journal })
}

pub fn open(files: &SimulatedFiles) -> StoreResult<Loader> {
    let small = Tuning {
        segment_records: 6,
        journal_bytes: 1024,
        fold_in_background: false,
        ..Tuning::default()
    };
    let (log, state) =
        Folder::open(Arc::new(files.clone()), Path::new(ROOT))?.tuned_stores(small)?;
    Ok(Loader::new(Arc::new(log), Arc::new(state)))
}

#[derive(Debug, Clone, PartialEq)]
pub struct Contents {
    /// For each partition.
    pub records: Vec<Vec<Record>>,
    pub rows: Vec<Row>,
}

impl Contents {
    /// Reads everything, and checks that the ways of reading the log agree with each other.
    pub async fn read(Loader { log, state, .. }: &Loader) -> StoreResult<Self> {
        let mut records = Vec::new();
        for (partition, extent) in (0..).zip(log.extent(TOPIC).await?.partitions) {
            let read = |part| log.read(TOPIC, partition, 0..u64::MAX, part, usize::MAX);
            let (whole, indexes) = (read(Part::Whole).await?, read(Part::Index).await?);
            let mut next = extent.sequences.start;
            for record in &whole {
                assert_eq!((record.partition, record.first_sequence), (partition, next));
                assert!(record.count > 0);
                next = record.end();
            }
            assert_eq!(next, extent.sequences.end);
            assert!(whole.iter().map(|it| &it.index).eq(indexes.iter().map(|it| &it.index)));
            assert_eq!(log.seek(TOPIC, partition, 0, 0).await?, extent.sequences.start);
            records.push(whole);
        }
        let mut rows = Vec::new();
        let mut snapshot = state.snapshot().await?;
        while let more @ [_, ..] = &snapshot.next(1 << 20).await?[..] {
            rows.extend_from_slice(more);
        }
        Ok(Self { records, rows })
    }

    /// Appends a record to the first two partitions, and notes them here.
    pub async fn grow(&mut self, stores: &mut Loader) -> StoreResult<()> {
        let extents = stores.log.extent(TOPIC).await?.partitions;
        for ((partition, extent), records) in (0..2).zip(extents).zip(&mut self.records) {
            if extent.sequences.end > 1 << 55 {
                // Only forgery comes this near to the last sequence.
                continue;
            }
            let mark = extent.sequences.end as u8 | 1;
            let record = Record {
                thinning: Default::default(),
                partition,
                epoch: u64::MAX,
                first_sequence: extent.sequences.end,
                count: 2,
                published_at_ms: extent.last_published_at_ms.saturating_add(1),
                index: vec![mark; 4].into(),
                bodies: vec![!mark; 20].into(),
            };
            records.push(record.clone());
            stores.append(TOPIC, record).await?;
        }
        stores.flush().await
    }
}
