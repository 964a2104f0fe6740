//! What the disk stores spend, counted in file calls and descriptors.

use super::*;
use crate::store::State;
use crate::store::files::simulated::Call;

const ROOMY: Tuning = Tuning { segment_bytes: 1 << 20, segment_records: 1000, ..TINY };

fn count_since(files: &SimulatedFiles, start: usize, kind: Call) -> usize {
    files.calls()[start..].iter().filter(|&&call| call == kind).count()
}

#[tokio::test]
async fn an_append_or_a_commit_is_a_write_a_sync_and_a_mark() {
    let files = SimulatedFiles::new(0);
    let (log, state) = open(&files, ROOMY).unwrap();
    log.create(TOPIC, 2).await.unwrap();
    log.append(TOPIC, vec![record(0, 0, 1, 100)], None).await.unwrap();
    let start = files.calls().len();
    log.append(TOPIC, vec![record(0, 1, 1, 100), record(1, 0, 1, 100)], None).await.unwrap();
    log.extent(TOPIC).await.unwrap();
    log.trim(TOPIC, keep_from(&[0, 0])).await.unwrap();
    state.commit(batch([Write::Put(key(0), noise(0, 100))])).await.unwrap();
    assert_eq!(files.calls()[start..], [[Call::Write, Call::Sync, Call::Write]; 2].concat());
}

#[tokio::test]
async fn small_records_are_read_together_and_closed_segments_are_not_scanned() {
    let files = SimulatedFiles::new(0);
    let (log, _state) = open(&files, ROOMY).unwrap();
    log.create(TOPIC, 1).await.unwrap();
    for first in 0..2001 {
        log.append(TOPIC, vec![record(0, first, 1, 100)], None).await.unwrap();
    }
    let files = files.fork(0);
    // Opening would refuse this if it read it.
    let closed = files.create(Path::new("/data/log/0000000000000007/0000000000.log")).unwrap();
    closed.set_len(1 << 20).unwrap();
    let (log, _state) = open(&files, ROOMY).unwrap();
    let start = files.calls().len();
    let records = log.read(TOPIC, 0, 1000..2000, Part::Whole, usize::MAX).await.unwrap();
    assert_eq!((records.len(), count_since(&files, start, Call::Read)), (1000, 2));
    // Indexes come from the index file alone.
    let records = log.read(TOPIC, 0, 0..1000, Part::Index, usize::MAX).await.unwrap();
    assert_eq!(records[999].index, record(0, 999, 1, 100).index);
}

#[tokio::test]
async fn idle_topics_hold_few_descriptors_and_open_without_a_sync() {
    let files = SimulatedFiles::new(0);
    let (log, _state) = open(&files, TINY).unwrap();
    let syncs_to_open = || {
        let files = files.fork(0);
        let _disk = open(&files, TINY).unwrap();
        count_since(&files, 0, Call::Sync) + count_since(&files, 0, Call::SyncDir)
    };
    let without_topics = syncs_to_open();
    for topic in 0..50 {
        log.create(topic, 4).await.unwrap();
        log.append(topic, vec![record(0, 0, 1, 100)], None).await.unwrap();
    }
    // The tree and one journal are always open.
    assert_eq!(files.open_files(), TINY.open_segments + 2);
    assert_eq!(syncs_to_open(), without_topics);
    for topic in 0..50 {
        log.remove(topic).await.unwrap();
    }
    assert_eq!(files.open_files(), 2);
    assert!(files.list(Path::new("/data/log")).unwrap().is_empty());
}

#[tokio::test]
async fn trim_closes_a_segment_that_is_old_or_over_its_share() {
    let files = SimulatedFiles::new(0);
    let (log, _state) = open(&files, Tuning { active_weight: 20_000, ..ROOMY }).unwrap();
    let is_closed =
        |topic| files.read(Path::new(&format!("/data/log/{topic:016x}/0000000000.idx"))).is_ok();
    for (topic, len) in [(0, 100), (1, 30_000), (2, 100)] {
        log.create(topic, 1).await.unwrap();
        log.append(topic, vec![record(0, 0, 1, len)], None).await.unwrap();
    }
    for (topic, roll_before_ms) in [(0, 1000), (1, 1000), (2, 1001)] {
        log.trim(topic, Trim { roll_before_ms, ..keep_from(&[0]) }).await.unwrap();
    }
    assert_eq!([0, 1, 2].map(is_closed), [false, true, true]);
}
