//! When pushes are sent, by Tokio's paused clock.
//!
//! That clock jumps to the next timer whenever every task is idle. The receiver runs on the same
//! thread as the bus, and `eventually` keeps the jumps short while bytes pass between them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, sleep};

use super::rig::*;

const BACKOFF: Duration = Duration::from_millis(20);
const ACCEPTED: &str = "HTTP/1.1 200 \r\ncontent-length: 0\r\n\r\n";

/// A webhook receiver on loopback.
struct Receiver {
    /// When each request came, and its body.
    calls: Mutex<Vec<(Instant, Vec<u8>)>>,
    /// Given the number of a request, from 0, it returns what to write back.
    reply: Box<dyn Fn(usize) -> String + Send + Sync>,
}

/// A port that refuses connections until it listens. Meanwhile nothing else can take it.
fn reserve_port() -> (TcpSocket, WebhookSettings) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    (socket, WebhookSettings::new(url).check_reachable(false))
}

impl Receiver {
    fn on(socket: TcpSocket, reply: impl Fn(usize) -> String + Send + Sync + 'static) -> Arc<Self> {
        let listener = socket.listen(1024).unwrap();
        let receiver = Arc::new(Self { calls: Mutex::default(), reply: Box::new(reply) });
        let serving = Arc::clone(&receiver);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&serving).serve(stream));
            }
        });
        receiver
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut head = String::new();
            while stream.read_line(&mut head).await.ok()? > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body).await.ok()?;
            let reply = (self.reply)(self.count());
            self.calls.lock().push((Instant::now(), body));
            stream.write_all(reply.as_bytes()).await.ok()?;
        }
    }

    fn count(&self) -> usize {
        self.calls.lock().len()
    }
}

fn pushing(webhook: WebhookSettings, most_attempts: u32) -> SubscriptionSettings {
    let retry = attempts(most_attempts).initial_backoff(BACKOFF).max_backoff(BACKOFF);
    on_t().retry(retry).webhook(webhook)
}

impl Rig {
    /// Lets time go by on both clocks. Unlike [`Rig::pass`], it stops at every timer on the way.
    async fn live_through(&self, seconds: u64) {
        for _ in 0..seconds {
            self.step_wall(1000);
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn stats_when(&self, test: impl Fn(&SubscriptionStats) -> bool) -> SubscriptionStats {
        let mut stats = SubscriptionStats::default();
        eventually("the stats of s", async || {
            stats = self.stats("s").await;
            test(&stats)
        })
        .await;
        stats
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_a_minute_with_ten_thousand_queued_leaves_no_dead_letter_and_keeps_order() {
    let (socket, webhook) = reserve_port();
    let webhook = webhook.format(WebhookFormat::Envelope).batch(25);
    let rig = Rig::new(TopicSettings::default()).await.with("s", pushing(webhook.clone(), 3)).await;
    // With no breaker, the same outage spends a thousand attempts: far more than `s` has.
    let rig = rig.with("bare", pushing(webhook.breaker(false), 1000).body_pattern("0")).await;
    rig.send_all((0..10_000).map(|n| keyed(&format!("k{}", n % 100), n))).await;
    rig.stats_when(|it| it.breaker == BreakerState::Open).await;
    rig.live_through(60).await;
    let dead = rig.dead("bare", 1).await.remove(0);
    assert_eq!((dead.category, dead.failure_count), (Category::Connection, 1000));

    let receiver = Receiver::on(socket, |_| ACCEPTED.to_owned());
    let stats = rig.stats_when(|it| it.processed == 10_000).await;
    assert_eq!((stats.failed, stats.dead_letters, stats.breaker), (0, 0, BreakerState::Closed));
    let mut next: HashMap<_, _> = (0..100).map(|key| (key, key)).collect();
    for (_, body) in receiver.calls.lock().iter() {
        let envelope: serde_json::Value = serde_json::from_slice(body).unwrap();
        for message in envelope["messages"].as_array().unwrap() {
            let n = message["payload"].as_u64().unwrap();
            assert_eq!(next.insert(n % 100, n + 100), Some(n));
        }
    }
    assert!(next.values().all(|n| *n >= 10_000), "{next:?}");
}

/// Refuses one message with these headers, and then publishes more. Returns how long the receiver
/// was left alone.
async fn quiet_after_a_refusal(headers: &'static str) -> Duration {
    let (socket, webhook) = reserve_port();
    let receiver = Receiver::on(socket, move |number| match number {
        0 => format!("HTTP/1.1 500 \r\n{headers}\r\ncontent-length: 0\r\n\r\n"),
        _ => ACCEPTED.to_owned(),
    });
    let rig = Rig::new(TopicSettings::default()).await.with("s", pushing(webhook, 3)).await;
    rig.send(number(0)).await;
    rig.stats_when(|it| it.failed == 1).await;
    rig.send_all((1..=20).map(number)).await;
    rig.stats_when(|it| it.processed == 21).await;
    let calls = receiver.calls.lock();
    calls[1].0 - calls[0].0
}

#[tokio::test(start_paused = true)]
async fn retry_after_in_seconds_stops_the_whole_subscription() {
    let quiet = quiet_after_a_refusal("retry-after: 2").await;
    assert!(quiet >= Duration::from_secs(2), "{quiet:?}");
}

#[tokio::test(start_paused = true)]
async fn retry_after_as_a_date_is_never_early() {
    let headers =
        "date: Sun, 06 Nov 1994 08:00:00 GMT\r\nretry-after: Sun, 06 Nov 1994 08:00:03 GMT";
    let quiet = quiet_after_a_refusal(headers).await;
    assert!(quiet >= Duration::from_secs(3), "{quiet:?}");
}

#[tokio::test(start_paused = true)]
async fn retry_after_that_is_junk_is_ignored() {
    for junk in ["retry-after: -3000", "retry-after: 3000.5", "retry-after: soon"] {
        let quiet = quiet_after_a_refusal(junk).await;
        assert!(quiet < MINUTE, "{junk} gave {quiet:?}");
    }
}

#[tokio::test]
async fn a_request_that_times_out_costs_exactly_one_attempt() {
    let (socket, webhook) = reserve_port();
    let receiver = Receiver::on(socket, |_| String::new());
    let rig = Rig::new(topic()).await.with("s", pushing(webhook, 3)).await;
    rig.send(number(0)).await;
    for attempt in 1..=3 {
        eventually("a request", async || receiver.count() == attempt).await;
        rig.pass(HOUR).await;
    }
    let dead = rig.dead("s", 1).await.remove(0);
    assert_eq!((dead.category, dead.failure_count), (Category::Timeout, 3));
    assert_eq!(receiver.count(), 3);
}

#[tokio::test(start_paused = true)]
async fn pushes_are_paced_under_pressure_and_the_buffer_still_drains() {
    let settings = on_t().max_in_flight(2).max_buffer(2000_u64);
    let rig = Rig::new(TopicSettings::default()).await.with("s", settings).await;
    rig.send_all((0..1750).map(number)).await;
    rig.handle("s", |_| async {
        sleep(Duration::from_millis(10)).await;
        Ok::<_, Error>(())
    });
    let paced = rig.stats_when(|it| it.pressure.throttle_rate.is_some()).await;
    // Two at a time make 200 a second, and the headroom is a quarter.
    assert!((200.0..=260.0).contains(&paced.pressure.throttle_rate.unwrap()), "{paced:?}");
    rig.stats_when(|it| it.pressure.throttle_rate.is_none() && it.processed >= 250).await;
}
