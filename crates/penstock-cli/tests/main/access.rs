//! Tokens: their lives, what they reach, and what they are shown.

use std::time::Duration;

use penstock_client::Action::{Admin, Consume, Inspect, Operate, Publish, Read, Subscribe};
use penstock_client::{
    Client, ErrorKind, Message, NewToken, Paging, Pull, Rule, Settle, SubscriptionSettings,
    TokenSettings, TopicSettings,
};
use serde_json::{Value, json};

use crate::fixtures::quick;
use crate::harness::{Reply, Server, eventually};

impl Server {
    pub async fn token(&self, rules: impl IntoIterator<Item = Rule>) -> NewToken {
        self.client.create_token(&TokenSettings::new("service", rules)).await.unwrap()
    }

    pub async fn request_as(&self, token: &str, method: &str, path: &str, body: &str) -> Reply {
        let authorization = format!("Bearer {token}");
        self.request_with(method, path, &[("authorization", &authorization)], body.to_owned()).await
    }

    pub fn client_as(&self, token: &NewToken) -> Client {
        Client::builder(&self.url).token(&token.token).build().unwrap()
    }

    async fn events_of_type(&self, kind: &str) -> Vec<Value> {
        let reply = self.request("GET", &format!("/v1/events?type={kind}"), "").await;
        reply.json()["items"].as_array().unwrap().clone()
    }
}

/// Besides `orders` and `s`: the topic `payroll`, and `hidden`, which reads both.
async fn with_hidden_names() -> Server {
    let server = Server::in_memory().with_orders(quick()).await;
    server.client.create_topic("payroll", &TopicSettings::default()).await.unwrap();
    server.client.create_subscription("hidden", &SubscriptionSettings::new(["*"])).await.unwrap();
    server
}

#[tokio::test]
async fn tokens_and_revocations_survive_a_crash_and_are_events() {
    let mut server = Server::start();
    let create = |name| {
        let flags = ["--allow", "inspect,read=topic:**", "--deny", "read=topic:pay", "--json"];
        server.cli(&[&["token", "create", name], &flags[..]].concat()).succeeded().json()
    };
    let (kept, revoked) = (create("kept"), create("revoked"));
    server.cli(&["token", "revoke", revoked["id"].as_str().unwrap()]).succeeded();
    server.restart();

    let list =
        |made: &Value| server.cli(&["topic", "list", "--token", made["token"].as_str().unwrap()]);
    list(&kept).succeeded();
    list(&revoked).failed(1, &["not valid"]);
    let listed = server.cli(&["token", "list"]).succeeded().stdout;
    assert!(listed.contains("allow inspect,read=topic:**; deny read=topic:pay"), "{listed}");
    assert!(!listed.contains("revoked") && !listed.contains("pst_"), "{listed}");
    assert_eq!(server.events_of_type("token_created").await.len(), 2);
    let event = &server.events_of_type("token_revoked").await[0];
    assert_eq!((&event["actor"], &event["detail"]["id"]), (&json!("admin"), &revoked["id"]));

    server.cli(&["token", "create", "t", "--allow", "write=*"]).failed(2, &["write", "publish"]);
    server.cli(&["token", "create", "t", "--allow", "read=pay"]).failed(1, &["topic:PATTERN"]);
    server.cli(&["token", "revoke", "k0"]).failed(1, &["token list"]);
}

#[tokio::test]
async fn revoking_or_expiry_ends_a_long_poll_and_leases_nothing() {
    let server = Server::in_memory().with_orders(quick()).await;
    let settings = TokenSettings::new("worker", [Rule::allow([Consume], ["subscription:s"])]);
    let token = server.client.create_token(&settings).await.unwrap();
    let mut pull = Pull::default().wait(Duration::from_secs(60));

    // The ack that a pull carries shows when it has begun to wait.
    server.publish_numbers(1, None).await;
    let worker = server.client_as(&token);
    pull.ack = vec![worker.pull("s", &pull).await.unwrap().messages.remove(0).receipt];
    let (pulled, _) = tokio::join!(worker.pull("s", &pull), async {
        let acked = async || server.client.subscription("s").await.unwrap().stats.processed == 1;
        eventually("the pull is waiting", acked).await;
        server.client.revoke_token(&token.info.id).await.unwrap();
        server.publish_numbers(1, None).await
    });
    assert_eq!(pulled.unwrap_err().detail(), "the token was revoked");
    assert_eq!(server.take(1).await[0].attempt, 1);

    let brief = server.client.create_token(&settings.expires_in(Duration::from_secs(1))).await;
    let worker = server.client_as(&brief.unwrap());
    assert!(worker.pull("s", &pull).await.unwrap_err().detail().contains("expired"));
    let settled = async || worker.settle("s", &Settle::default()).await;
    eventually("it is refused", async || settled().await.is_err()).await;
    assert_eq!(settled().await.unwrap_err().kind(), ErrorKind::Unauthenticated);
}

#[tokio::test]
async fn a_subscription_reaches_no_further_than_whoever_changes_it() {
    let server = with_hidden_names().await;
    let resources = ["topic:orders", "topic:shop.**", "subscription:mine", "subscription:s"];
    let rules = [Rule::allow([Subscribe], resources), Rule::deny([Subscribe], ["topic:*.secret"])];
    let token = server.token(rules).await.token;
    let path = "/v1/subscriptions/mine";
    let send = async |method, body: Value| {
        server.request_as(&token, method, path, &body.to_string()).await.status
    };
    let as_admin = async |body: Value| {
        assert_eq!(server.request("PATCH", path, body.to_string()).await.status, 200);
    };
    for topic in ["*", "payroll", "absent", "shop.*", "shop.**"] {
        assert_eq!(send("PUT", json!({"topics": ["orders", topic]})).await, 403, "{topic}");
    }
    assert_eq!(send("PUT", json!({"topics": ["orders", "shop.eu.*"], "after": ["s"]})).await, 201);
    for patch in [
        json!({"after": ["hidden"]}),
        json!({"after": ["absent"]}),
        json!({"on_overflow": "reject"}),
    ] {
        assert_eq!(send("PATCH", patch.clone()).await, 403, "{patch}");
    }

    as_admin(json!({"on_overflow": "reject", "max_buffer": 100})).await;
    assert_eq!(send("PATCH", json!({"ack_timeout": "5s"})).await, 200);
    assert_eq!(send("PATCH", json!({"max_buffer": 1})).await, 403);

    for wider in [json!({"after": ["hidden"]}), json!({"after": [], "topics": ["payroll"]})] {
        as_admin(wider).await;
        assert_eq!(send("PUT", json!({"topics": ["orders"]})).await, 403);
        assert_eq!(send("DELETE", Value::Null).await, 403);
    }
    server.client.publish("payroll", &Message::json(&1).unwrap()).await.unwrap();
    as_admin(json!({"topics": ["orders"]})).await;
    assert_eq!(send("PATCH", json!({"ack_timeout": "6s"})).await, 403, "its backlog is payroll's");
    let left = server.client.pull("mine", &Pull::default()).await.unwrap().messages;
    server.client.settle("mine", &Settle::default().ack(&left[0].receipt)).await.unwrap();
    assert_eq!(send("DELETE", Value::Null).await, 204);
}

#[tokio::test]
async fn replies_name_only_what_the_token_may_inspect() {
    let server = with_hidden_names().await;
    server.client.create_subscription("wide", &SubscriptionSettings::new(["*"])).await.unwrap();
    server.client.patch_subscription("hidden", &json!({"after": ["s"]}), false).await.unwrap();
    let id = server.publish_numbers(1, None).await.remove(0);
    let resources = ["topic:orders", "subscription:s", "subscription:wide"];
    let token = server.token([Rule::allow([Inspect, Read, Subscribe], resources)]).await;
    for (method, path, status, shown) in [
        ("GET", "/v1/topics?limit=1", 200, r#""next":null"#),
        ("GET", "/v1/subscriptions?limit=2", 200, r#""next":null"#),
        ("GET", "/v1/subscriptions/wide", 200, r#""matching_topics":["orders"]"#),
        ("GET", "/v1/subscriptions/wide/checkpoints", 200, "orders"),
        ("GET", &format!("/v1/messages/{id}"), 200, "wide"),
        ("DELETE", "/v1/subscriptions/s", 409, "1 messages wait"),
    ] {
        let reply = server.request_as(&token.token, method, path, "").await;
        let text = String::from_utf8_lossy(&reply.body);
        assert!(reply.status == status && text.contains(shown), "{path}: {text}");
        assert!(!text.contains("hidden") && !text.contains("payroll"), "{path}: {text}");
    }
    let other = server.client.publish("payroll", &Message::json(&1).unwrap()).await.unwrap();
    let error = server.client_as(&token).trace(&other.id).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Forbidden && !error.detail().contains("payroll"));

    let operator = server.token([Rule::allow([Operate], ["*"])]).await;
    let paused = server.client_as(&operator).pause("s").await.unwrap();
    assert!(paused.paused && paused.settings.topics.is_empty());
}

#[tokio::test]
async fn dead_letters_are_read_and_acted_on_by_their_subscription() {
    let server = with_hidden_names().await;
    server.publish_numbers(1, None).await;
    for name in ["hidden", "s"] {
        let pulled = server.client.pull(name, &Pull::default()).await.unwrap().messages;
        let nack = json!({"nack": [{"receipt": pulled[0].receipt, "dead_letter": true}]});
        server.request("POST", &format!("/v1/subscriptions/{name}/ack"), nack.to_string()).await;
    }
    let all = async || server.request("GET", "/v1/dead-letters", "").await.json()["items"].take();
    let (theirs, ours) = (all().await[0]["id"].take(), all().await[1]["id"].take());
    let rules = [
        Rule::allow([Read, Operate], ["subscription:s"]),
        Rule::allow([Publish], ["topic:orders"]),
    ];
    let token = server.token(rules).await.token;
    let ask = async |method, path: &str, body: Value| {
        let body = body.as_object().map(|_| body.to_string()).unwrap_or_default();
        server.request_as(&token, method, &format!("/v1/dead-letters{path}"), &body).await
    };
    for path in ["", "/causes"] {
        let items = ask("GET", path, Value::Null).await.json()["items"].take();
        assert!(items[0]["subscription"] == "s" && items[1].is_null(), "{items}");
    }
    for (method, path, body) in [
        ("GET", &*format!("/{}", theirs.as_str().unwrap()), Value::Null),
        ("GET", "?subscription=absent", Value::Null),
        ("GET", "/causes?subscription=absent", Value::Null),
        ("POST", "/discard", json!({"ids": [ours, theirs]})),
        ("POST", "/resolve", json!({"topic": "orders"})),
        ("POST", "/retry", json!({"category": "rejected", "dry_run": true})),
        ("POST", "/redirect", json!({"ids": [ours], "to": "payroll"})),
        ("POST", "/redirect", json!({"ids": [ours], "to": "absent"})),
    ] {
        let reply = ask(method, path, body).await;
        assert!(
            reply.status == 403 && !reply.json().to_string().contains("hidden"),
            "{path}: {reply:?}"
        );
    }
    assert_eq!(all().await.as_array().unwrap().len(), 2);
    let moved = ask("POST", "/redirect", json!({"ids": [ours], "to": "orders"})).await;
    assert_eq!(moved.json()["count"], 1);
    assert_eq!(server.events_of_type("dead_letters_redirected").await[0]["actor"], "service");
}

#[tokio::test]
async fn an_admin_cannot_shed_its_deny_rules_through_a_new_token() {
    let server = with_hidden_names().await;
    let everything = Rule::allow([Admin], ["*"]);
    let parent = server.token([everything.clone(), Rule::deny([Inspect], ["topic:payroll"])]).await;
    let settings = TokenSettings::new("child", [everything]);
    let child = server.client_as(&parent).create_token(&settings).await.unwrap();
    let topics = server.client_as(&child).topics(&Paging::default()).await.unwrap().items;
    assert_eq!(Vec::from_iter(topics.iter().map(|topic| &topic.name)), ["orders"]);
}

#[tokio::test]
async fn a_flood_of_denials_is_a_few_events_that_count_them_all() {
    let mut server = Server::start();
    let token = server.token([Rule::allow([Publish], ["topic:orders"])]).await.token;
    for n in 0..50 {
        let path = format!("/v1/topics/other{n}/messages");
        assert_eq!(server.request_as(&token, "POST", &path, "1").await.status, 403);
        assert_eq!(server.request_as(&format!("wrong{n}"), "POST", &path, "1").await.status, 401);
    }
    // Stopping stores the repeats that are held back.
    server.terminate().succeeded();
    server.restart();
    let events = server.events_of_type("access_denied").await;
    assert!(events.len() < 50, "{events:?}");
    for actor in ["service", "anonymous"] {
        let own = events.iter().filter(|event| event["actor"] == actor);
        assert_eq!(own.map(|it| it["detail"]["count"].as_u64().unwrap()).sum::<u64>(), 50);
    }
    assert_eq!(events[0]["detail"]["request"], "POST /v1/topics/other0/messages");
}
