//! Reading one topic's segments around their damage.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::head::Head;
use super::index::ClosedSegment;
use super::manifest::Manifest;
use super::names::{Rewritten, SegmentName};
use super::segment::{Opening, holds_records};
use super::topic::Topic;
use super::{Shared, dir_names, parse_name};
use crate::store::disk::Tuning;
use crate::store::disk::dir::Dir;
use crate::store::disk::pieces::{Piece, pieces, read_file};
use crate::store::{Part, Record, StoreError, StoreResult, TopicId};

/// What a log holds, in the order in which it was written.
#[derive(Clone)]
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
    pub segments: Vec<SegmentName>,
}

pub(in crate::store::disk) fn topics(logs: &Dir) -> StoreResult<Vec<TopicId>> {
    Ok(logs.list()?.unwrap_or_default().iter().filter_map(|name| parse_name(name)).collect())
}

impl LogSurvey {
    pub(in crate::store::disk) fn new(logs: &Dir, topic: TopicId) -> StoreResult<Self> {
        let dir = logs.child(&dir_names(topic).0);
        let files = dir.list()?.unwrap_or_default();
        let named = |file_name: fn(SegmentName) -> String| {
            let name = move |file: &String| {
                SegmentName::of_file(file).filter(|it| *file == file_name(*it))
            };
            files.iter().filter_map(name)
        };
        let logs = named(SegmentName::log);
        let (first, last) = match Manifest::find(&dir, &files) {
            Ok(manifest) => (manifest.first, manifest.last),
            Err(_) => (
                logs.clone().map(|it| it.first).min().unwrap_or(0),
                logs.clone().map(|it| it.last).max().unwrap_or(0),
            ),
        };
        let unlisted = logs.clone().filter(|it| {
            it.version == 0 && it.first > last && holds_records(&dir, it.first).unwrap_or(false)
        });
        let last = unlisted.map(|it| it.first).max().unwrap_or(last);

        let mut rewritten = Rewritten::find(&files, first..last);
        // One whose index is lost was in force, if what it replaced has gone.
        let has_rival = |name: &SegmentName| {
            logs.clone().any(|it| it.version < name.version && it.first == name.first)
        };
        rewritten
            .add(logs.clone().filter(|name| name.version > 0 && !has_rival(name)), first..last);
        // A stray file can have any number, so the range may be far too long to walk.
        let found = logs.chain(named(SegmentName::index));
        let near =
            found.flat_map(|it| [it.first.saturating_sub(1), it.first, it.last.saturating_add(1)]);
        let numbers = near.filter(|it| (first..=last).contains(it)).chain([first, last]);
        let segments = BTreeSet::from_iter(numbers.map(|number| rewritten.holder_of(number)));
        Ok(Self { dir, topic, segments: segments.into_iter().collect() })
    }

    /// Opens the log as a bus would, and reads every index file and segment's opening.
    pub fn check_structure(&self) -> StoreResult<()> {
        let shared = Shared::new(Tuning::default(), Arc::new(Box::new(())));
        let topic = Topic::open(self.dir.clone(), self.topic, shared)?;
        for name in &self.segments {
            Opening::read(&self.dir.open(&name.log())?, self.topic, name.first)?;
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
    pub fn starts(&self, name: SegmentName) -> Option<Vec<u64>> {
        let opened = || {
            let file = self.dir.open(&name.log()).ok()?;
            let (opening, _) = Opening::read(&file, self.topic, name.first).ok()?;
            Some(opening.tips.iter().map(|tip| tip.end).collect())
        };
        let indexed =
            || Some(self.index(name)?.spans.iter().map(|it| it.sequences.start).collect());
        opened().or_else(indexed)
    }

    fn is_closed(&self, name: SegmentName) -> bool {
        self.segments.last().is_some_and(|active| name < *active)
    }

    fn index(&self, name: SegmentName) -> Option<ClosedSegment> {
        self.is_closed(name).then(|| ClosedSegment::read(&self.dir, self.topic, name).ok())?
    }

    pub fn read(&self, segment: SegmentName, problems: &mut Vec<StoreError>) -> Vec<Finding> {
        let (name, index) = (segment.log(), self.index(segment));
        let ends = index.as_ref().map(|it| it.spans.iter().map(|it| it.sequences.end).collect());
        let next = self.segments.get(self.segments.partition_point(|it| *it <= segment));
        let next = next.filter(|next| next.first - 1 == segment.last);
        let ends: Option<Vec<u64>> = ends.or_else(|| self.starts(*next?));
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
        let is_gap = head.count > 0 && head.thinning.freed == head.count;
        if head.size(Part::Whole) > rest.len() as u64 || (head.index_len == 0 && !is_gap) {
            break;
        }
        // A gap has no seal, so only its frame's checksum can vouch for it.
        if is_gap && !piece.is_intact {
            continue;
        }
        unread -= head.size(Part::Whole);
        let [index, bodies] =
            [head.index_len, head.bodies_len].map(|it| rest.split_to(it as usize));
        findings.push(Finding::Record(head.with_bytes(index, bodies)));
    }
    // Any less is the header and padding.
    findings.extend((unread >= 32).then_some(Finding::Unreadable(unread)));
    findings
}
