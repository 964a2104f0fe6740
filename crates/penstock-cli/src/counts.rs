//! Saying what a control did, and what it passed over.

use penstock_client::Counted;

use crate::failure::Outcome;
use crate::output::{self, printable};
use crate::units::messages;

/// `verb` begins the sentence, as in "Would skip".
pub fn report(counted: &Counted, verb: &str, json: bool) -> Outcome {
    if json {
        return output::json(counted);
    }
    output::line(format!("{verb} {}.", messages(counted.count)))?;
    for (reason, count) in &counted.passed_over {
        let reason = match reason.as_str() {
            "in_flight" => "in flight",
            "dead_letter" => "among the dead letters; see `penstock dlq`",
            "settled" => "settled already, or not matched",
            "waiting" => "waiting to be delivered anyway",
            "discarded" => "discarded, cancelled or redirected",
            "prerequisite" => "not acked by a prerequisite",
            "not_retained" => "no longer retained",
            "gone" => "erased or freed already",
            other => other,
        };
        output::line(printable(&format!("Passed over {}: {reason}.", messages(*count))))?;
    }
    Ok(())
}
