//! Reading one topic's segments around their damage.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::index::{ClosedSegment, index_name};
use super::manifest::Manifest;
use super::segment::{Head, Opening, holds_records, segment_name};
use super::topic::Topic;
use super::{Shared, names, parse_name};
use crate::store::disk::Tuning;
use crate::store::disk::dir::Dir;
use crate::store::disk::pieces::{Piece, pieces, read_file};
use crate::store::{Part, Record, StoreError, StoreResult, TopicId};

/// What a log holds, in the order in which it was written.
pub(crate) enum Finding {
    /// It may be damaged, head and all: only its seals can tell.
    Record(Record),
    /// This many bytes held records of some partitions.
    Unreadable(u64),
    /// Each partition had come exactly this far.
    Reached(Vec<u64>),
    /// A segment is gone, and nothing says how much it held.
    Missing,
}

pub(crate) struct LogSurvey {
    dir: Dir,
    topic: TopicId,
    /// In order, and never empty. Of a run of segments that left no file, only its ends are here.
    pub segments: Vec<u64>,
}

pub(in crate::store::disk) fn topics(logs: &Dir) -> StoreResult<Vec<TopicId>> {
    Ok(logs.list()?.unwrap_or_default().iter().filter_map(|name| parse_name(name)).collect())
}

impl LogSurvey {
    pub(in crate::store::disk) fn new(logs: &Dir, topic: TopicId) -> StoreResult<Self> {
        let dir = logs.child(&names(topic).0);
        let names = dir.list()?.unwrap_or_default();
        let named = |file_name: fn(u64) -> String| {
            names.iter().filter_map(move |name| {
                name.split('.').next()?.parse().ok().filter(|number| *name == file_name(*number))
            })
        };
        let present = named(segment_name);
        let (first, last) = match Manifest::find(&dir, &names) {
            Ok(manifest) => (manifest.first, manifest.last),
            Err(_) => (present.clone().min().unwrap_or(0), present.clone().max().unwrap_or(0)),
        };
        let unlisted =
            present.clone().filter(|it| *it > last && holds_records(&dir, *it).unwrap_or(false));
        let last = unlisted.max().unwrap_or(last);
        // A stray file can have any number, so the range may be far too long to walk.
        let found = present.chain(named(index_name));
        let near = found.flat_map(|it: u64| [it.saturating_sub(1), it, it.saturating_add(1)]);
        let segments = near.filter(|it| (first..=last).contains(it)).chain([first, last]);
        Ok(Self { dir, topic, segments: BTreeSet::from_iter(segments).into_iter().collect() })
    }

    /// Opens the log as a bus would, and reads every index file and segment's opening.
    pub fn check_structure(&self) -> StoreResult<()> {
        let shared = Shared::new(Tuning::default(), Arc::new(Box::new(())));
        let topic = Topic::open(self.dir.clone(), self.topic, shared)?;
        for &number in &self.segments {
            Opening::read(&self.dir.open(&segment_name(number))?, self.topic, number)?;
        }
        for (partition, mut rest) in (0..).zip(topic.extent().partitions) {
            while let Some(last) =
                topic.read(partition, rest.sequences.clone(), Part::Index, 1 << 20)?.last()
            {
                rest.sequences.start = last.end();
            }
        }
        Ok(())
    }

    /// Where each partition begins in a segment, if its opening or its index still says.
    pub fn starts(&self, number: u64) -> Option<Vec<u64>> {
        let opened = || {
            let file = self.dir.open(&segment_name(number)).ok()?;
            let (opening, _) = Opening::read(&file, self.topic, number).ok()?;
            Some(opening.tips.iter().map(|tip| tip.end).collect())
        };
        let indexed =
            || Some(self.index(number)?.spans.iter().map(|it| it.sequences.start).collect());
        opened().or_else(indexed)
    }

    fn is_closed(&self, number: u64) -> bool {
        self.segments.last().is_some_and(|active| number < *active)
    }

    fn index(&self, number: u64) -> Option<ClosedSegment> {
        self.is_closed(number).then(|| ClosedSegment::read(&self.dir, self.topic, number).ok())?
    }

    pub fn read(&self, number: u64, problems: &mut Vec<StoreError>) -> Vec<Finding> {
        let (name, index) = (segment_name(number), self.index(number));
        let ends = index.as_ref().map(|it| it.spans.iter().map(|it| it.sequences.end).collect());
        let ends: Option<Vec<u64>> =
            ends.or_else(|| self.is_closed(number).then(|| self.starts(number + 1))?);
        let mut findings = Vec::new();
        match self.dir.open(&name).and_then(|file| read_file(&file)) {
            Ok(bytes) if bytes.is_empty() => findings.push(Finding::Missing),
            Ok(bytes) => {
                for piece in pieces(&bytes, index.map(|index| index.len), u64::MAX) {
                    problems.extend((!piece.is_intact).then(|| piece.problem(&self.dir, &name)));
                    if !piece.is_opening() {
                        findings.extend(records(&piece));
                    }
                }
            }
            Err(error) => {
                problems.push(error);
                findings.push(Finding::Missing);
            }
        }
        // A frame whose sync failed can lie past a segment's end, and the next segment replaces it.
        findings.retain(|finding| match (finding, &ends) {
            (Finding::Record(record), Some(ends)) => ends
                .get(usize::from(record.partition))
                .is_some_and(|end| record.first_sequence < *end),
            _ => true,
        });
        findings.extend(ends.map(Finding::Reached));
        findings
    }
}

fn records(piece: &Piece) -> Vec<Finding> {
    let Ok((heads, rest)) = postcard::take_from_bytes::<Vec<Head>>(&piece.body) else {
        return vec![Finding::Unreadable(piece.len)];
    };
    let (mut findings, mut rest) = (Vec::new(), piece.body.slice_ref(rest));
    let mut unread = piece.len - (piece.body.len() - rest.len()) as u64;
    for head in heads {
        let Head { partition, epoch, first_sequence, count, published_at_ms, .. } = head;
        if head.size(Part::Whole) > rest.len() as u64 || head.index_len == 0 {
            break;
        }
        unread -= head.size(Part::Whole);
        let [index, bodies] =
            [head.index_len, head.bodies_len].map(|it| rest.split_to(it as usize));
        let record =
            Record { partition, epoch, first_sequence, count, published_at_ms, index, bodies };
        findings.push(Finding::Record(record));
    }
    // Any less is the header and padding.
    findings.extend((unread >= 32).then_some(Finding::Unreadable(unread)));
    findings
}
