//! Merging the lists of several groups' members.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::DeadLetters;
use crate::base::error::Result;
use crate::base::ids::DeadLetterId;
use crate::base::keyspace::{self, dead_letter_id, last_numbers};
use crate::base::services::Services;
use crate::store::KeyRange;

/// A dead letter's ordinal and its id.
type Member = (u64, DeadLetterId);

/// One group's members, oldest first, read a few at a time.
struct Members {
    unread: KeyRange,
    read: VecDeque<Member>,
}

impl Members {
    async fn next(&mut self, services: &Services, step: usize) -> Result<Option<Member>> {
        if self.read.is_empty() {
            for (key, id) in services.scan(&mut self.unread, step).await? {
                let [ordinal] = last_numbers(&key);
                self.read.push_back((ordinal, dead_letter_id(&id)));
            }
        }
        Ok(self.read.pop_front())
    }
}

impl DeadLetters {
    /// The oldest members of some groups, from an ordinal on.
    pub async fn oldest_members(
        &self,
        groups: &[u64],
        from: u64,
        most: usize,
    ) -> Result<Vec<Member>> {
        let step = (most / groups.len().max(1)).max(16);
        let members = |group: &u64| Members {
            unread: keyspace::group_members(*group).between(from..u64::MAX),
            read: VecDeque::new(),
        };
        let mut lists: Vec<_> = groups.iter().map(members).collect();
        let mut fronts = BinaryHeap::new();
        for (index, list) in lists.iter_mut().enumerate() {
            let first = list.next(&self.services, step).await?;
            fronts.extend(first.map(|member| Reverse((member, index))));
        }
        let mut oldest = Vec::new();
        while oldest.len() < most
            && let Some(Reverse((member, index))) = fronts.pop()
        {
            oldest.push(member);
            let next = lists[index].next(&self.services, step).await?;
            fronts.extend(next.map(|member| Reverse((member, index))));
        }
        Ok(oldest)
    }
}
