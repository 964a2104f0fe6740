//! `penstock bench`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::value_parser;
use penstock_client::{Client, Message, Pull, Settle, SubscriptionSettings, TopicSettings};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::signals::Signals;
use crate::units::{format_count, parse_size};

const PULL_SIZE: usize = 1000;
const WORKERS_PER_SUBSCRIPTION: usize = 2;
/// A run fails if a subscription gets nothing for this long.
const STALL: Duration = Duration::from_secs(60);

/// Measure a server's speed, on a topic that is made for the run and deleted after it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock bench
  penstock bench --subscriptions 0 --batch 1 --publishers 64 --messages 100000")]
pub struct Args {
    #[command(flatten)]
    load: Load,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args, Clone)]
struct Load {
    /// How many messages to publish
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..1 << 40))]
    messages: u64,
    /// The size of each JSON payload
    #[arg(long, default_value = "256B", value_parser = parse_size)]
    size: u64,
    /// Messages per request
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u64).range(1..=10_000))]
    batch: u64,
    /// Publish requests in flight
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    publishers: u16,
    /// Subscriptions that each pull and ack every message; 0 measures publishing alone
    #[arg(long, value_name = "N", default_value_t = 1)]
    subscriptions: u16,
    /// Make each subscription come after the one before it
    #[arg(long)]
    chain: bool,
    /// Spread the messages over this many keys
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    keys: Option<u64>,
    /// Give each message an idempotency key
    #[arg(long)]
    idempotent: bool,
    /// Give each message the header region: eu
    #[arg(long)]
    header: bool,
    /// Give each subscription a filter on that header, which every message passes
    #[arg(long, requires = "header")]
    filter: bool,
}

struct Run {
    client: Client,
    load: Load,
    topic: String,
    payload: Box<RawValue>,
    next_message: AtomicU64,
}

pub fn run(args: Args) -> Outcome {
    if args.load.size.saturating_mul(args.load.batch) > penstock_core::limits::REQUEST_BYTES as u64
    {
        return Err(Failure::usage("--size times --batch is over 32 MiB, the limit of a request"));
    }
    args.connection.run(async |client| {
        let (mut signals, stamp) = (Signals::listen()?, jiff::Timestamp::now().as_microsecond());
        let (load, payload) = (args.load.clone(), payload(args.load.size as usize)?);
        let run = Arc::new(Run {
            client,
            load,
            topic: format!("bench-{stamp}"),
            payload,
            next_message: 0.into(),
        });
        run.client.create_topic(&run.topic, &TopicSettings::default()).await?;
        let measured = tokio::select! {
            measured = run.measure() => measured,
            () = signals.next() => Err(Failure::new("interrupted")),
        };
        let cleaned = run.clean_up().await;
        report(&args, measured?).and(cleaned)
    })
}

/// An order-like object, padded to a size.
fn payload(size: usize) -> Outcome<Box<RawValue>> {
    let order = |note: &str| json!({"id": 1_048_576, "customer": "c-20417", "total": 129.5, "paid": true, "note": note});
    let padding = "x".repeat(size.saturating_sub(order("").to_string().len()));
    serde_json::value::to_raw_value(&order(&padding)).map_err(Failure::new)
}

fn report(args: &Args, (publishing, whole): (Duration, Duration)) -> Outcome {
    let (messages, deliveries) =
        (args.load.messages, args.load.messages * u64::from(args.load.subscriptions));
    let rate = |count: u64, time: Duration| (count as f64 / time.as_secs_f64()) as u64;
    let (published, acked) = (rate(messages, publishing), rate(deliveries, whole));
    if args.json {
        let seconds = whole.as_secs_f64();
        return output::json(
            &json!({"messages": messages, "deliveries": deliveries, "seconds": seconds, "published_per_second": published, "acked_per_second": acked}),
        );
    }
    output::line(format_args!(
        "Published {} at {}/s",
        format_count(messages),
        format_count(published)
    ))?;
    if deliveries > 0 {
        output::line(format_args!(
            "Acked     {} at {}/s, from the first publish",
            format_count(deliveries),
            format_count(acked)
        ))?;
    }
    Ok(())
}

impl Run {
    fn subscriptions(&self) -> Vec<String> {
        (0..self.load.subscriptions).map(|number| format!("{}-{number}", self.topic)).collect()
    }

    /// How long publishing took, and how long until the last ack was confirmed.
    async fn measure(self: &Arc<Self>) -> Outcome<(Duration, Duration)> {
        let (mut workers, mut previous) = (JoinSet::new(), None);
        for name in self.subscriptions() {
            let mut settings =
                SubscriptionSettings::new([&self.topic]).subscriber("bench").max_in_flight(10_000);
            settings.filter = self.load.filter.then(|| "headers.region == 'eu'".to_owned());
            settings.after.extend(previous.replace(name.clone()).filter(|_| self.load.chain));
            self.client.create_subscription(&name, &settings).await?;
        }
        let began = Instant::now();
        for name in self.subscriptions() {
            workers.spawn(Arc::clone(self).consume(name));
        }
        let mut publishers = JoinSet::new();
        (0..self.load.publishers).for_each(|_| _ = publishers.spawn(Arc::clone(self).publish()));
        finish(publishers).await?;
        let publishing = began.elapsed();
        finish(workers).await?;
        let whole = began.elapsed();
        self.verify().await?;
        Ok((publishing, whole))
    }

    async fn publish(self: Arc<Self>) -> Outcome {
        let Load { messages, batch, keys, idempotent, header, .. } = self.load;
        let message = |number: u64| {
            let mut message = Message::raw_json(&self.payload);
            message.key = keys.map(|keys| format!("key-{}", number % keys));
            message.idempotency_key = idempotent.then(|| number.to_string());
            if header { message.header("region", "eu") } else { message }
        };
        loop {
            let first = self.next_message.fetch_add(batch, Ordering::Relaxed);
            match &(first..messages.min(first + batch)).map(message).collect::<Vec<_>>()[..] {
                [] => return Ok(()),
                [one] => drop(self.client.publish(&self.topic, one).await?),
                many => drop(self.client.publish_batch(&self.topic, many).await?),
            }
        }
    }

    async fn consume(self: Arc<Self>, name: String) -> Outcome {
        let (received, mut workers) = (Arc::new(AtomicU64::new(0)), JoinSet::new());
        for _ in 0..WORKERS_PER_SUBSCRIPTION {
            workers.spawn(Arc::clone(&self).work(name.clone(), Arc::clone(&received)));
        }
        finish(workers).await
    }

    async fn work(self: Arc<Self>, name: String, received: Arc<AtomicU64>) -> Outcome {
        let mut pull = Pull::default().max(PULL_SIZE).wait(Duration::from_millis(20));
        let mut last_message = Instant::now();
        while received.load(Ordering::Relaxed) < self.load.messages {
            let messages = self.client.pull(&name, &pull).await?.messages;
            if !messages.is_empty() {
                last_message = Instant::now();
            } else if last_message.elapsed() > STALL {
                return Err(Failure::new(format!("{name} has had no message for a minute")));
            }
            let first_tries = messages.iter().filter(|delivery| delivery.attempt == 1).count();
            received.fetch_add(first_tries as u64, Ordering::Relaxed);
            pull.ack = messages.into_iter().map(|delivery| delivery.receipt).collect();
        }
        let last_acks = pull.ack.into_iter().fold(Settle::default(), Settle::ack);
        Ok(self.client.settle(&name, &last_acks).await.map(drop)?)
    }

    /// A rate counts only if the server agrees that it all happened.
    async fn verify(&self) -> Outcome {
        let mut counts = vec![self.client.topic(&self.topic).await?.stats.message_count];
        for name in self.subscriptions() {
            counts.push(self.client.subscription(&name).await?.stats.processed);
        }
        match counts.iter().find(|count| **count != self.load.messages) {
            Some(count) => Err(Failure::new(format!(
                "the server counts {count} of {} messages",
                self.load.messages
            ))),
            None => Ok(()),
        }
    }

    async fn clean_up(&self) -> Outcome {
        for name in self.subscriptions().iter().rev() {
            // The run may have ended before it was made.
            let _ = self.client.delete_subscription(name, true).await;
        }
        Ok(self.client.delete_topic(&self.topic, true).await?)
    }
}

async fn finish(mut tasks: JoinSet<Outcome>) -> Outcome {
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(Failure::new)??;
    }
    Ok(())
}
