//! What can go wrong in a store.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Epoch, TopicId};

pub(crate) type StoreResult<T> = Result<T, StoreError>;

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("no space left to write {path}")]
    Full { path: PathBuf },
    #[error("cannot {action} {path}: {source}")]
    Io { action: &'static str, path: PathBuf, source: Arc<io::Error> },
    #[error("{path} is damaged at offset {offset}: {problem}")]
    Damaged { path: PathBuf, offset: u64, problem: String },
    #[error("partition {partition} of topic {topic:016x} has a newer owner than epoch {epoch}")]
    Fenced { topic: TopicId, partition: u16, epoch: Epoch },
    #[error("another node has changed the settings")]
    Outdated,
    #[error("topic {topic:016x} has no log")]
    NoLog { topic: TopicId },
    #[error("topic {topic:016x} already has a log")]
    LogExists { topic: TopicId },
    #[error("cannot use partition {partition} of topic {topic:016x}: {problem}")]
    Invalid { topic: TopicId, partition: u16, problem: String },
    #[error("a write of {bytes} bytes is over the store's limit of {limit}")]
    TooLarge { bytes: u64, limit: u64 },
    #[error("the store stopped before it finished the call")]
    Stopped,
    #[error("the store was reopened after an error, which ended its snapshot")]
    SnapshotLost,
    #[cfg(feature = "postgres")]
    #[error("PostgreSQL: {0}")]
    Database(String),
    /// The database is sound, but not in a state for this.
    #[cfg(feature = "postgres")]
    #[error("{0}")]
    Refused(String),
    #[error("another process is using the data folder {path}")]
    Locked { path: PathBuf },
    #[error("{path} is not a Penstock data folder: it holds {entry:?}; use an empty folder")]
    Foreign { path: PathBuf, entry: String },
    #[error("{path} is not a Penstock data folder")]
    NoFolder { path: PathBuf },
    #[error("{path} has storage format {found}, but this version reads formats up to {supported}")]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
}

impl StoreError {
    /// Whether the same call would fail for as long as this process runs. Space can be freed, and a
    /// disk or a database can come back, so their errors are not.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Full { .. } | Self::Io { .. } | Self::Outdated | Self::Locked { .. } => false,
            Self::SnapshotLost => false,
            #[cfg(feature = "postgres")]
            Self::Database(_) | Self::Refused(_) => false,
            Self::Damaged { .. }
            | Self::Fenced { .. }
            | Self::NoLog { .. }
            | Self::LogExists { .. }
            | Self::Invalid { .. }
            | Self::TooLarge { .. }
            | Self::Stopped
            | Self::Foreign { .. }
            | Self::NoFolder { .. }
            | Self::NewerFormat { .. } => true,
        }
    }
}
