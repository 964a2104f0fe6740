//! What becomes of good rows and of bad ones.

use std::time::Duration;

use penstock_client::TopicSettings;
use serde_json::json;
use test_postgres::Bouncer;

use super::{Outbox, connect, metric, numbers};
use crate::fixtures::quick;
use crate::harness::{Server, eventually};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_column_arrives_through_pgbouncer_and_a_rollback_does_not() {
    let outbox = Outbox::start(quick()).await;
    let bouncer = Bouncer::start(&outbox.database);
    let mut relay = outbox.relay_with(&bouncer.url(), &[]);
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let payload = r#"{"z": 1.10,  "a": 9007199254740993, "é": "\ud83e"}"#;
    outbox
        .run("BEGIN; INSERT INTO penstock_outbox (topic, payload) VALUES ('orders', '0'); ROLLBACK")
        .await;
    outbox
        .run(&format!(
            r#"INSERT INTO penstock_outbox (topic, key, event_type, payload, headers, traceparent, tracestate, baggage)
            VALUES ('orders', 'ké', 'order.placed', '{payload}', '{{"Shop": "7"}}', '{trace}', 'a=1', 'b=2');
            INSERT INTO penstock_outbox (topic, payload, deliver_at) VALUES ('orders', '2', now() + '1 hour')"#
        ))
        .await;
    let message = outbox.bus.take(1).await.remove(0).message;
    assert_eq!(message.payload(), payload.as_bytes());
    assert_eq!(message.key.as_deref(), Some("ké"));
    assert_eq!(message.event_type.as_deref(), Some("order.placed"));
    assert_eq!(message.traceparent.as_deref(), Some(trace));
    assert_eq!(message.tracestate.as_deref(), Some("a=1"));
    assert_eq!(message.baggage.as_deref(), Some("b=2"));
    assert_eq!(message.headers["Shop"], "7");
    outbox.until_count("true", 0).await;
    let delayed = async || outbox.bus.client.subscription("s").await.unwrap().stats.delayed == 1;
    eventually("one is delayed", delayed).await;
    assert_eq!(outbox.bus.stored().await, 2);
    relay.0.signal("TERM");
    relay.0.finish().succeeded();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_refused_row_holds_its_key_until_it_is_cleared_or_deleted() {
    let outbox = Outbox::start(quick()).await;
    let schema = TopicSettings::default().schema(json!({"minimum": 2}));
    outbox.bus.client.create_topic("strict", &schema).await.unwrap();
    outbox.insert("strict", "'a'", 1, 2500).await;
    outbox.insert("strict", "'b'", 1, 3).await;
    outbox.insert("strict", "'c'", 7, 8).await;
    outbox.insert("later", "NULL", 1, 1500).await;
    let relay = outbox.relay();
    outbox.until_count("true", 4003).await;
    relay.until_metric("refused_rows", 1502.0).await;
    relay.until_metric("held_rows", 2501.0).await;
    assert_eq!(relay.metric("lag_seconds").await, Some(0.0));
    assert_eq!(relay.metric("healthy").await, Some(1.0));
    assert_eq!(outbox.count("error LIKE 'there is no topic%'").await, 1500);
    assert_eq!(numbers(&outbox.bus.client, "strict").await, [7, 8]);

    outbox.add_topic("later").await;
    outbox.run("DELETE FROM penstock_outbox WHERE key = 'b' AND error IS NOT NULL").await;
    outbox
        .run("UPDATE penstock_outbox SET error = NULL, payload = '9' WHERE error IS NOT NULL")
        .await;
    outbox.insert("strict", "'a'", 2501, 2501).await;
    outbox.until_count("true", 0).await;
    let expected = Vec::from_iter([9].into_iter().chain(2..=2501).chain([2, 3, 7, 8]));
    assert_eq!(numbers(&outbox.bus.client, "strict").await, expected);
    assert_eq!(numbers(&outbox.bus.client, "later").await.len(), 1500);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_can_be_no_message_holds_only_its_key() {
    let outbox = Outbox::start_in("SQL_ASCII", quick()).await;
    let bad = r"convert_from('\xff', 'SQL_ASCII')";
    let long = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)";
    let text = |bytes| format!("to_json(repeat('x', {bytes}))");
    let cases = [
        ("'orders'", "'a'", format!(r#"('"' || {bad} || '"')::json"#), "NULL", "NULL", "UTF-8"),
        ("'orders'", bad, "'0'".into(), "NULL", "NULL", "key is not UTF-8"),
        (bad, "'b'", "'0'".into(), "NULL", "NULL", "topic"),
        ("''", "'c'", "'0'".into(), "NULL", "NULL", "topic"),
        ("'orders'", "'d'", "'0'".into(), r#"'{"n": 1}'"#, "NULL", "object of strings"),
        ("'orders'", "'e'", "'0'".into(), "'[]'", "NULL", "object of strings"),
        ("'orders'", "'f'", "'0'".into(), "NULL", "'infinity'", "infinite"),
        ("'orders'", "'g'", "'0'".into(), "NULL", "'-infinity'", "infinite"),
        ("'orders'", long, "'0'".into(), "NULL", "NULL", "key"),
        ("'orders'", "'h'", text(2 << 20), "NULL", "NULL", "the limit is"),
        ("'orders'", "'i'", text(33 << 20), "NULL", "NULL", "32 MiB"),
    ];
    for (topic, key, payload, headers, time, _) in &cases {
        outbox
            .run(&format!(
                "INSERT INTO penstock_outbox (topic, key, payload, headers, deliver_at)
                VALUES ({topic}, {key}, {payload}, {headers}, {time}), ({topic}, {key}, '0', NULL, NULL)"
            ))
            .await;
    }
    outbox.insert("orders", "'good'", 1, 2).await;
    let _relay = outbox.relay();
    outbox.until_count("held", cases.len() as i64).await;
    outbox.until_count("key = 'good'", 0).await;
    for (place, (.., cause)) in cases.iter().enumerate() {
        let condition = format!("id = {} AND error LIKE '%{cause}%'", 2 * place + 1);
        assert_eq!(outbox.count(&condition).await, 1, "{condition}");
    }
    assert_eq!(numbers(&outbox.bus.client, "orders").await, [1, 2]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_encoding_is_converted_and_what_cannot_be_is_not_inserted() {
    let outbox = Outbox::start_in("WIN1252", quick()).await;
    let _relay = outbox.relay();
    outbox.insert("orders", "'€'", 1, 1).await;
    assert_eq!(outbox.bus.take(1).await[0].message.key.as_deref(), Some("€"));
    let undefined =
        "INSERT INTO penstock_outbox (topic, key, payload) VALUES ('orders', chr(129), '1')";
    outbox.sql.batch_execute(undefined).await.unwrap_err();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn held_and_locked_rows_cause_no_writes_and_stop_no_others() {
    let outbox = Outbox::start(quick()).await;
    let no_dedup = TopicSettings::default().dedup_window(Duration::ZERO);
    outbox.bus.client.create_topic("plain", &no_dedup).await.unwrap();
    outbox.insert("plain", "'locked'", 1, 1).await;
    outbox.insert("nowhere", "'locked'", 1, 3).await;
    outbox.insert("nowhere", "'free'", 1, 3).await;
    let other = connect(&outbox.url).await;
    other
        .batch_execute("BEGIN; SELECT FROM penstock_outbox WHERE id <= 2 FOR UPDATE")
        .await
        .unwrap();
    let relay = outbox.relay();
    outbox.insert("plain", "'other'", 2, 2).await;
    outbox.until_count("topic = 'plain'", 1).await;
    outbox.until_count("held", 2).await;

    // Every write takes a transaction id, and so does asking for one.
    let sql = "SELECT pg_current_xact_id()::text::bigint";
    let next_id = async || outbox.sql.query_one(sql, &[]).await.unwrap().get::<_, i64>(0);
    let before = next_id().await;
    tokio::time::sleep(Duration::from_millis(1200)).await;
    assert_eq!(next_id().await, before + 1);

    other.batch_execute("COMMIT").await.unwrap();
    outbox.until_count("topic = 'plain'", 0).await;
    relay.until_metric("refused_rows", 2.0).await;
    assert_eq!(numbers(&outbox.bus.client, "plain").await, [1, 2]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn large_payloads_are_read_a_few_at_a_time() {
    let outbox = Outbox::start(quick()).await;
    outbox
        .run(
            "INSERT INTO penstock_outbox (topic, payload)
            SELECT 'orders', to_json(repeat('x', 1000000)) FROM generate_series(1, 100)",
        )
        .await;
    let relay = outbox.relay();
    outbox.until_count("true", 0).await;
    assert_eq!(outbox.bus.stored().await, 100);
    let status = std::fs::read_to_string(format!("/proc/{}/status", relay.0.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak_kib < 90_000, "{peak_kib} KiB");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn serve_relays_once_the_table_exists_and_has_the_metrics() {
    let outbox = Outbox::start(quick()).await;
    outbox.run("ALTER TABLE penstock_outbox RENAME TO aside").await;
    let mut bus =
        Server::start_with(&["--memory", "--outbox", &outbox.url]).with_orders(quick()).await;
    let scrape = async |name| {
        metric(std::str::from_utf8(&bus.request("GET", "/metrics", "").await.body).unwrap(), name)
    };
    eventually("it says why", async || bus.log().contains("penstock outbox schema")).await;
    assert_eq!(scrape("healthy").await, Some(0.0));
    outbox.run("ALTER TABLE aside RENAME TO penstock_outbox").await;
    outbox.insert("nowhere", "'k'", 1, 1).await;
    outbox.insert("orders", "'k'", 1, 2).await;
    outbox.until_count("error IS NULL", 0).await;
    assert_eq!(numbers(&bus.client, "orders").await, [1, 2]);
    eventually("it is counted", async || scrape("refused_rows").await == Some(1.0)).await;
    assert_eq!(scrape("published_total").await, Some(2.0));
    bus.terminate().succeeded();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_held_row_is_freed_when_its_key_is_removed_or_changed() {
    let outbox = Outbox::start(quick()).await;
    let schema = TopicSettings::default().schema(json!({"minimum": 2}));
    outbox.bus.client.create_topic("strict", &schema).await.unwrap();
    outbox.insert("strict", "'a'", 1, 4).await;
    let _relay = outbox.relay();
    outbox.until_count("held", 3).await;
    for (id, key) in [(2, "NULL"), (3, "'b'")] {
        outbox.run(&format!("UPDATE penstock_outbox SET key = {key} WHERE id = {id}")).await;
        outbox.until_count(&format!("id = {id}"), 0).await;
    }
    assert_eq!(outbox.count("held").await, 1);
    outbox.run("UPDATE penstock_outbox SET key = NULL WHERE held").await;
    outbox.until_count("true", 1).await;
    assert_eq!(numbers(&outbox.bus.client, "strict").await, [2, 4, 3]);
}
