//! Events posted to a subscription's `notify_url`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::fixtures::quick;
use crate::harness::{Server, eventually};
use crate::receiver::{Answer, Receiver};

#[tokio::test]
async fn notices_are_signed_in_order_and_retried_across_a_crash() {
    let is_up = Arc::new(AtomicBool::new(false));
    let switch = Arc::clone(&is_up);
    let owner = Receiver::answering(move |_| {
        let is_up = switch.load(Ordering::SeqCst);
        Answer::reply(if is_up { 200 } else { 503 }, &[], "")
    });
    let mut server =
        Server::start().with_orders(quick().notify_url(&owner.url).max_buffer(10)).await;
    let secret = server.client.secret("s").await.unwrap();
    server.client.pause("s").await.unwrap();
    owner.wait(2).await;
    server.kill();
    let refused = owner.calls().len();
    is_up.store(true, Ordering::SeqCst);
    server.restart();
    server.publish_numbers(8, None).await;

    let expected = ["subscription_created", "subscription_paused", "pressure_changed"];
    eventually("every notice arrives, in order", async || {
        let mut types: Vec<_> =
            owner.calls()[refused..].iter().map(|it| it.json()["type"].clone()).collect();
        types.dedup();
        types == expected
    })
    .await;
    for call in owner.calls() {
        assert!(call.is_signed_by(&secret));
        assert_eq!(call.header("webhook-id"), call.json()["id"].as_str());
    }
}
