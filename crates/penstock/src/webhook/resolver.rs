//! Looking names up. Each look-up blocks a thread, which is not one of the runtime's: storage needs those.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout};

/// For each [`Record`].
const AT_ONCE: usize = 64;
/// How many more may go on once they have proved slow, and so make way for others.
const OVERDUE_AT_ONCE: usize = 1024;
/// How long an answer serves new connections.
const LIFE: Duration = Duration::from_secs(1);
const SLOW: Duration = Duration::from_millis(200);

type Addresses = Result<Vec<SocketAddr>, String>;
type LookUp = fn(&str, u16) -> io::Result<Vec<SocketAddr>>;
type Lookup = Shared<BoxFuture<'static, Answer>>;

/// How a name's last look-up went. Each kind has threads of its own, so that names which hang delay
/// none that answer.
#[derive(Clone, Copy)]
enum Record {
    Unknown,
    Quick,
    Slow,
}

#[derive(Clone)]
struct Answer {
    addresses: Addresses,
    record: Record,
    at: Instant,
}

pub(super) struct Resolver {
    threads: [Arc<Semaphore>; 3],
    overdue: Arc<Semaphore>,
    look_up: LookUp,
}

/// A host's name. It has one look-up at a time, which all its connections share.
pub(super) struct Name {
    host: Arc<str>,
    port: u16,
    latest: Mutex<Option<Lookup>>,
}

impl Name {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.into(), port, latest: Mutex::default() }
    }
}

impl Default for Resolver {
    fn default() -> Self {
        Self::by(|host, port| Ok((host, port).to_socket_addrs()?.collect()))
    }
}

impl Resolver {
    fn by(look_up: LookUp) -> Self {
        let threads = std::array::from_fn(|_| Arc::new(Semaphore::new(AT_ONCE)));
        Self { threads, overdue: Arc::new(Semaphore::new(OVERDUE_AT_ONCE)), look_up }
    }

    /// With `anew`, no answer that has already come is used.
    pub async fn resolve(&self, name: &Name, anew: bool) -> Addresses {
        if let Ok(address) = name.host.parse() {
            return Ok(vec![SocketAddr::new(address, name.port)]);
        }
        let lookup = {
            let mut latest = name.latest.lock();
            let last = latest.as_ref().and_then(Shared::peek).cloned();
            if last.as_ref().is_some_and(|last| anew || last.at.elapsed() > LIFE) {
                *latest = None;
            }
            let record = last.map_or(Record::Unknown, |last| last.record);
            latest.get_or_insert_with(|| self.start(name, record)).clone()
        };
        lookup.await.addresses
    }

    fn start(&self, name: &Name, record: Record) -> Lookup {
        let threads = Arc::clone(&self.threads[record as usize]);
        let (host, port, look_up) = (Arc::clone(&name.host), name.port, self.look_up);
        let overdue = Arc::clone(&self.overdue);
        let ask = async move {
            let mut place = threads.acquire().await.ok();
            let (reply, mut replied) = oneshot::channel();
            let thread = std::thread::Builder::new().name("penstock-dns".into());
            thread.spawn(move || reply.send(look_up(&host, port)))?;
            let (found, record) = match timeout(SLOW, &mut replied).await {
                Ok(found) => (found, Record::Quick),
                Err(_) => {
                    place = overdue.try_acquire().ok().or(place);
                    (replied.await, Record::Slow)
                }
            };
            drop(place);
            io::Result::Ok((found.map_err(io::Error::other)?, record))
        };
        let answer = async move {
            let (found, record) = ask.await.unwrap_or_else(|error| (Err(error), record));
            Answer {
                addresses: found.map_err(|error| error.to_string()),
                record,
                at: Instant::now(),
            }
        };
        let lookup = answer.boxed().shared();
        // Those who wait may give up, and it must not then keep a place that it does not use.
        tokio::spawn(lookup.clone());
        lookup
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

    use parking_lot::RwLock;

    use super::*;

    fn loopback(port: u16) -> io::Result<Vec<SocketAddr>> {
        Ok(vec![SocketAddr::from(([127, 0, 0, 1], port))])
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_serves_for_a_moment_and_never_for_a_probe() {
        static LOOKUPS: AtomicU16 = AtomicU16::new(0);
        let resolver = Resolver::by(|_, _| loopback(LOOKUPS.fetch_add(1, SeqCst)));
        let name = Name::new("moving.test", 1);
        let port = async |anew| resolver.resolve(&name, anew).await.unwrap()[0].port();
        assert_eq!([port(false).await, port(false).await, port(true).await], [0, 0, 1]);
        tokio::time::advance(2 * LIFE).await;
        assert_eq!(port(false).await, 2);
    }

    #[tokio::test]
    #[expect(clippy::await_holding_lock, reason = "the lock is what makes the look-ups hang")]
    async fn hundreds_of_names_that_hang_keep_out_neither_a_known_name_nor_a_new_one() {
        static GATE: RwLock<()> = RwLock::new(());
        let resolver = Resolver::by(|host, port| {
            if host == "hangs.test" {
                drop(GATE.read());
            }
            loopback(port)
        });
        let known = Name::new("known.test", 1);
        resolver.resolve(&known, false).await.unwrap();
        let _shut = GATE.write();
        for _ in 0..4 * AT_ONCE {
            assert!(resolver.resolve(&Name::new("hangs.test", 1), false).now_or_never().is_none());
        }
        resolver.resolve(&known, true).await.unwrap();
        resolver.resolve(&Name::new("new.test", 1), false).await.unwrap();
        assert!(resolver.overdue.available_permits() <= OVERDUE_AT_ONCE - 3 * AT_ONCE);
    }
}
