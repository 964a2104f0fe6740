//! Waiting for a replay to end.

use std::time::Duration;

use indicatif::ProgressBar;
use penstock_client::{Client, ReplayInfo, ReplayState};

use super::view;
use crate::connection::patiently;
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::signals::Signals;
use crate::units::messages;

const POLL: Duration = Duration::from_millis(250);

/// Draws its progress. A signal ends the wait, as a failure, and not the replay.
pub async fn until_ended(
    client: &Client,
    replay: ReplayInfo,
    mut signals: Signals,
) -> Outcome<ReplayInfo> {
    let id = replay.id.clone();
    let template = "Replaying {wide_bar} {human_pos}/{human_len} {msg}";
    let bar = output::progress(Some(replay.message_count), template);
    let outcome = tokio::select! {
        ended = poll(client, replay, &bar) => ended,
        () = signals.next() => Err(Failure::new(format!("stopped waiting; replay {id} is still running"))
            .hint(format!("`penstock replay show {id} --wait` watches it, and `penstock replay cancel {id}` stops it"))),
    };
    bar.finish_and_clear();
    outcome
}

async fn poll(client: &Client, mut replay: ReplayInfo, bar: &ProgressBar) -> Outcome<ReplayInfo> {
    while replay.state == ReplayState::Running {
        bar.set_length(replay.message_count);
        bar.set_position(replay.acked + replay.skipped + replay.failed);
        bar.set_message(format!("({})", view::counts(&replay)));
        tokio::time::sleep(POLL).await;
        let warn = |warning| bar.suspend(|| output::warn(warning));
        replay = patiently(async || client.replay(&replay.id).await, warn).await?;
    }
    Ok(replay)
}

/// Whether a replay that has ended did its job.
pub fn verdict(replay: &ReplayInfo) -> Outcome {
    if replay.state != ReplayState::Completed {
        return Err(Failure::new("the replay was cancelled before its end"));
    }
    if replay.failed > 0 {
        let name = &replay.request.subscription;
        return Err(Failure::new(format!("{} failed", messages(replay.failed)))
            .hint(format!("`penstock dlq causes --subscription {name}` says why")));
    }
    Ok(())
}
