//! `ETag` and `If-Match`.

use penstock_client::{Client, ErrorKind};
use serde_json::{Value, json};

use crate::harness::{Reply, Server};
use crate::postgres::Cluster;
use crate::receiver::Receiver;

async fn send_if(server: &Server, line: &str, tags: &str, body: &Value) -> Reply {
    server.send_bytes(line, &[("if-match", tags)], body.to_string()).await
}

async fn tag(server: &Server, path: &str) -> String {
    let reply = server.ask(&format!("GET {path}")).await.is(200);
    assert_eq!(reply.header("etag"), reply.json()["etag"].as_str());
    reply.header("etag").unwrap().to_owned()
}

#[tokio::test]
async fn a_false_condition_changes_nothing_and_a_true_one_is_as_none() {
    let server = Server::with_t().await;
    for (path, body, patch) in [
        ("/v1/subscriptions/s", json!({"topics": ["t"]}), json!({"max_per_key": 2})),
        ("/v1/topics/t", json!({"partitions": 1, "retention": "1h"}), json!({"ordered": true})),
    ] {
        let [put, merge, delete] = ["PUT", "PATCH", "DELETE"].map(|it| format!("{it} {path}"));
        let first = tag(&server, path).await;
        let reply = send_if(&server, &put, &first, &body).await.is(200);
        let second = tag(&server, path).await;
        assert!(reply.header("etag") == Some(&second) && second != first);

        for (line, body) in [(&put, &body), (&merge, &patch), (&delete, &json!({}))] {
            send_if(&server, line, &first, body).await.refused(412, "have changed");
            for malformed in ["", second.trim_matches('"'), &format!("W/{second}")] {
                send_if(&server, line, malformed, body).await.refused(412, "with its quotes");
            }
        }
        assert_eq!(tag(&server, path).await, second);

        send_if(&server, &merge, &format!("{first}, {second}"), &patch).await.is(200);
        send_if(&server, &put, "*", &body).await.is(200);
        send_if(&server, &delete, &second, &json!({})).await.is(204);
        send_if(&server, &put, "*", &body).await.refused(412, "there is no");
        send_if(&server, &merge, "*", &patch).await.refused(404, "there is no");

        // It has the same settings, and is another one.
        server.send(&put, body).await.is(201);
        assert_ne!(tag(&server, path).await, second);
    }
}

#[tokio::test]
async fn an_old_tag_is_told_before_a_mistake_and_what_is_missing_before_its_tag() {
    let server = Server::with_t().await;
    let source = json!({"topic": "t", "verify": "github", "secrets": ["a secret of some length"]});
    server.ok("PUT /v1/sources/in", source).await;
    for path in ["/v1/topics/t", "/v1/subscriptions/s", "/v1/sources/in"] {
        let (old, mistake) = ("\"0\"", json!({"no_such_setting": 1}));
        send_if(&server, &format!("PATCH {path}"), old, &mistake).await.is(412);
        send_if(&server, &format!("PATCH {path}2"), old, &json!({})).await.is(404);
    }
}

#[tokio::test]
async fn a_tag_follows_the_settings_and_nothing_else() {
    let mut server = Server::start();
    server.create_t().await;
    let tags = async |server: &Server| {
        [tag(server, "/v1/topics/t").await, tag(server, "/v1/subscriptions/s").await]
    };
    let before = tags(&server).await;
    server.ok("POST /v1/topics/t/messages", json!(1)).await;
    server.pull_one().await;
    server.ok("POST /v1/subscriptions/s/pause", json!({})).await;
    server.ok("POST /v1/subscriptions/s/secret/rotate", json!({})).await;
    server.restart();
    assert_eq!(tags(&server).await, before);
    assert_eq!(server.items("/v1/subscriptions").await[0]["etag"], before[1]);

    // Replies show these two alike.
    let receiver = Receiver::start();
    let mut seen = Vec::new();
    for value in ["one", "two"] {
        let webhook = json!({"url": receiver.url, "headers": {"key": value}});
        let mut reply = server.ok("PATCH /v1/subscriptions/s", json!({"webhook": webhook})).await;
        seen.push(reply["etag"].take());
    }
    assert_ne!(seen[0], seen[1]);
}

/// Gives each of many writers the same tag, and checks that just one gets through.
async fn race(clients: &[Client]) {
    let receiver = Receiver::start();
    let seen = clients[0].subscription("s").await.unwrap().etag;
    let mut writers = tokio::task::JoinSet::new();
    for (n, client) in clients.iter().cycle().take(12).enumerate() {
        // The lock is given up while a new URL is checked.
        let patch = json!({"webhook": {"url": format!("{}/{n}", receiver.url)}});
        let client = client.if_match(&seen);
        writers.spawn(async move { client.patch_subscription("s", &patch, false).await });
    }
    let (won, lost): (Vec<_>, Vec<_>) =
        writers.join_all().await.into_iter().partition(Result::is_ok);
    assert_eq!(won.len(), 1);
    for outcome in lost {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PreconditionFailed);
    }
    let winner = &won[0].as_ref().unwrap().etag;
    let last = clients.last().unwrap();
    let refused = last.if_match(&seen).delete_subscription_reporting("s", true).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::PreconditionFailed);
    last.if_match(winner).delete_subscription("s", true).await.unwrap();
}

#[tokio::test]
async fn of_many_writers_with_one_tag_one_wins() {
    let server = Server::with_t().await;
    race(std::slice::from_ref(&server.client)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn of_many_writers_at_several_nodes_one_wins() {
    let cluster = Cluster::start(2).await;
    cluster.nodes[0].create_t().await;
    race(&Vec::from_iter(cluster.nodes.iter().map(|node| node.client.clone()))).await;
}
