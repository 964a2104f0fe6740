//! The outbox, with a real PostgreSQL. Its tests are named for it, so that `scripts/test` runs them.

mod postgres_failures;
mod postgres_rows;

use penstock_client::{Client, SubscriptionSettings, TopicSettings};
use tokio_postgres::NoTls;

use crate::harness::{Process, Server, eventually};
use crate::postgres::Postgres;

/// A bus with the topic `orders`, and a database with the table.
struct Outbox {
    bus: Server,
    database: Postgres,
    url: String,
    sql: tokio_postgres::Client,
}

impl Outbox {
    async fn start(settings: SubscriptionSettings) -> Self {
        Self::start_in("UTF8", settings).await
    }

    async fn start_in(encoding: &str, settings: SubscriptionSettings) -> Self {
        let database = Postgres::start();
        let mut url = database.url();
        if encoding != "UTF8" {
            database.sql(&format!(
                "CREATE DATABASE app ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
            ));
            url = format!("postgres://postgres@127.0.0.1:{}/app", database.port());
        }
        let bus = Server::start().with_orders(settings).await;
        let outbox = Self { sql: connect(&url).await, bus, database, url };
        let schema = outbox.bus.cli(&["outbox", "schema"]).succeeded().stdout;
        outbox.run(&schema.repeat(2)).await;
        outbox
    }

    fn relay(&self) -> Relay {
        self.relay_with(&self.url, &[])
    }

    fn relay_with(&self, from: &str, flags: &[&str]) -> Relay {
        let args = ["outbox", "relay", "--from", from, "--metrics", "127.0.0.1:0"];
        Relay(self.bus.spawn(&[&args, flags].concat()))
    }

    async fn run(&self, sql: &str) {
        self.sql.batch_execute(sql).await.unwrap();
    }

    /// Inserts rows whose payloads are the numbers `n` of a range. `key` is SQL.
    async fn insert(&self, topic: &str, key: &str, first: u32, last: u32) {
        self.run(&format!(
            "INSERT INTO penstock_outbox (topic, key, payload)
            SELECT '{topic}', {key}, to_json(n) FROM generate_series({first}, {last}) n"
        ))
        .await;
    }

    async fn count(&self, condition: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM penstock_outbox WHERE {condition}");
        self.sql.query_one(&sql, &[]).await.unwrap().get(0)
    }

    async fn until_count(&self, condition: &str, count: i64) {
        let what = format!("{count} rows have {condition}");
        eventually(&what, async || self.count(condition).await == count).await;
    }

    async fn add_topic(&self, name: &str) {
        self.bus.client.create_topic(name, &TopicSettings::default()).await.unwrap();
    }
}

async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, driver) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(driver);
    client
}

struct Relay(Process);

impl Relay {
    async fn until_logged(&self, phrase: &str) {
        eventually(phrase, async || self.0.stderr().contains(phrase)).await;
    }

    async fn get(&self, path: &str) -> (u16, String) {
        self.until_logged("serving metrics").await;
        let log = self.0.stderr();
        let address = log.split_once("address=").unwrap().1.lines().next().unwrap();
        let pool =
            hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new());
        let url = format!("http://{address}{path}").parse().unwrap();
        let reply = pool.build_http::<String>().get(url).await.unwrap();
        let status = reply.status().as_u16();
        let body = http_body_util::BodyExt::collect(reply).await.unwrap().to_bytes();
        (status, String::from_utf8(body.into()).unwrap())
    }

    async fn metric(&self, name: &str) -> Option<f64> {
        metric(&self.get("/metrics").await.1, name)
    }

    async fn until_metric(&self, name: &str, value: f64) {
        eventually(name, async || self.metric(name).await == Some(value)).await;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("A relay's log:\n{}", self.0.stderr());
        }
    }
}

fn metric(text: &str, name: &str) -> Option<f64> {
    let prefix = format!("penstock_outbox_{name} ");
    text.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
}

/// The keys and numbers that a topic holds, each key's in order.
async fn stored(client: &Client, topic: &str) -> Vec<(Option<String>, u32)> {
    let mut paging = penstock_client::Paging::default().limit(1000);
    let mut messages = Vec::new();
    loop {
        let page = client.browse(topic, &Default::default(), &paging).await.unwrap();
        messages.extend(page.items);
        paging.cursor = page.next;
        if paging.cursor.is_none() {
            break;
        }
    }
    messages.sort_by_key(|message| (message.key.clone(), message.sequence));
    messages.iter().map(|message| (message.key.clone(), message.json().unwrap())).collect()
}

async fn numbers(client: &Client, topic: &str) -> Vec<u32> {
    stored(client, topic).await.into_iter().map(|(_, number)| number).collect()
}
