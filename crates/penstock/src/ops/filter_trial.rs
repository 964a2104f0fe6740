//! Trying a filter on stored messages, within the work that one request may do.

use std::time::{Duration, Instant};

use penstock_core::api::Filtered;
use penstock_core::delivery::{Test, Verdict};

use crate::base::error::Result;
use crate::base::message::StoredMessage;
use crate::base::records::SelectorRecord;
use crate::runtime::selector::Selector;

const MOST_MESSAGES: u64 = 10_000;
/// One message can cost a filter many milliseconds, so a count alone would not bound a request.
const LONGEST: Duration = Duration::from_millis(250);
/// How long a trial may keep its thread from other requests.
const TURN: Duration = Duration::from_millis(1);

pub(super) struct FilterTrial {
    /// The filter goes through a selector, so that it means just what a subscription's does.
    selector: Selector,
    /// When the first message was tried.
    began: Option<Instant>,
    turn_began: Instant,
    pub outcome: Filtered,
}

impl FilterTrial {
    pub fn new(filter: &str) -> Result<Self> {
        let selector = Selector::compile(&SelectorRecord {
            since: 0,
            topics: Vec::new(),
            event_types: None,
            filter: Some(filter.to_owned()),
            body_pattern: None,
        })?;
        Ok(Self { selector, began: None, turn_began: Instant::now(), outcome: Filtered::default() })
    }

    /// It is never spent before its first message, so that every request moves the cursor on.
    pub fn is_spent(&self) -> bool {
        self.outcome.examined >= MOST_MESSAGES
            || self.began.is_some_and(|at| at.elapsed() >= LONGEST)
    }

    pub async fn matches(&mut self, message: &StoredMessage) -> bool {
        self.began.get_or_insert_with(Instant::now);
        if self.turn_began.elapsed() >= TURN {
            tokio::task::yield_now().await;
            self.turn_began = Instant::now();
        }
        let verdict = self.selector.judge(message.topic(), message.body());
        self.outcome.examined += 1;
        if verdict == Verdict::Failed(Test::FilterError) {
            self.outcome.errors += 1;
            self.outcome.first_error_id.get_or_insert_with(|| message.id());
        }
        verdict == Verdict::Match
    }
}
