//! `penstock-client` against the real server.

use penstock_client::{
    Browse, Category, DeadLetterFilter, ErrorKind, Message, Nack, Paging, Pull, Settle,
    TopicSettings, TraceState,
};
use serde_json::json;

use crate::fixtures::quick;
use crate::harness::{Server, eventually};

#[tokio::test]
async fn every_payload_is_the_same_in_a_pull_a_browse_and_a_trace() {
    let server = Server::in_memory().with_orders(quick()).await;
    let key = "a&b=c /é";
    for (payload, content_type) in [
        (
            "{\"z\": 1.10,\n\"a\": 9007199254740993, \"s\": \"\u{2028}🦀\"}".as_bytes(),
            "application/json",
        ),
        (b"null", "application/json"),
        (b"{}", "application/vnd.order+json"),
        (b"\x00\xff", "application/octet-stream"),
        (b"", "text/plain"),
    ] {
        let message =
            Message::bytes(payload, content_type).unwrap().key(key).header("X-Mixed", "é\n");
        let id = server.client.publish("orders", &message).await.unwrap().id;
        let (browse, paging) = (Browse::default().key(key), Paging::default());
        for received in [
            server.take(1).await.remove(0).message,
            server.client.browse("orders", &browse, &paging).await.unwrap().items.pop().unwrap(),
            server.client.trace(&id).await.unwrap().message,
        ] {
            assert_eq!((received.payload(), &*received.content_type), (payload, content_type));
            assert_eq!((&received.id, &*received.headers["X-Mixed"]), (&id, "é\n"));
        }
    }
}

#[tokio::test]
async fn put_replaces_settings_and_patch_merges_them() {
    let server = Server::in_memory().with_orders(quick()).await;
    let client = &server.client;
    client.put_topic("orders", &TopicSettings::default().max_bytes(1 << 30)).await.unwrap();
    let topic = client.patch_topic("orders", &json!({"ordered": true})).await.unwrap();
    assert_eq!(topic.settings, TopicSettings::default().max_bytes(1 << 30).ordered(true));
    client.put_subscription("s", &quick().subscriber("team"), false).await.unwrap();
    assert_eq!(client.subscriber("team").await.unwrap().active_subscriptions, 1);
}

#[tokio::test]
async fn dead_letters_are_listed_retried_resolved_and_discarded() {
    let server = Server::in_memory().with_orders(quick()).await;
    let client = &server.client;
    server.publish_numbers(3, None).await;
    for _ in 0..3 {
        let delivery = client.pull("s", &Pull::default().max(1)).await.unwrap().messages.remove(0);
        let nack = Nack::new(delivery.receipt).reason("no").dead_letter(true);
        client.settle("s", &Settle::default().nack(nack)).await.unwrap();
    }
    let filter = DeadLetterFilter::default().subscription("s").category(Category::Rejected);
    let list = async || client.dead_letters(&filter, &Paging::default()).await.unwrap().items;
    let entries = list().await;
    assert_eq!(client.dead_letter(&entries[0].id).await.unwrap().reason, "no");

    let only = |index: usize| DeadLetterFilter::default().ids([&entries[index].id]);
    assert_eq!(client.resolve_dead_letters(&only(0)).await, Ok(1));
    assert_eq!(client.discard_dead_letters(&only(1)).await, Ok(1));
    assert_eq!(client.retry_dead_letters(&filter).await, Ok(1));
    assert_eq!(server.take(1).await[0].message.id, entries[2].message.id);
    eventually("no dead letter is left", async || list().await.is_empty()).await;
    let trace = client.trace(&entries[1].message.id).await.unwrap();
    assert_eq!(trace.steps[0].state, TraceState::Discarded);
    assert_eq!(client.dead_letter(&entries[0].id).await.unwrap_err().kind(), ErrorKind::NotFound);
}
