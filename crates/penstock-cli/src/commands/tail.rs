//! `penstock tail`

use std::io::{self, Write};
use std::time::Duration;

use penstock_client::{Browse, Client, Filtered, Paging, Timestamp};
use penstock_core::limits;

use crate::connection::{Connection, patiently};
use crate::failure::Outcome;
use crate::message_lines::Format;
use crate::output;
use crate::times::parse_time;
use crate::units::format_count;

const POLL: Duration = Duration::from_millis(200);

/// Print a topic's messages as they are published, consuming nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock tail orders
  penstock tail orders --since 10m --key order-7 --json
  penstock tail orders --no-follow --filter 'payload.total > 100'
  penstock tail orders --since 2026-12-25 --no-follow > orders.jsonl")]
pub struct Args {
    /// The topic
    topic: String,
    /// Begin at this time and not now: 2h (ago), 2026-12-25, '2026-12-25 14:00' (local) or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only messages with this key
    #[arg(long)]
    key: Option<String>,
    /// Only messages that this CEL filter matches, as a subscription's would
    #[arg(long, value_name = "CEL")]
    filter: Option<String>,
    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop at the newest message; without --since, begin at the oldest
    #[arg(long)]
    no_follow: bool,
    /// Print each whole message as JSON, not only its payload
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| tail(&client, &args).await)
}

async fn tail(client: &Client, args: &Args) -> Outcome {
    let (topic, format) = (&args.topic, Format::new(args.json));
    let (mut browse, mut paging) = (Browse::default().follow(!args.no_follow), Paging::default());
    (browse.since, browse.key) = (args.since, args.key.clone());
    browse.filter = args.filter.clone();
    if browse.follow && args.since.is_none() {
        // Asking for what lies past every message finds the end, whatever the two clocks say.
        let end = client.browse(topic, &browse.clone().since(Timestamp::MAX), &paging).await?;
        paging.cursor = end.next;
        output::status(format_args!(
            "Waiting for messages on {topic}; --since 10m shows earlier ones."
        ));
    }
    let mut left = args.count.unwrap_or(u64::MAX);
    let mut tally = FilterTally::default();
    while left > 0 {
        paging.limit = left.min(limits::PAGE_ITEMS as u64) as usize;
        let next = async || client.browse(topic, &browse, &paging).await;
        let is_following = browse.follow && paging.cursor.is_some();
        let page = if is_following { patiently(next, output::warn).await } else { next().await }?;
        let mut text = Vec::new();
        page.items.iter().try_for_each(|message| format.append(message, message, &mut text))?;
        let mut stdout = io::stdout();
        stdout.write_all(&text).and_then(|()| stdout.flush()).map_err(output::write_failure)?;
        left = left.saturating_sub(page.items.len() as u64);
        let is_at_end =
            page.items.is_empty() && page.filtered.as_ref().is_none_or(|it| it.examined == 0);
        page.filtered.iter().for_each(|filtered| tally.add(page.items.len(), filtered));
        paging.cursor = page.next;
        match paging.cursor {
            None => break,
            Some(_) if browse.follow && is_at_end => tokio::time::sleep(POLL).await,
            Some(_) => {}
        }
    }
    if args.filter.is_some() {
        tally.report();
    }
    Ok(())
}

/// What a filter has met so far.
#[derive(Default)]
struct FilterTally {
    examined: u64,
    matched: u64,
    errors: u64,
}

impl FilterTally {
    /// It warns of the first error at once, since a tail that follows may never reach its report.
    fn add(&mut self, matched: usize, filtered: &Filtered) {
        if let Some(id) = filtered.first_error_id.as_ref().filter(|_| self.errors == 0) {
            output::warn(format_args!(
                "the filter could not be evaluated on message {id}: a header or field is missing, \
                 or has another type; such messages do not match"
            ));
        }
        self.examined += filtered.examined;
        self.matched += matched as u64;
        self.errors += filtered.errors;
    }

    fn report(&self) {
        let [examined, matched, errors] =
            [self.examined, self.matched, self.errors].map(format_count);
        output::status(format_args!(
            "The filter matched {matched} of {examined}, and could not be evaluated on {errors}."
        ));
    }
}
