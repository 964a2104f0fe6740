//! Replays as tables and sentences.

use penstock_client::{Replay, ReplayInfo, Timestamp};

use crate::failure::Outcome;
use crate::output::{self, excerpt, printable};
use crate::table::Table;
use crate::times::format_local;
use crate::units::{format_count, format_time, messages};

pub fn list(replays: &[ReplayInfo]) -> Outcome {
    if replays.is_empty() {
        output::status("There are no replays. `penstock replay start SUB --from 2h` starts one.");
        return Ok(());
    }
    let mut table = Table::new(&[
        "ID",
        "SUBSCRIPTION",
        "STATE",
        "MESSAGES",
        "ACKED",
        "SKIPPED",
        "FAILED",
        "STARTED",
    ]);
    for replay in replays {
        table.row(&[
            &replay.id,
            &replay.request.subscription,
            &replay.state,
            &(format_count(replay.message_count) + if replay.selecting { "+" } else { "" }),
            &format_count(replay.acked),
            &format_count(replay.skipped),
            &format_count(replay.failed),
            &format!("{:.0}", replay.created_at),
        ]);
    }
    table.print()
}

pub fn show(replay: &ReplayInfo) -> Outcome {
    let (mut table, request) = (Table::fields(), &replay.request);
    table.field("Replay", &replay.id);
    table.field("Subscription", &request.subscription);
    table.field("State", replay.state);
    table.field("Started", format_time(replay.created_at));
    table.field("Range", range(request, Some(replay.created_at)));
    table.optional("Key", request.key.as_deref().map(excerpt));
    table.field("Include acked", request.include_acked);
    table.optional("Rate", request.rate.map(|rate| format!("{}/s", format_count(rate.into()))));
    table.field("Selected", selected(replay));
    table.field("Progress", counts(replay));
    table.print()
}

/// With no `to`, a range ends when its replay `started`.
pub fn range(request: &Replay, started: Option<Timestamp>) -> String {
    let to = request.to.or(started).map_or("now".to_owned(), format_local);
    format!("from {} to {to}", format_local(request.from))
}

pub fn summary(replay: &ReplayInfo) -> String {
    let ReplayInfo { id, state, .. } = replay;
    let text = format!("Replay {id} is {state}: {}, {}.", selected(replay), counts(replay));
    printable(&text).into_owned()
}

pub fn counts(replay: &ReplayInfo) -> String {
    let [acked, skipped, failed] = [replay.acked, replay.skipped, replay.failed].map(format_count);
    format!("{acked} acked, {skipped} skipped, {failed} failed")
}

fn selected(replay: &ReplayInfo) -> String {
    messages(replay.message_count) + if replay.selecting { " so far" } else { "" }
}
