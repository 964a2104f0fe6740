//! Files that pass their checksums and still make no sense, as a bug or an editor could leave them.

use std::path::Path;
use std::sync::Arc;

use super::index::{ClosedSegment, Draft};
use super::manifest::Manifest;
use super::names::SegmentName;
use super::segment::{self, Active};
use super::survey::{Finding, LogSurvey};
use super::topic::Topic;
use super::{Shared, dir_names};
use crate::store::disk::Tuning;
use crate::store::disk::dir::Dir;
use crate::store::files::simulated::SimulatedFiles;
use crate::store::rules::Tip;
use crate::store::tests::{TOPIC, record};
use crate::store::{Record, StoreError, StoreResult};

const FIRST: SegmentName = SegmentName { first: 0, last: 0, version: 0 };

fn logs() -> Dir {
    Dir::new(Arc::new(SimulatedFiles::new(1)), Path::new("/"))
}

/// A topic of one partition, which begins at a sequence and holds these records, unchecked.
fn topic_in(logs: &Dir, end: u64, records: &[Record]) -> Dir {
    let dir = logs.child(&dir_names(TOPIC).0);
    dir.make().unwrap();
    let (_, mut tail) =
        Active::create(&dir, TOPIC, FIRST, vec![Tip { end, ..Tip::default() }]).unwrap();
    segment::append(&dir.open(&FIRST.log()).unwrap(), &mut tail, records).unwrap();
    Manifest::create(&dir).unwrap();
    dir
}

fn open(dir: &Dir) -> StoreResult<Topic> {
    Topic::open(dir.clone(), TOPIC, Shared::new(Tuning::default(), Arc::new(Box::new(()))))
}

fn manifest(dir: &Dir) -> String {
    dir.list().unwrap().unwrap().into_iter().find(|it| it.starts_with("segments-")).unwrap()
}

#[track_caller]
fn assert_damaged<T>(outcome: StoreResult<T>, name: &str) {
    let error = outcome.err();
    let is_named = matches!(&error, Some(StoreError::Damaged { path, .. }) if path.ends_with(name));
    assert!(is_named, "{error:?}");
}

#[test]
fn an_empty_record_or_an_impossible_sequence_is_damage() {
    let last = Record { first_sequence: u64::MAX, ..record(0, 0, 2, 8) };
    for (end, records) in
        [(0, vec![record(0, 0, 0, 8)]), (u64::MAX, vec![]), (u64::MAX, vec![last])]
    {
        assert_damaged(open(&topic_in(&logs(), end, &records)), "0000000000.log");
    }
}

#[test]
fn an_index_that_contradicts_itself_is_damage() {
    let dir = topic_in(&logs(), 0, &[0, 1, 2].map(|first| record(0, first, 1, 8)));
    let load = |change: fn(&mut Active)| {
        let (mut active, tail) = Active::recover(&dir, TOPIC, 0).unwrap();
        change(&mut active);
        Draft::of(TOPIC, &active, tail.end()).write(&dir, &FIRST.index()).unwrap();
        ClosedSegment::open(&dir, TOPIC, FIRST)?.load(&dir, 0)
    };
    assert_eq!(load(|_| {}).unwrap().entries.len(), 3);
    let changes: [fn(&mut Active); 10] = [
        |it| it.usage.bytes = u64::MAX,
        |it| it.usage.dead_messages = 1,
        |it| it.entries[0][1].head.thinning.freed = 2,
        |it| it.entries[0][0].head.first_sequence = 9,
        |it| _ = it.entries[0].remove(1),
        |it| _ = it.entries[0].pop(),
        |it| it.entries[0][1].head.partition = 1,
        |it| it.entries[0][1].offset = 0,
        |it| it.entries[0][2].offset = u64::MAX,
        |it| it.entries[0][2].head.bodies_len = u32::MAX,
    ];
    changes.into_iter().for_each(|change| assert_damaged(load(change), "0000000000.idx"));
}

#[test]
fn a_list_of_segments_that_runs_backwards_deletes_nothing() {
    let dir = topic_in(&logs(), 0, &[record(0, 0, 1, 8)]);
    dir.rename(&manifest(&dir), &format!("segments-1-0-{:08x}", crc32fast::hash(b"1-0"))).unwrap();
    assert_damaged(open(&dir), "segments-*");
    assert!(dir.open(&FIRST.log()).is_ok());
}

#[test]
fn a_survey_does_not_count_up_to_the_number_of_a_stray_file() {
    let logs = logs();
    let dir = topic_in(&logs, 0, &[record(0, 0, 1, 8)]);
    dir.remove(&manifest(&dir)).unwrap();
    for stray in ["20261225.log", "1798761600.log"] {
        dir.create(stray).unwrap();
    }
    let survey = LogSurvey::new(&logs, TOPIC).unwrap();
    assert_eq!(survey.segments, [0, 1, 1_798_761_599, 1_798_761_600].map(SegmentName::appended));
    assert!(matches!(survey.read(FIRST, &mut Vec::new())[..], [Finding::Record(_)]));
}
