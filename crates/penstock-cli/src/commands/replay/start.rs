//! `penstock replay start`.

use std::io::{self, IsTerminal};

use penstock_client::{Client, Error, ErrorKind, Replay, ReplayInfo, ReplayState, Timestamp};

use super::{view, watch};
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::signals::Signals;
use crate::times::parse_time;
use crate::units::{format_count, messages};

#[derive(clap::Args)]
pub struct Args {
    /// The subscription, which must have a --replay-rate
    subscription: String,
    /// Messages published at or after this time
    #[arg(long, alias = "since", value_name = "TIME", value_parser = parse_time)]
    from: Timestamp,
    /// Messages published before this time [default: now]
    #[arg(long, alias = "until", value_name = "TIME", value_parser = parse_time)]
    to: Option<Timestamp>,
    /// The most messages a second [default and limit: the subscription's replay rate]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Only messages with this key
    #[arg(long)]
    key: Option<String>,
    /// Deliver the messages that the subscription has acked, too
    #[arg(long)]
    include_acked: bool,
    /// Only count the messages
    #[arg(long)]
    dry_run: bool,
    /// Return at once, even on a terminal
    #[arg(long)]
    detach: bool,
    /// Wait until it ends, even off a terminal
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
}

pub async fn run(client: &Client, args: Args, json: bool) -> Outcome {
    let request = args.request()?;
    output::status(format_args!("Range: {}", view::range(&request, None)));
    let on_terminal = io::stdout().is_terminal() && io::stderr().is_terminal();
    let waits = !args.dry_run && (args.wait || (on_terminal && !args.detach));
    // Before it starts, so that no Ctrl-C leaves it running unmentioned.
    let signals = waits.then(Signals::listen).transpose()?;
    let mut replay =
        client.start_replay(&request).await.map_err(|error| explain(error, &request))?;
    advise(client, &request, &replay).await;
    if args.dry_run {
        return if json { output::json(&replay) } else { output::line(forecast(&replay)) };
    }
    if !json {
        output::line(output::printable(&replay.id))?;
    }
    if let Some(signals) = signals {
        replay = watch::until_ended(client, replay, signals).await?;
    }
    if json {
        output::json(&replay)?
    } else {
        output::status(view::summary(&replay))
    }
    if waits { watch::verdict(&replay) } else { Ok(()) }
}

impl Args {
    fn request(&self) -> Outcome<Replay> {
        let mut request = Replay::new(&self.subscription, self.from);
        (request.to, request.rate, request.key) = (self.to, self.rate, self.key.clone());
        if self.from > self.to.unwrap_or_else(Timestamp::now) {
            let range = view::range(&request, None);
            return Err(Failure::usage(format!("the range is backwards: {range}"))
                .hint("--from is the earlier time; 2h means two hours ago"));
        }
        Ok(request.include_acked(self.include_acked).dry_run(self.dry_run))
    }
}

fn explain(error: Error, request: &Replay) -> Failure {
    match error.kind() {
        // Too many replays at once is a conflict too.
        ErrorKind::Conflict if error.detail().contains("replay_rate") => Failure::new(error).hint(
            format!("`penstock sub update {} --replay-rate 100` opts in", request.subscription),
        ),
        ErrorKind::Unavailable if !request.dry_run => Failure::from(error).note(
            "If the server got the request, it may have started: see `penstock replay list`.",
        ),
        _ => error.into(),
    }
}

/// Says why a replay may do less than was expected, or nothing.
async fn advise(client: &Client, asked: &Replay, replay: &ReplayInfo) {
    let name = &asked.subscription;
    if let Some(rate) = replay.request.rate.filter(|rate| asked.rate > Some(*rate)) {
        output::warn(format_args!("the rate is capped at {rate}/s, the --replay-rate of {name}"));
    }
    if replay.message_count == 0 && !replay.selecting {
        if !asked.include_acked {
            output::status("hint: messages that were acked are left out without --include-acked");
        }
    } else if replay.state == ReplayState::Running {
        match client.subscription(name).await {
            Ok(sub) if sub.paused => {
                output::warn(format_args!("{name} is paused: `penstock sub resume {name}`"));
            }
            Ok(sub) if sub.settings.webhook.is_none() => {
                output::status(format_args!("It moves only while something consumes {name}."));
            }
            _ => {}
        }
    }
}

fn forecast(replay: &ReplayInfo) -> String {
    let (count, rate) = (replay.message_count.saturating_sub(replay.skipped), replay.request.rate);
    let mut text = format!("Would replay {}", messages(count));
    if let Some(rate) = rate.filter(|rate| (1..count).contains(&u64::from(*rate))) {
        let time = jiff::SignedDuration::from_secs((count / u64::from(rate)).cast_signed());
        text += &format!(", in {time:#} or more at {}/s", format_count(rate.into()));
    }
    if replay.skipped > 0 {
        text += &format!(", and skip {} with no prerequisite's ack", format_count(replay.skipped));
    }
    text + "."
}
