use penstock_client::{Browse, Client, Paging, Pull};

use crate::mock::{Answer, Mock};

fn delivery(payload_field: &str) -> String {
    format!(
        r#"{{"id": "m", "topic": "t", "partition": 0, "sequence": 0, "key": null, "headers": {{}},
        "content_type": "application/json", {payload_field}, "published_at": "2026-01-01T00:00:00Z",
        "trace_id": "ab", "attempt": 1, "replay": false, "receipt": "r", "invented_later": [1]}}"#
    )
}

#[tokio::test]
async fn payloads_are_kept_byte_for_byte_and_unknown_fields_are_ignored() {
    let json = "{\"b\": 1.10,\n \"a\": 900719925474099312345678901234, \"c\": \"\\u00e9\u{2028}\"}";
    let fields =
        [&format!(r#""payload": {json}"#), r#""payload": null"#, r#""payload_base64": "AP8=""#];
    let reply = format!(r#"{{"messages": [{}], "stale": []}}"#, fields.map(delivery).join(","));
    let mock = Mock::start(move |_, _| Answer::ok(&reply));
    let deliveries = mock.client.pull("s", &Pull::default()).await.unwrap().messages;
    let payloads: Vec<_> = deliveries.iter().map(|delivery| delivery.message.payload()).collect();
    assert_eq!(payloads, [json.as_bytes(), b"null", b"\x00\xff"]);
    for (delivery, field) in deliveries.iter().zip(fields) {
        assert!(serde_json::to_string(delivery).unwrap().contains(&field.replacen(": ", ":", 1)));
    }
}

#[tokio::test]
async fn names_and_query_values_stay_text() {
    let mock = Mock::start(|_, _| Answer::ok(r#"{"items": [], "next": null}"#));
    let browse = Browse::default().key("a&b=c +é\r\n");
    mock.client.browse("x/../y?z", &browse, &Paging::default()).await.unwrap();
    let target = "/v1/topics/x%2F..%2Fy%3Fz/messages?key=a%26b%3Dc%20%2B%C3%A9%0D%0A&limit=100";
    assert!(mock.seen()[0].head.starts_with(&format!("GET {target} ")));
    mock.client.delete_topic("", true).await.unwrap_err();
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn a_server_that_is_not_penstock_is_named() {
    for status in [200, 302, 404] {
        let mock = Mock::start(move |_, _| Answer::Reply {
            status,
            header: String::new(),
            body: "<html>".to_owned(),
        });
        let error = mock.client.topic("t").await.unwrap_err();
        assert!(error.detail().contains(mock.client.url()), "{error}");
    }
}

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    for (url, cause) in [
        ("localhost:7411", "must begin with http://"),
        ("http://localhost:99999", "port"),
        ("http://localhost?x", "query"),
        ("http://local host", "is not one such as"),
        ("http://me:hunter2@localhost", "user or password"),
    ] {
        let error = Client::builder(url).build().unwrap_err();
        assert!(error.detail().contains(cause) && !error.detail().contains("hunter2"), "{error}");
    }
}

#[test]
fn the_token_is_not_in_debug_output() {
    let client = Client::builder("http://localhost").token("hunter2").build().unwrap();
    assert!(!format!("{client:?}").contains("hunter2"));
}
