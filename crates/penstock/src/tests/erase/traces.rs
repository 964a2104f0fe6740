//! Looking for the secret with the keys in hand, and leaving it in every place that can hold it.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::*;
use crate::base::keyspace;
use crate::store::Part;
use crate::store::files::FileSystem;
use crate::store::files::simulated::SimulatedFiles;

/// A part of a sealed value that no other has.
type Piece = [u8; 16];

/// The sealed values that have been seen to hold the secret. A stale copy of one has no place to
/// be opened with, so it is known by its bytes.
#[derive(Default)]
pub(super) struct Traces {
    pub pieces: HashSet<Piece>,
    /// The letters of their keys, and `@` for the log.
    pub kinds: BTreeSet<char>,
}

fn has_secret(plain: &[u8]) -> bool {
    plain.windows(SECRET.len()).any(|it| it == SECRET.as_bytes())
}

impl Traces {
    pub async fn of(rig: &Rig) -> Self {
        let mut traces = Self::default();
        traces.look(rig).await;
        traces
    }

    /// Opens every entry and record that the stores have now.
    pub async fn look(&mut self, rig: &Rig) {
        let (services, topics) = (&rig.parts().services, rig.parts().catalog.all_topics());
        rig.parts().commits.flush().await.unwrap();
        let events = services.root.derive("events");
        let sealers = topics.iter().map(|it| &it.log.sealer).chain([&services.root, &events]);
        let open = |key: &[u8], value: bytes::Bytes| {
            let plain = sealers.clone().find_map(|it| it.open(key, &value[..]).ok());
            assert!(plain.is_some() || !b"BDEFGVY".contains(&key[0]), "{key:?} cannot be opened");
            if has_secret(key) || has_secret(plain.as_deref().unwrap_or(&value)) {
                self.add(key[0].into(), &value);
            }
            Ok(())
        };
        services.scan_all(vec![]..vec![u8::MAX], open).await.unwrap();
        for log in topics.iter().map(|it| &it.log) {
            let store = services.log().unwrap();
            for number in 0..log.partitions {
                let records = store.read(log.id, number, 0..u64::MAX, Part::Whole, usize::MAX);
                for record in records.await.unwrap().iter().filter(|it| !it.is_gap()) {
                    if has_secret(&log.key().open_part(record, Part::Whole).unwrap()) {
                        self.add('@', &record.index);
                        self.add('@', &record.bodies);
                    }
                }
            }
        }
    }

    /// A page's checksum can split one piece, so both the start and the tag are kept.
    fn add(&mut self, kind: char, sealed: &[u8]) {
        self.kinds.insert(kind);
        let before_salt = &sealed[..sealed.len() - 20];
        self.pieces
            .extend([before_salt.first_chunk(), before_salt.last_chunk()].map(Option::unwrap));
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        let is_piece = |it: &[u8]| it[..2] != [0, 0] && self.pieces.contains(it);
        has_secret(bytes) || bytes.windows(size_of::<Piece>()).any(is_piece)
    }

    /// The files that have any of them, in use or not.
    pub fn files(&self, disk: &SimulatedFiles) -> Vec<PathBuf> {
        let disk = disk.fork(1);
        let (mut unread, mut found) = (vec![Path::new("/").to_owned()], Vec::new());
        while let Some(path) = unread.pop() {
            match disk.list(&path) {
                Ok(names) => unread.extend(names.iter().map(|name| path.join(name))),
                Err(_) => found.extend(self.are_in(&disk.read(&path).unwrap()).then_some(path)),
            }
        }
        found
    }
}

pub(super) async fn is_scrubbed(rig: &Rig) -> bool {
    let mut requests = keyspace::scrub_requests().all();
    rig.parts().services.scan(&mut requests, 1).await.unwrap().is_empty()
}

/// Gives `t` the messages 1, 3 and 5 with the secret, and 2, 4 and 6 without. `charge` is left with
/// 4 and 6 to do, and `ship` with all three.
pub(super) async fn leave_traces(rig: &Rig) -> Traces {
    let (mut traces, reason) = (Traces::default(), format!("no card for {SECRET}"));
    let subscriptions =
        [("charge", on_t().replay_rate(1)), ("ship", on_t().after(["charge"])), ("old", on_t())];
    for (name, settings) in subscriptions {
        rig.put_subscription(name, settings).await.unwrap();
    }
    rig.send_all([secret(1), keyed("other", 2)]).await;
    for delivery in rig.lease("charge", 2).await {
        let result = if delivery.key() == Some(KEY) { SECRET } else { "paid" };
        let ack = Settle::default().ack_with(delivery.receipt(), RawJson::of(result).unwrap());
        rig.apply("charge", ack).await;
    }
    for delivery in rig.lease("old", 2).await {
        let reason = if delivery.key() == Some(KEY) { &reason } else { "no good" };
        rig.apply("old", rejection(&delivery, reason)).await;
    }
    rig.delete_subscription("old", true).await.unwrap();

    rig.send(secret(3)).await;
    rig.nack("charge", &rig.one("charge").await, &reason).await;
    traces.look(rig).await;
    rig.apply("charge", rejection(&rig.one("charge").await, &reason)).await;
    traces.look(rig).await;
    let dead_letter = DeadLetterFilter::default().ids([&rig.dead("charge", 1).await[0].id]);
    rig.retry_dead_letter_with(&dead_letter, RawJson::of(SECRET).unwrap()).await.unwrap();
    traces.look(rig).await;
    rig.apply("charge", rejection(&rig.one("charge").await, &reason)).await;

    rig.send_all([keyed("other", 4), secret(5), number(6)]).await;
    let replay = Replay::new("charge", Timestamp::UNIX_EPOCH).key(KEY).include_acked(true);
    rig.start_replay(replay).await.unwrap();
    // A breaker that keeps opening has its latest event held back.
    for _ in 0..2 {
        let detail = serde_json::json!({"reason": format!("HTTP 503: {reason}")});
        let event = Event::new(EventType::BreakerOpened, detail).about("charge");
        rig.parts().events.coalesce("charge", event);
    }
    traces.look(rig).await;
    assert_eq!(String::from_iter(&traces.kinds), "@BDEFGVY");
    traces
}

/// Checks that the secret is gone from what the stores serve, and that the rest of
/// [`leave_traces`] is whole.
pub(super) async fn assert_only_neighbours_are_left(rig: &Rig) {
    assert_eq!(Traces::of(rig).await.kinds, BTreeSet::new());
    assert_eq!(stored_numbers(rig).await, [2, 4, 6]);
    assert_eq!(rig.dead("old", 1).await[0].reason, "no good");
    rig.dead("charge", 0).await;
    assert_eq!(sorted(rig.complete("charge", 2).await), [4, 6]);
    let first = rig.lease("ship", 2).await.into_iter().find(|it| it.key().is_some()).unwrap();
    assert_eq!(first.result("charge").unwrap().text(), r#""paid""#);
    assert_eq!((rig.stats("charge").await.backlog, rig.stats("ship").await.backlog), (0, 3));
}
