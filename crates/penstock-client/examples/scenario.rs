//! A worker and a publisher that do as their input says, for the scenarios in `clients/scenarios`.
//!
//! ```sh
//! scenario work SUBSCRIPTION CONCURRENCY STOP_TIMEOUT_SECONDS
//! scenario publish TOPIC TIMEOUT_SECONDS
//! ```

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::exit;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock_client::{Client, Delivery, HandlerError, Message, RawJson, WorkerError};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// What a payload asks of the handler.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Orders {
    sleep: f64,
    block: f64,
    until: Option<PathBuf>,
    until_lost: bool,
    fail: u32,
    retry_after: Option<f64>,
    reject: Option<String>,
    result: Option<RawJson>,
}

#[derive(Deserialize)]
struct Line {
    payload: Option<RawJson>,
    payload_base64: Option<String>,
    content_type: Option<String>,
    key: Option<String>,
    traceparent: Option<String>,
    tracestate: Option<String>,
    baggage: Option<String>,
}

fn say(event: Value) {
    println!("{event}");
}

// With one thread, a handler that blocks stops the whole runtime.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut builder = Client::builder(env::var("PENSTOCK_URL")?).token(env::var("PENSTOCK_TOKEN")?);
    if let Some(file) = env::var_os("PENSTOCK_CA") {
        builder = builder.ca_pem(std::fs::read_to_string(file)?);
    }
    let client = builder.build()?;
    let seconds = |text: &str| text.parse().map(Duration::from_secs_f64);
    let args = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["work", subscription, concurrency, timeout] => {
            let worker = client.worker_with_results(subscription, handle);
            let worker = worker.concurrency(concurrency.parse()?).stop_timeout(seconds(timeout)?);
            let (event, code) = match worker.run().await {
                Ok(()) => (json!({"event": "stopped"}), 0),
                Err(WorkerError::Abandoned { .. }) => (json!({"event": "abandoned"}), 3),
                Err(error) => (json!({"event": "error", "message": error.to_string()}), 1),
            };
            say(event);
            exit(code)
        }
        ["publish", topic, timeout] => publish(&client, topic, seconds(timeout)?).await,
        _ => {
            Err("the arguments are `work SUB CONCURRENCY SECONDS`, or `publish TOPIC SECONDS`"
                .into())
        }
    }
}

async fn handle(delivery: Delivery) -> Result<Option<RawJson>, HandlerError> {
    let (id, key, attempt) = (&delivery.id, &delivery.key, delivery.attempt);
    say(json!({
        "event": "start", "id": id, "key": key, "attempt": attempt,
        "payload_base64": BASE64_STANDARD.encode(delivery.payload()), "results": delivery.results,
        "traceparent": delivery.traceparent, "tracestate": delivery.tracestate, "baggage": delivery.baggage,
    }));
    let is_object = delivery.payload().starts_with(b"{");
    let orders: Orders = delivery.json().ok().filter(|_| is_object).unwrap_or_default();
    if orders.sleep > 0.0 {
        sleep(Duration::from_secs_f64(orders.sleep)).await;
    }
    std::thread::sleep(Duration::from_secs_f64(orders.block));
    while orders.until.as_ref().is_some_and(|path| !path.exists()) {
        sleep(Duration::from_millis(10)).await;
    }
    if orders.until_lost && attempt == 1 {
        delivery.lease_lost().await;
        say(json!({"event": "lost", "id": id}));
        return Ok(None);
    }
    say(json!({"event": "end", "id": id, "key": key, "attempt": attempt}));
    if attempt <= orders.fail {
        return Err("boom".into());
    }
    if let Some(seconds) = orders.retry_after.filter(|_| attempt == 1) {
        return Err(HandlerError::retry_after(Duration::from_secs_f64(seconds), "not yet"));
    }
    orders.reject.map_or(Ok(orders.result), |reason| Err(HandlerError::reject(reason)))
}

async fn publish(client: &Client, topic: &str, timeout: Duration) -> Result<(), Box<dyn Error>> {
    let publisher = client.publisher().retry_for(timeout);
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let mut reports = JoinSet::new();
    for number in 0.. {
        let Some(text) = lines.next_line().await? else { break };
        let confirmation = publisher.enqueue(topic, message(serde_json::from_str(&text)?)?).await;
        reports.spawn(async move {
            say(match confirmation.await {
                Ok(published) => json!({"event": "published", "line": number, "id": published.id}),
                Err(failed) => json!({
                    "event": "failed", "line": number,
                    "in_doubt": failed.in_doubt, "message": failed.to_string(),
                }),
            });
        });
    }
    reports.join_all().await;
    Ok(())
}

fn message(line: Line) -> Result<Message, Box<dyn Error>> {
    let mut message = match line.payload_base64 {
        Some(text) => {
            let content_type = line.content_type.as_deref().unwrap_or("application/octet-stream");
            Message::bytes(BASE64_STANDARD.decode(text)?, content_type)?
        }
        None => Message::json(&line.payload)?,
    };
    message.key = line.key;
    message.traceparent = line.traceparent;
    message.tracestate = line.tracestate;
    message.baggage = line.baggage;
    Ok(message)
}
