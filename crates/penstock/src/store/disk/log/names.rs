//! The names of a topic's segment files, and which of them are in force.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

/// Segments are numbered as they are begun. One that retention writes takes the place of all those
/// from `first` to `last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentName {
    pub first: u64,
    pub last: u64,
    /// 0 for a segment that took appends, and otherwise above that of each segment that it replaces.
    pub version: u64,
}

impl SegmentName {
    pub fn appended(number: u64) -> Self {
        Self { first: number, last: number, version: 0 }
    }

    /// The segment that a file belongs to, whatever follows the first dot.
    pub fn of_file(file: &str) -> Option<Self> {
        let stem = file.split('.').next()?;
        let numbers: Vec<u64> = stem.split('-').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let name = match numbers[..] {
            [number] => Self::appended(number),
            [first, last, version] if first <= last && version < u64::MAX => {
                Self { first, last, version }
            }
            _ => return None,
        };
        (name.to_string() == stem).then_some(name)
    }

    pub fn log(self) -> String {
        format!("{self}.log")
    }

    pub fn index(self) -> String {
        format!("{self}.idx")
    }

    /// Renaming this to [`Self::index`] puts a rewritten segment in force.
    pub fn draft_index(self) -> String {
        format!("{self}.idx.tmp")
    }

    pub fn files(self) -> [String; 3] {
        [self.log(), self.index(), self.draft_index()]
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { first, version: 0, .. } => write!(f, "{first:010}"),
            Self { first, last, version } => write!(f, "{first:010}-{last:010}-{version}"),
        }
    }
}

/// The rewritten segments that are in force. Any other number is that of a segment that took appends.
#[derive(Default)]
pub(super) struct Rewritten(BTreeMap<u64, SegmentName>);

impl Rewritten {
    /// Finds them among a directory's files, for the numbers of the closed segments.
    pub fn find(files: &[String], closed: Range<u64>) -> Self {
        let indexed = |file: &String| SegmentName::of_file(file).filter(|it| *file == it.index());
        let mut found = Self::default();
        found.add(files.iter().filter_map(indexed), closed);
        found
    }

    /// Adds the newest of some segments, as far as they have numbers that no other has.
    pub fn add(&mut self, names: impl Iterator<Item = SegmentName>, closed: Range<u64>) {
        let is_candidate = |it: &SegmentName| {
            it.version > 0 && closed.contains(&it.first) && closed.contains(&it.last)
        };
        let mut names: Vec<_> = names.filter(is_candidate).collect();
        names.sort_by_key(|name| Reverse(name.version));
        for name in names {
            if self.0.range(..=name.last).next_back().is_none_or(|(_, it)| it.last < name.first) {
                self.0.insert(name.first, name);
            }
        }
    }

    /// The segment that stands for a number.
    pub fn holder_of(&self, number: u64) -> SegmentName {
        let rewritten = self.0.range(..=number).next_back().filter(|(_, it)| number <= it.last);
        rewritten.map_or(SegmentName::appended(number), |(_, name)| *name)
    }
}
