//! Reading the shared log around its damage.

use std::collections::BTreeMap;

use super::entry::Entry;
use super::{DIR, exists};
use crate::store::disk::dir::Dir;
use crate::store::disk::journal::{Journal, Remains, Size};
use crate::store::disk::log::survey::Finding;
use crate::store::{Part, StoreError, StoreResult, TopicId};

/// What is left of the shared log. Most of its records are in segments too.
#[derive(Default)]
pub(crate) struct SharedSurvey {
    pub problems: Vec<StoreError>,
    /// Each topic's records, with their places in the order of writing.
    records: BTreeMap<TopicId, Vec<(usize, Finding)>>,
    /// Stretches that may have held any topic's records.
    unreadable: Vec<(usize, Finding)>,
}

impl SharedSurvey {
    pub(in crate::store::disk) fn new(logs: &Dir) -> StoreResult<Self> {
        let (dir, mut survey) = (logs.child(DIR), Self::default());
        if dir.list()?.is_none() {
            survey.problems.extend(exists(logs).err());
            survey.unreadable.extend(survey.problems.first().map(|_| (0, Finding::Missing)));
            return Ok(survey);
        }
        let Remains { pieces, problems, .. } = Remains::read(&dir, 0);
        survey.problems = problems;
        if let Err(error) =
            Journal::recover(&dir, Size { capacity: 0, filled: 0 }, None, |_, _, _| true)
        {
            // The file of a cycle may be gone, and with it any number of records.
            survey.unreadable.extend(
                pieces.iter().all(|it| it.is_intact).then_some((usize::MAX, Finding::Missing)),
            );
            survey.problems.push(error);
        }
        for (place, piece) in pieces.into_iter().enumerate() {
            let mut rest = piece.body.clone();
            while let Some(entry) = Entry::read(&rest).filter(|it| !it.heads.is_empty()) {
                let bytes = rest.split_to(entry.len() as usize);
                for location in entry.locations(0) {
                    let start = location.offset as usize;
                    let mut index =
                        bytes.slice(start..start + location.head.size(Part::Whole) as usize);
                    let bodies = index.split_off(location.head.index_len as usize);
                    let record = Finding::Record(location.head.with_bytes(index, bodies));
                    survey.records.entry(entry.topic).or_default().push((place, record));
                }
            }
            // A damaged entry may have been taken for another topic's.
            survey
                .unreadable
                .extend((!piece.is_intact).then_some((place, Finding::Unreadable(piece.len))));
        }
        Ok(survey)
    }

    /// What it holds, or may have held, of a topic.
    pub fn take(&mut self, topic: TopicId) -> Vec<Finding> {
        let mut findings = self.records.remove(&topic).unwrap_or_default();
        findings.extend(self.unreadable.iter().cloned());
        findings.sort_by_key(|(place, _)| *place);
        findings.into_iter().map(|(_, finding)| finding).collect()
    }
}
