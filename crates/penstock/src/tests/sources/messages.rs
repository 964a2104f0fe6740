//! What a request that is rightly signed becomes.

use serde_json::json;

use super::*;

const EVENT: &str =
    " {\"id\": \"e1\",\n \"event_id\": \"e1\", \"type\": \"paid\", \"data\": {\"customer\": 7}} ";

#[tokio::test]
async fn each_providers_event_is_stored_once_byte_for_byte_with_its_type_and_key() {
    for provider in PROVIDERS {
        let mut rig = rig_with(source(provider).key_field("data.customer")).await;
        let first = Request::signed(provider, SECRET, now(&rig), EVENT).store(&rig, "in").await;
        rig.cut_power(1).await;
        let again = Request::signed(provider, SECRET, now(&rig) + 9, EVENT).store(&rig, "in").await;
        assert_eq!((first.duplicate, again.duplicate, again.id), (false, true, first.id));
        assert_eq!(counts(&rig, "in").await.duplicate, 1);

        let delivery = rig.one("s").await;
        assert_eq!(delivery.payload(), EVENT.as_bytes());
        let message = serde_json::to_value(&*delivery).unwrap();
        assert_eq!([&message["event_type"], &message["key"]], ["paid", "7"], "{provider}");
        assert_eq!(message["headers"], json!({"source": "in", "source-event-id": "e1"}));
    }
}

#[tokio::test]
async fn one_id_at_two_sources_and_from_a_publisher_is_three_events() {
    let rig = rig_with(source(Provider::GitHub)).await;
    rig.put_source("in2", source(Provider::GitHub)).await.unwrap();
    for guess in ["e1", "in:e1"] {
        rig.send(number(0).idempotency_key(guess)).await;
    }
    for name in ["in", "in2"] {
        assert!(!github("1").store(&rig, name).await.duplicate);
    }
    rig.delete_source("in").await.unwrap();
    rig.put_source("in", source(Provider::GitHub)).await.unwrap();
    assert!(github("1").store(&rig, "in").await.duplicate);
}

#[tokio::test]
async fn a_redelivery_is_stored_again_under_another_key_or_topic_or_after_the_window() {
    let rig = rig_with(source(Provider::GitHub)).await;
    rig.put_topic("u", topic()).await.unwrap();
    let elsewhere = SourceSettings::new("u", Provider::GitHub, [SECRET]);
    for settings in [source(Provider::GitHub), source(Provider::GitHub).key_field("id"), elsewhere]
    {
        rig.put_source("in", settings).await.unwrap();
        assert!(!github(EVENT).store(&rig, "in").await.duplicate);
        assert!(github(EVENT).store(&rig, "in").await.duplicate);
    }
    rig.pass(11 * MINUTE).await;
    assert!(!github(EVENT).store(&rig, "in").await.duplicate);
}

#[tokio::test]
async fn an_odd_body_is_stored_as_it_is_without_what_cannot_be_read_from_it() {
    let rig = rig_with(source(Provider::Stripe).key_field("k")).await;
    let long = "x".repeat(2000);
    let (json, form, opaque) =
        ("application/json", "application/x-www-form-urlencoded", "application/octet-stream");
    for (body, stated, stored) in [
        (json!({"id": long, "type": long, "k": long}).to_string().into_bytes(), form, json),
        (br#"{"id": null, "type": "", "k": {}}"#.to_vec(), json, json),
        (b"[]".to_vec(), json, json),
        ("\u{feff}{\"k\": 1}".into(), json, opaque),
        (["[".repeat(500), "]".repeat(500)].concat().into_bytes(), json, opaque),
        (b"\"\xff\"".to_vec(), json, opaque),
        (b"payload=1".to_vec(), form, form),
        (Vec::new(), "é", opaque),
    ] {
        let request = Request::signed(Provider::Stripe, SECRET, now(&rig), &body);
        request.with("content-type", stated).store(&rig, "in").await;
        let delivery = rig.one("s").await;
        assert_eq!(delivery.payload(), body);
        let message = serde_json::to_value(&*delivery).unwrap();
        assert_eq!(message["content_type"], stored);
        assert!(message["key"].is_null() && message["event_type"].is_null(), "{message}");
    }
}

#[tokio::test]
async fn slacks_challenge_is_echoed_only_if_it_is_signed_and_its_type_is_the_inner_one() {
    let rig = rig_with(source(Provider::Slack)).await;
    let signed = |secret, body| Request::signed(Provider::Slack, secret, now(&rig), body);
    let check = r#"{"type": "url_verification", "challenge": "abc"}"#;
    assert_eq!(signed(SECRET, check).send(&rig, "in").await, Ok(Received::Challenge("abc".into())));
    refused(
        signed(OTHER_SECRET, check).send(&rig, "in").await,
        ErrorKind::Unauthenticated,
        "match",
    );
    assert_eq!(rig.retained().await, 0);

    let event = r#"{"type": "event_callback", "event": {"type": "message"}, "challenge": "x"}"#;
    signed(SECRET, event).store(&rig, "in").await;
    assert_eq!(serde_json::to_value(&*rig.one("s").await).unwrap()["event_type"], "message");
}

#[tokio::test]
async fn what_the_topic_does_not_take_is_refused_and_counted() {
    let rig = rig_with(source(Provider::GitHub)).await;
    rig.put_topic("t", topic().ordered(true)).await.unwrap();
    assert!(rig.source("in").await.unwrap().warnings[0].contains("key_field is not set"));
    refused(github("1").send(&rig, "in").await, ErrorKind::InvalidArgument, "needs a key");
    rig.put_topic("t", topic().max_bytes(1)).await.unwrap();
    refused(github("1").send(&rig, "in").await, ErrorKind::DiskFull, "max_bytes");
    let counts = counts(&rig, "in").await;
    assert_eq!([counts.accepted, counts.invalid, counts.failed], [0, 1, 1]);
}
