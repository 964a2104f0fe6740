//! Telling which failures have one cause, and learning how their retries fare.

use serde::{Deserialize, Serialize};

use crate::api::{Category, DeadLetterSettings};
use crate::delivery::Millis;
use crate::units::millis;

const LONGEST_DOUBLED_WAIT: Millis = 6 * 3_600_000;

/// How much of a long reason identifies its cause. A traceback differs at its end.
const HEAD_CHARS: usize = 80;
const TAIL_CHARS: usize = 120;

/// A reason with its ids and numbers masked, so that `account 17 not found` and
/// `account 4021 not found` are one cause. An HTTP status is kept, since it is the cause.
pub fn mask(reason: &str) -> String {
    let is_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '@' | '+' | '.' | '=');
    let (mut masked, mut rest) = (String::new(), reason.trim());
    while let Some(first) = rest.chars().next() {
        let length = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
        let word = rest[..length].trim_end_matches('.');
        let is_status = masked == "HTTP " && word.len() == 3;
        if word.is_empty() {
            masked.push(if first.is_whitespace() { ' ' } else { first });
        } else if !is_status && is_identifier(word) {
            masked.push('#');
        } else {
            masked.push_str(word);
        }
        rest = &rest[word.len().max(first.len_utf8())..];
    }
    let offset = |chars| masked.char_indices().nth(chars).map_or(masked.len(), |(at, _)| at);
    match masked.chars().count().saturating_sub(TAIL_CHARS) {
        tail if tail > HEAD_CHARS => {
            format!("{}…{}", &masked[..offset(HEAD_CHARS)], &masked[offset(tail)..])
        }
        _ => masked,
    }
}

/// Anything with a digit, an address, or a long run of hex digits that happens to be all letters.
fn is_identifier(word: &str) -> bool {
    word.contains(|c: char| c.is_numeric() || c == '@')
        || word.len() >= 8 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

/// Whether the reprocessor retries a category. Overflow comes back by another way.
pub fn is_retried_unasked(category: Category) -> bool {
    !matches!(
        category,
        Category::Rejected | Category::Schema | Category::Expired | Category::Backpressure
    )
}

/// What is added to one dead letter's wait, so that those which failed together do not come back
/// together. It is up to a quarter, and is always the same for the same `entry`, which is a hash.
pub fn jitter(wait: Millis, entry: u64) -> Millis {
    entry % (wait / 4 + 1)
}

/// How one cause's retries have fared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// A bit for each of the last 64, the latest lowest, set for a success.
    outcomes: u64,
    known: u32,
}

impl History {
    /// Adds a retry's outcome.
    pub fn record(&mut self, succeeded: bool) {
        self.outcomes = self.outcomes << 1 | u64::from(succeeded);
        self.known = (self.known + 1).min(u64::BITS);
    }

    /// The share of recent retries that succeeded.
    pub fn success_rate(self) -> Option<f64> {
        (self.known > 0).then(|| f64::from(self.outcomes.count_ones()) / f64::from(self.known))
    }

    /// In halves, from 2 to 8. It rises from the third failure in a row, and one success resets it.
    fn doubt(self) -> u64 {
        self.outcomes.trailing_zeros().min(self.known).clamp(2, 8).into()
    }

    /// How long after failing an entry is retried, given how often it has been; `None` is never.
    pub fn wait(self, settings: &DeadLetterSettings, retries: u32) -> Option<Millis> {
        let first = millis(settings.retry_after);
        let plain = first.saturating_mul(1 << retries.min(60)).min(LONGEST_DOUBLED_WAIT.max(first));
        (settings.auto_retry && retries < settings.max_retries).then_some(plain * self.doubt() / 2)
    }

    /// How many dead letters of this cause raise an alert, if that is sooner than for any others.
    pub fn early_alert_depth(self, settings: &DeadLetterSettings) -> Option<u64> {
        (self.doubt() > 2).then(|| settings.alert_depth.saturating_mul(2).div_ceil(self.doubt()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Millis = 60_000;

    #[test]
    fn waits_double_up_to_six_hours_until_the_retries_are_spent() {
        let wait = |retries| History::default().wait(&DeadLetterSettings::default(), retries);
        let minutes = [0, 1, 2, 6, 7, 19, 20].map(|retries| wait(retries).map(|it| it / MINUTE));
        assert_eq!(minutes, [Some(5), Some(10), Some(20), Some(320), Some(360), Some(360), None]);
    }

    #[test]
    fn a_cause_that_keeps_failing_waits_longer_and_alerts_sooner_until_it_recovers() {
        let (settings, mut history) = (DeadLetterSettings::default(), History::default());
        let effect =
            |it: History| (it.wait(&settings, 0).unwrap(), it.early_alert_depth(&settings));
        (0..2).for_each(|_| history.record(false));
        assert_eq!(effect(history), (5 * MINUTE, None));
        (0..100).for_each(|_| history.record(false));
        assert_eq!((effect(history), history.success_rate()), ((20 * MINUTE, Some(25)), Some(0.0)));
        (0..16).for_each(|_| history.record(true));
        assert_eq!((effect(history), history.success_rate()), ((5 * MINUTE, None), Some(0.25)));
    }

    #[test]
    fn ids_and_numbers_are_masked_and_words_are_not() {
        for (reason, masked) in [
            ("account 4021 not found.", "account # not found."),
            ("no order 6fa459ea-ee8a-3ca4-894e-db77e160355e", "no order #"),
            ("cus_9XbQ owes 12.50 to zoë@example.com", "# owes # to #"),
            ("HTTP 503: {\"id\": 7}", "HTTP 503: {\"id\": #}"),
            ("card declined\n", "card declined"),
            ("... 支払い失敗", "... 支払い失敗"),
        ] {
            assert_eq!(mask(reason), masked);
        }
        let traceback = |error| mask(&format!("{}{error}", "in é\n".repeat(300)));
        assert_eq!(traceback("ValueError").chars().count(), 201);
        assert_ne!(traceback("ValueError"), traceback("ConnectionError"));
    }
}
