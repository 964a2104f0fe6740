//! `penstock events`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use penstock_client::{Client, Event, EventFilter, EventType, Paging, Timestamp};
use penstock_core::limits;

use crate::connection::{Connection, patiently};
use crate::failure::Outcome;
use crate::output::{self, printable};
use crate::times::{format_local, parse_time};

const POLL: Duration = Duration::from_millis(500);
/// An event takes its place in the log when it happens, and is stored up to this much later.
const LATE: Duration = Duration::from_secs(30);

/// Show what was done to the bus and what it noticed, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock events --subscription charge --since 2h
  penstock events --type dead_letter_alert --since now --follow --json")]
pub struct Args {
    /// Only this type, such as breaker_opened, dead_letter_alert or subscription_updated
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<EventType>,
    /// Only those about this subscription
    #[arg(long, alias = "sub", value_name = "NAME")]
    subscription: Option<String>,
    /// From this time: now, 2h (ago), 2026-12-25, '2026-12-25 14:00' (local) or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Go on printing new events
    #[arg(long, short)]
    follow: bool,
    /// Print a line of JSON for each, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| {
        if args.follow { follow(&client, &args).await } else { print_log(&client, &args).await }
    })
}

async fn print_log(client: &Client, args: &Args) -> Outcome {
    let mut filter = EventFilter::default();
    (filter.kind, filter.subscription) = (args.kind, args.subscription.clone());
    filter.since = args.since;
    let (mut paging, mut printed) = (Paging::default().limit(limits::PAGE_ITEMS), false);
    loop {
        let page = client.events(&filter, &paging).await?;
        page.items.iter().try_for_each(|event| args.print(event))?;
        printed |= !page.items.is_empty();
        let Some(next) = page.next else { break };
        paging.cursor = Some(next);
    }
    if !printed && !args.json {
        let since = args.since.map(|time| format!(" since {}", format_local(time)));
        output::status(format_args!("No events match{}.", since.unwrap_or_default()));
    }
    Ok(())
}

/// It filters for itself, and so moves past the other events, which the server would otherwise
/// search again at every poll.
async fn follow(client: &Client, args: &Args) -> Outcome {
    let mut paging = Paging::default().limit(limits::PAGE_ITEMS);
    let (mut seen, mut began) = (Seen::default(), Instant::now());
    let mut filter = EventFilter::default();
    filter.since = args.since;
    let mut page = client.events(&filter, &paging).await?;
    loop {
        for event in &page.items {
            if seen.add(event.at, &event.id, Instant::now()) && args.wants(event) {
                args.print(event)?;
            }
        }
        paging.cursor = page.next;
        if paging.cursor.is_none() {
            filter.since = filter.since.max(seen.complete_until(began));
            tokio::time::sleep(POLL).await;
            began = Instant::now();
        }
        page = patiently(async || client.events(&filter, &paging).await, output::warn).await?;
    }
}

/// The end of the log, which a follower reads again, since an event can be stored after a later one.
#[derive(Default)]
struct Seen {
    recent: BTreeSet<(Timestamp, String)>,
    /// The time of the newest event, and when it was first read.
    newest: Option<(Timestamp, Instant)>,
}

impl Seen {
    /// Returns whether the event is new.
    fn add(&mut self, at: Timestamp, id: &str, now: Instant) -> bool {
        if self.newest.is_none_or(|(newest, _)| newest < at) {
            self.newest = Some((at, now));
            self.forget_before(earlier(at, LATE));
        }
        self.recent.insert((at, id.to_owned()))
    }

    /// Where the next reading must begin, after one that `began` then has reached the end.
    fn complete_until(&self, began: Instant) -> Option<Timestamp> {
        let (newest, read_at) = self.newest?;
        Some(earlier(newest, LATE.saturating_sub(began.saturating_duration_since(read_at))))
    }

    fn forget_before(&mut self, time: Timestamp) {
        while self.recent.first().is_some_and(|(at, _)| *at < time) {
            self.recent.pop_first();
        }
    }
}

/// In whole milliseconds, as the server compares them.
fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond() - by.as_millis() as i64).unwrap_or(time)
}

impl Args {
    fn print(&self, event: &Event) -> Outcome {
        if self.json { output::json(event) } else { output::line(printable(&line(event))) }
    }

    fn wants(&self, event: &Event) -> bool {
        self.kind.is_none_or(|kind| kind == event.kind)
            && (self.subscription.is_none() || self.subscription == event.subscription)
    }
}

/// Not a table, whose widths would depend on events that are yet to come.
fn line(event: &Event) -> String {
    let (kind, about) = (event.kind.to_string(), event.subscription.as_deref().unwrap_or("-"));
    let mut line = format!("{:.0}  {kind:23}  {about:12}  by {}", event.at, event.actor);
    for (name, value) in event.detail.as_object().into_iter().flatten() {
        match value.as_str() {
            _ if value.is_null() || (name == "in_progress" && value == false) => {}
            Some(word) if !word.contains([' ', '"']) => line += &format!("  {name}={word}"),
            _ => line += &format!("  {name}={value}"),
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_reads_back_far_enough_for_a_late_event_and_takes_each_once() {
        let (start, mut seen) = (Instant::now(), Seen::default());
        let at = |second| Timestamp::from_second(second).unwrap();
        let after = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(seen.complete_until(start), None);
        assert!(seen.add(at(10), "old", start) && seen.add(at(100), "newest", start));
        assert_eq!((seen.complete_until(start), seen.recent.len()), (Some(at(70)), 1));

        assert!(seen.add(at(99), "late", after(1)) && !seen.add(at(100), "newest", after(1)));
        assert!(!seen.add(at(99), "late", after(2)));
        // On a quiet bus it comes to read the last event alone, and never passes it.
        assert_eq!(seen.complete_until(after(20)), Some(at(90)));
        assert_eq!(seen.complete_until(after(500)), Some(at(100)));
    }
}
