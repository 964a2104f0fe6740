//! `penstock events`.

use std::time::Duration;

use penstock_client::{Client, Event, EventFilter, EventType, Paging, Timestamp};
use penstock_core::limits;

use crate::connection::{Connection, patiently};
use crate::failure::Outcome;
use crate::output::{self, printable};
use crate::times::{format_local, parse_time};

const POLL: Duration = Duration::from_millis(500);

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
    args.connection.run(async |client| print_log(&client, &args).await)
}

async fn print_log(client: &Client, args: &Args) -> Outcome {
    let mut filter = EventFilter::default();
    filter.since = args.since;
    // A follower filters for itself: its cursor then passes the other events, which the server
    // would otherwise search again at every poll.
    if !args.follow {
        (filter.kind, filter.subscription) = (args.kind, args.subscription.clone());
    }
    let (mut paging, mut printed) = (Paging::default().limit(limits::PAGE_ITEMS), false);
    let mut page = client.events(&filter, &paging).await?;
    loop {
        for event in page.items.iter().filter(|event| args.wants(event)) {
            if args.json { output::json(event) } else { output::line(printable(&line(event))) }?;
            printed = true;
        }
        match (&page.next, args.follow) {
            (Some(_), _) => {}
            (None, true) => tokio::time::sleep(POLL).await,
            (None, false) => break,
        }
        paging.cursor = page.next.or(page.items.pop().map(|last| last.id)).or(paging.cursor);
        let next = async || client.events(&filter, &paging).await;
        page = if args.follow { patiently(next, output::warn).await } else { next().await }?;
    }
    if !printed && !args.json {
        let since = args.since.map(|time| format!(" since {}", format_local(time)));
        output::status(format_args!("No events match{}.", since.unwrap_or_default()));
    }
    Ok(())
}

impl Args {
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
