//! One topic's turn: reading its rows, having them sent, and deleting or marking them.

use std::sync::Arc;

use penstock::{Error, Result};
use penstock_core::limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::destination::Destination;
use super::lock::Tenure;
use super::row::{Row, RowId, Selected};
use super::sender::{Sender, Trouble};
use super::status::Status;
use super::table::{PAGE, Table, TopicName};

/// The memory that all topics share for their batches.
const SHARED_BYTES: usize = 64 << 20;
const BATCH_BYTES: usize = 1 << 20;
/// What a batch may hold when the shared memory is taken, as it may be by topics that hang.
const OWN_BYTES: usize = 64 << 10;
/// After this many batches a topic lets others have its place.
const BATCHES_PER_TURN: usize = 32;
const MOST_UNDELETED: usize = 10 * PAGE;

/// What the topics work with while the relay has the lock.
pub struct Term {
    pub table: Table,
    pub tenure: Tenure,
    destination: Destination,
    status: Arc<Status>,
    memory: Arc<Semaphore>,
}

impl Term {
    pub fn new(
        table: Table,
        destination: Destination,
        tenure: Tenure,
        status: Arc<Status>,
    ) -> Self {
        Self { table, tenure, destination, status, memory: Arc::new(Semaphore::new(SHARED_BYTES)) }
    }
}

#[derive(Default)]
struct Batch {
    rows: Vec<Row>,
    /// Whether a limit may have cut it short.
    is_full: bool,
    /// Whether reading it took rows out of the way, that wait behind a refused one.
    has_held: bool,
    _memory: Option<OwnedSemaphorePermit>,
}

pub struct Topic {
    rows: Rows,
    sender: Sender,
    /// Whether the last turn changed the table.
    pub has_moved: bool,
}

/// A topic's part of the table.
struct Rows {
    topic: TopicName,
    /// These are on the bus, and still in the table.
    undeleted: Vec<RowId>,
}

impl Topic {
    pub fn new(name: TopicName) -> Self {
        let sender = Sender::new(&name);
        Self { rows: Rows { topic: name, undeleted: Vec::new() }, sender, has_moved: false }
    }

    pub fn name(&self) -> &TopicName {
        &self.rows.topic
    }

    pub async fn take_turn(&mut self, term: &Term) -> Result<(), Trouble> {
        self.has_moved = false;
        term.table.delete(&mut self.rows.undeleted).await?;
        let relayed = self.relay(term).await;
        term.table.delete(&mut self.rows.undeleted).await?;
        relayed
    }

    async fn relay(&mut self, term: &Term) -> Result<(), Trouble> {
        let mut batch = self.rows.read(term, &[]).await?;
        for number in 1..=BATCHES_PER_TURN {
            self.has_moved |= batch.has_held;
            if batch.rows.is_empty() {
                break;
            }
            let ids = Vec::from_iter(batch.rows.iter().map(|row| row.id.id));
            // The database deletes the last batch and reads the next while the bus stores this one.
            let read_ahead = async {
                term.table.delete(&mut self.rows.undeleted).await?;
                if batch.is_full && number < BATCHES_PER_TURN {
                    self.rows.read(term, &ids).await
                } else {
                    Ok(Batch::default())
                }
            };
            let send = self.sender.send(batch.rows, &term.destination, &term.tenure);
            let (sent, next) = tokio::join!(send, read_ahead);

            let is_whole = sent.stored.len() == ids.len();
            term.status.count_published(sent.stored.len());
            self.has_moved |= !sent.stored.is_empty();
            self.rows.undeleted.extend(sent.stored);
            self.refuse(term, &sent.refused).await?;
            let next = next?;
            // The next batch may have rows that must wait for those that were left out of this one.
            if !is_whole {
                return sent.trouble.map_or(Ok(()), Err);
            }
            batch = next;
        }
        Ok(())
    }

    async fn refuse(&mut self, term: &Term, rows: &[(RowId, Error)]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let marked = term.table.refuse(rows).await?;
        if let Some((row, error)) = rows.iter().find(|(row, _)| marked.contains(&row.id)) {
            self.has_moved = true;
            let topic = self.sender.topic();
            let rows = marked.len();
            tracing::warn!(topic, rows, first = row.id, "outbox rows are refused: {error}");
        }
        Ok(())
    }
}

impl Rows {
    /// Reads the batch that follows `in_flight`.
    async fn read(&self, term: &Term, in_flight: &[i64]) -> Result<Batch> {
        if self.undeleted.len() > MOST_UNDELETED {
            return Err(Error::unavailable(
                "too many published rows are locked, and cannot be deleted",
            ));
        }
        let undeleted = self.undeleted.iter().map(|row| row.id);
        let except = Vec::from_iter(undeleted.chain(in_flight.iter().copied()));
        let mut memory = term.memory.clone().try_acquire_many_owned(BATCH_BYTES as u32).ok();
        let mut room = if memory.is_some() { BATCH_BYTES } else { OWN_BYTES };
        let mut selected = term.table.read(&self.topic, &except, room).await?;
        while let Some(bytes) = left_out_bytes(&selected, room)? {
            // Waiting for memory while this topic's last batch holds some could wait for ever.
            if !in_flight.is_empty() {
                return Ok(Batch::default());
            }
            drop(memory);
            memory = term.memory.clone().acquire_many_owned(bytes as u32).await.ok();
            room = bytes;
            selected = term.table.read(&self.topic, &except, room).await?;
        }

        let (mut rows, mut behind, mut bytes) = (Vec::new(), Vec::new(), 0);
        for row in &selected {
            if row.is_behind()? {
                behind.push(row.id()?.id);
            } else {
                bytes += row.bytes()?.min(room);
                rows.push(row.decode()?);
            }
        }
        let is_full = selected.len() == PAGE || bytes > room / 2;
        drop(selected);
        let has_held = !behind.is_empty() && term.table.hold(&behind).await? > 0;
        let _memory = memory.and_then(|mut memory| memory.split(bytes.min(room)));
        Ok(Batch { rows, is_full, has_held, _memory })
    }
}

/// The size of the first row, if it came without its contents and is not too large for any request.
fn left_out_bytes(selected: &[Selected], room: usize) -> Result<Option<usize>> {
    let Some(first) = selected.first() else { return Ok(None) };
    let bytes = first.bytes()?;
    Ok((!first.is_behind()? && bytes > room && bytes <= limits::REQUEST_BYTES).then_some(bytes))
}
