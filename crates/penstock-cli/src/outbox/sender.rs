//! Publishing a batch of one topic's rows, around those that the bus will not take.

use std::collections::HashSet;
use std::time::Duration;

use penstock::{Error, ErrorKind, Message};
use penstock_client::Setback;
use penstock_core::limits;
use tokio::time::Instant;

use super::destination::Destination;
use super::lock::Tenure;
use super::row::{KeyHash, Row, RowId};

/// How often the rows of a topic that has no room are offered one at a time.
const SINGLY_EVERY: Duration = Duration::from_secs(30);
/// A proxy that finds even this little too large is broken, and would have every row refused.
const SMALL_BYTES: usize = 1 << 10;

/// Why rows that are not at fault could not be relayed.
pub struct Trouble {
    pub error: Error,
    pub retry_after: Duration,
    /// Whether the cause may be this relay's own route or token, so that another could do better.
    pub is_own: bool,
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self { error, retry_after: Duration::ZERO, is_own: false }
    }
}

/// What came of a batch.
#[derive(Default)]
pub struct Sent {
    pub stored: Vec<RowId>,
    pub refused: Vec<(RowId, Error)>,
    pub trouble: Option<Trouble>,
}

/// The rows of a batch that are still to be offered, and their messages beside them.
#[derive(Default)]
struct Unsent {
    rows: Vec<(RowId, Option<KeyHash>)>,
    messages: Vec<Message>,
}

impl Unsent {
    /// Takes out a row, and the later rows of its key, which must not overtake it.
    fn give_up(&mut self, index: usize) -> RowId {
        self.messages.remove(index);
        let (id, key) = self.rows.remove(index);
        let stays = |(place, row): (usize, &(_, _))| place < index || key.is_none() || row.1 != key;
        let staying = Vec::from_iter(self.rows.iter().enumerate().map(stays));
        let mut stays = staying.iter().chain(&staying);
        self.rows.retain(|_| stays.next() == Some(&true));
        self.messages.retain(|_| stays.next() == Some(&true));
        id
    }
}

pub struct Sender {
    topic: String,
    /// A batch that mixes stored rows with new ones is refused whole while the topic has no room.
    /// Alone, a stored row is confirmed, and so is deleted before the bus forgets it. This is when
    /// it is next worth looking for such rows.
    singly_from: Instant,
}

impl Sender {
    pub fn new(topic: &[u8]) -> Self {
        Self { topic: String::from_utf8_lossy(topic).into_owned(), singly_from: Instant::now() }
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    pub async fn send(&mut self, rows: Vec<Row>, to: &Destination, tenure: &Tenure) -> Sent {
        let mut sent = Sent::default();
        let mut unsent = self.sort_out(rows, &mut sent);
        // It shrinks at a refusal, so that many bad rows do not each have the rest sent again.
        let mut window = unsent.rows.len();
        let mut is_singly = false;
        while !unsent.rows.is_empty() && tenure.is_current() {
            let count = if is_singly { 1 } else { window.clamp(1, unsent.rows.len()) };
            match to.offer(&self.topic, &unsent.messages[..count]).await {
                Ok(published) => {
                    unsent.messages.drain(..published.len());
                    sent.stored.extend(unsent.rows.drain(..published.len()).map(|(id, _)| id));
                    window = 2 * count;
                    if published.iter().any(|it| it.duplicate) {
                        self.singly_from = Instant::now();
                    }
                }
                Err(Setback::BadMessage(index, error)) => {
                    sent.refused.push((unsent.give_up(index), error));
                    window = index;
                }
                Err(Setback::NoTopic(error)) => {
                    while !unsent.rows.is_empty() {
                        sent.refused.push((unsent.give_up(0), error.clone()));
                    }
                }
                Err(Setback::BadRequest(_)) if count > 1 => window = count / 2,
                Err(Setback::BadRequest(error))
                    if error.kind() == ErrorKind::TooLarge && !is_small(&unsent.messages[0]) =>
                {
                    sent.refused.push((unsent.give_up(0), error));
                }
                Err(Setback::BadRequest(error)) => {
                    let RowId { id, .. } = unsent.give_up(0);
                    sent.trouble = Some(error.at(format_args!("row {id}")).into());
                }
                Err(Setback::NoRoom { error, retry_after, .. }) => {
                    sent.trouble = Some(Trouble { error, retry_after, is_own: false });
                    if is_singly {
                        unsent.give_up(0);
                    } else if self.singly_from <= Instant::now() {
                        self.singly_from = Instant::now() + SINGLY_EVERY;
                        is_singly = true;
                    } else {
                        break;
                    }
                }
                Err(Setback::Failed { error, in_doubt, retry_after, .. }) => {
                    if in_doubt || is_singly {
                        self.singly_from = Instant::now();
                    }
                    // A token may lack the right to one topic and still serve the others.
                    let is_own = !in_doubt && error.kind() != ErrorKind::Forbidden;
                    sent.trouble = Some(Trouble { error, retry_after, is_own });
                    break;
                }
            }
        }
        sent
    }

    /// Refuses the rows that can be no message, and leaves out the later rows of their keys.
    fn sort_out(&self, rows: Vec<Row>, sent: &mut Sent) -> Unsent {
        let named = limits::check_name("topic", &self.topic);
        let mut unsent = Unsent::default();
        let mut stopped = HashSet::new();
        for Row { id, key, message } in rows {
            if key.is_some_and(|key| stopped.contains(&key)) {
                continue;
            }
            match named.clone().and(message) {
                Ok(message) => {
                    unsent.rows.push((id, key));
                    unsent.messages.push(message);
                }
                Err(error) => {
                    stopped.extend(key);
                    sent.refused.push((id, error));
                }
            }
        }
        unsent
    }
}

fn is_small(message: &Message) -> bool {
    let Message { key, event_type, traceparent, tracestate, baggage, headers, .. } = message;
    let labels = [key, event_type, traceparent, tracestate, baggage].into_iter().flatten();
    let texts = labels.chain(headers.iter().flat_map(|(name, value)| [name, value]));
    message.payload().len() + texts.map(String::len).sum::<usize>() <= SMALL_BYTES
}
