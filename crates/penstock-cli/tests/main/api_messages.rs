//! A message arrives as it was sent.

use serde_json::{Value, json};

use crate::harness::Server;

const PUBLISH: &str = "POST /v1/topics/t/messages";

#[tokio::test]
async fn a_payload_is_identical_in_a_pull_a_list_a_trace_and_a_dead_letter() {
    const PAYLOAD: &str =
        "{\"z\": 9007199254740993,\n \"a\":[1.10,1E400,-0], \"z\":\"\u{2028}🙂\\u00e9\\/\\ud800\"}";
    let mut server = Server::start();
    server.create_t().await;
    let id = server.send_bytes(PUBLISH, &[], PAYLOAD).await.is(200).json()["id"].clone();
    let batch = format!(r#"{{"messages": [{{"payload": {PAYLOAD}}}]}}"#);
    server.send_bytes("POST /v1/topics/t/batch", &[], batch).await.is(200);
    server.restart();
    let copies = |body: &[u8]| {
        std::str::from_utf8(body).unwrap().matches(&format!(r#""payload":{PAYLOAD},"#)).count()
    };

    for _ in 0..2 {
        let pulled = server.send("POST /v1/subscriptions/s/pull", json!({"max": 1})).await.body;
        assert_eq!(copies(&pulled), 1);
        // The payload is more than a JSON tree can hold.
        let pulled = std::str::from_utf8(&pulled).unwrap().replace(PAYLOAD, "0");
        let receipt =
            serde_json::from_str::<Value>(&pulled).unwrap()["messages"][0]["receipt"].clone();
        let nack = json!({"nack": [{"receipt": receipt, "dead_letter": true}]});
        server.send("POST /v1/subscriptions/s/ack", nack).await.is(200);
    }
    assert_eq!(copies(&server.ask("GET /v1/topics/t/messages").await.body), 2);
    assert_eq!(copies(&server.ask("GET /v1/dead-letters").await.body), 2);
    assert_eq!(
        copies(&server.ask(&format!("GET /v1/messages/{}", id.as_str().unwrap())).await.body),
        1
    );
}

#[tokio::test]
async fn the_content_type_decides_between_json_and_opaque_bytes() {
    let server = Server::with_t().await;
    for (sent, kept) in [
        (None, "application/json"),
        (Some("application/x-www-form-urlencoded"), "application/json"),
        (Some("Application/JSON; charset=utf-8"), "Application/JSON; charset=utf-8"),
        (Some("application/vnd.api+json"), "application/vnd.api+json"),
    ] {
        let headers = Vec::from_iter(sent.map(|it| ("content-type", it)));
        for bad in [&b""[..], b"a=1", b"1 2", b"\"\xff\""] {
            server.send_bytes(PUBLISH, &headers, bad).await.refused(400, "JSON");
        }
        server.send_bytes(PUBLISH, &headers, "\u{feff}[1]\r\n").await.is(200);
        let message = server.pull_one().await;
        assert_eq!((&message["payload"], &message["content_type"]), (&json!([1]), &json!(kept)));
    }
    for (bytes, base64) in [(&b"\xef\xbb\xbf\xff\0"[..], "77u//wA="), (b"", "")] {
        server.send_bytes(PUBLISH, &[("content-type", "text/plain")], bytes).await.is(200);
        let batch = json!({"messages": [{"payload_base64": base64, "content_type": "text/plain"}]});
        server.send("POST /v1/topics/t/batch", batch).await.is(200);
        for _ in 0..2 {
            let message = server.pull_one().await;
            assert_eq!(
                (message.get("payload"), &message["payload_base64"]),
                (None, &json!(base64))
            );
            assert_eq!(message["content_type"], "text/plain");
        }
    }
}

#[tokio::test]
async fn metadata_from_the_query_and_headers_reaches_the_delivery() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let server = Server::with_t().await;
    let traceparent = format!("00-{TRACE}-00f067aa0ba902b7-01");
    let headers = [
        ("idempotency-key", "once"),
        ("traceparent", &traceparent),
        ("penstock-header-city", "Zürich \"1\""),
    ];
    let line = format!("{PUBLISH}?key=a%2Bb+%22%C3%A9&event_type=paid&ttl=1h");
    let mut first = server.send_bytes(&line, &headers, "null").await.is(200).json();
    let message = server.pull_one().await;
    for (field, value) in [
        ("id", first["id"].clone()),
        ("key", json!("a+b \"é")),
        ("event_type", json!("paid")),
        ("headers", json!({"city": "Zürich \"1\""})),
        ("payload", Value::Null),
        ("trace_id", json!(TRACE)),
        ("attempt", json!(1)),
        ("replay", json!(false)),
    ] {
        assert_eq!(message.get(field), Some(&value), "{field}");
    }
    let time = |field: &str| message[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(time("expires_at").duration_since(time("published_at")).as_secs(), 3600);

    first["duplicate"] = json!(true);
    assert_eq!(server.send_bytes(&line, &headers, "2").await.json(), first);
    server.send_bytes(PUBLISH, &[("traceparent", "junk")], "3").await.is(200);
    assert_eq!(server.pull_one().await["trace_id"].as_str().unwrap().len(), 32);
}
