//! Replays to a webhook.

use penstock_client::Timestamp;
use serde_json::json;

use crate::fixtures::quick;
use crate::harness::{Server, eventually};
use crate::receiver::Receiver;

#[tokio::test]
async fn a_replay_is_marked_and_changes_the_id_only_of_what_was_acked() {
    let (server, hook) = (Server::in_memory().with_orders(quick()).await, Receiver::start());
    let missed = server.publish_numbers(1, Some("k")).await.remove(0);
    let settings = quick().webhook(hook.settings()).replay_rate(1000);
    server.client.create_subscription("hook", &settings).await.unwrap();
    let acked = server.publish_numbers(1, Some("k")).await.remove(0);
    let processed = async || server.client.subscription("hook").await.unwrap().stats.processed;
    eventually("the live message is acked", async || processed().await == 1).await;

    let replay =
        json!({"subscription": "hook", "from": Timestamp::UNIX_EPOCH, "include_acked": true});
    let id = server.request("POST", "/v1/replays", replay.to_string()).await.json()["id"].clone();
    let calls = hook.wait(3).await;
    let marks: Vec<_> = calls.iter().map(|call| call.header("penstock-replay")).collect();
    assert_eq!(marks, [None, Some("true"), Some("true")]);
    let ids: Vec<_> = calls.iter().map(|call| call.header("webhook-id").unwrap()).collect();
    assert_eq!(ids, [&acked, &missed, &format!("{acked}_{}", id.as_str().unwrap())]);
}
