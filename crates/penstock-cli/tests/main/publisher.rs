//! What is particular to the Rust publisher. `clients/scenarios` has what all publishers must do.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use penstock_client::Message;
use tokio::time::timeout;

use crate::fixtures::{payloads, quick};
use crate::harness::{PATIENCE, Server};
use crate::proxy::{Proxy, Treat};

#[tokio::test]
async fn concurrent_publishes_keep_the_order_of_their_calls() {
    let server = Server::in_memory().with_orders(quick()).await;
    let publisher = server.client.publisher();
    // Together they are more than a topic's queue holds, so most wait for room.
    let message = Message::json(&"x".repeat(10_000)).unwrap().key("k");
    let published = join_all((0..1500).map(|_| publisher.publish("orders", message.clone()))).await;
    assert!(published.into_iter().map(|it| it.unwrap().sequence).eq(0..1500));
}

#[tokio::test]
async fn a_topic_that_hangs_takes_bounded_memory_and_stalls_no_other() {
    let server = Server::in_memory().with_orders(quick()).await;
    let proxy = Proxy::start(&server).await;
    proxy.treat(|path, _| if path.contains("hanging") { Treat::Hang } else { Treat::Pass });
    let publisher = proxy.client().publisher();
    let large = Message::json(&"x".repeat(1_000_000)).unwrap();
    let enqueue = |_| publisher.enqueue("hanging", large.clone()).now_or_never();
    assert_eq!((0..20).map_while(enqueue).count(), 8);
    publisher.publish("orders", large).await.unwrap();
}

#[tokio::test]
async fn a_flush_waits_for_all_and_messages_take_the_trace_context() {
    let server = Server::in_memory().with_orders(quick().max_per_key(2)).await;
    let [current, own] = ["1", "2"].map(|n| format!("00-{}-{}-01", n.repeat(32), n.repeat(16)));
    let context = [("traceparent", &*current), ("tracestate", "a=1"), ("baggage", "b=2")];
    let context = context.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let publisher = server.client.publisher().trace_context(move || context.clone().into());
    let message = |number: u32| Message::json(&number).unwrap().key("k");
    drop(publisher.enqueue("orders", message(0)).await);
    drop(publisher.enqueue("orders", message(1).traceparent(&own)).await);
    publisher.flush().await;
    assert_eq!(server.stored().await, 2);

    let taken = server.take(2).await;
    assert_eq!(payloads(&taken), ["0", "1"]);
    let contexts =
        taken.iter().map(|it| [&it.traceparent, &it.tracestate, &it.baggage].map(Option::as_deref));
    assert!(contexts.eq([[Some(&*current), Some("a=1"), Some("b=2")], [Some(&*own), None, None]]));
}

#[tokio::test]
async fn a_flush_holds_up_no_publish_and_waits_for_no_later_one() {
    let server = Server::in_memory().with_orders(quick()).await;
    let proxy = Proxy::start(&server).await;
    let full = Treat::Problem(429, "overloaded");
    proxy.treat(move |path, _| if path.contains("orders") { Treat::Pass } else { full });
    let publisher = proxy.client().publisher().retry_for(10 * PATIENCE);
    let message = Message::json(&1).unwrap();
    let earlier = publisher.enqueue("full", message.clone()).await;
    let mut flush = pin!(publisher.flush());
    assert!(flush.as_mut().now_or_never().is_none());
    timeout(PATIENCE, publisher.publish("orders", message.clone())).await.unwrap().unwrap();
    assert!(flush.as_mut().now_or_never().is_none());
    assert!(publisher.flush().now_or_never().is_none());

    let later = publisher.enqueue("later", message).await;
    proxy.treat(move |path, _| if path.contains("later") { full } else { Treat::Pass });
    timeout(PATIENCE, flush).await.unwrap();
    assert!(earlier.now_or_never().is_some() && later.now_or_never().is_none());
}

#[tokio::test]
async fn a_full_disk_leaves_a_message_in_doubt_and_a_full_buffer_does_not() {
    let server = Server::in_memory().with_orders(quick()).await;
    let proxy = Proxy::start(&server).await;
    let publisher = proxy.client().publisher().retry_for(Duration::ZERO);
    for (status, code, in_doubt) in [(507, "disk_full", true), (429, "overloaded", false)] {
        proxy.treat(move |_, _| Treat::Problem(status, code));
        let failed = publisher.publish("orders", Message::json(&1).unwrap()).await.unwrap_err();
        assert_eq!(failed.in_doubt, in_doubt, "{failed}");
    }
}

#[tokio::test]
async fn a_publisher_outlives_the_runtime_that_was_sending() {
    let server = Server::in_memory().with_orders(quick()).await;
    let publisher = server.client.publisher();
    let message = Message::json(&1).unwrap();
    let on_a_brief_runtime = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(publisher.enqueue("orders", message.clone()))
    };
    let queued = std::thread::scope(|scope| scope.spawn(on_a_brief_runtime).join().unwrap());
    let failed = queued.now_or_never().unwrap().unwrap_err();
    assert!(!failed.in_doubt && failed.to_string().contains("shut down"), "{failed}");
    publisher.flush().now_or_never().unwrap();
    timeout(PATIENCE, publisher.publish("orders", message)).await.unwrap().unwrap();
    assert_eq!(server.stored().await, 1);
}
