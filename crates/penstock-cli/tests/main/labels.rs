//! Labels, and lists that are narrowed by them, by a prefix and by health.

use penstock_client::{HealthState, ListFilter, Paging};
use serde_json::{Map, Value, json};

use crate::harness::{Server, eventually};
use crate::postgres::Cluster;

/// The names in a list, read two at a time.
async fn names(server: &Server, list: &str) -> String {
    let (mut names, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = server.get(&format!("/v1/{list}&limit=2{cursor}")).await;
        let items = page["items"].as_array().unwrap();
        assert!(items.len() <= 2);
        names.extend(items.iter().map(|it| it["name"].as_str().unwrap().to_owned()));
        let Some(next) = page["next"].as_str() else { return names.join(" ") };
        cursor = format!("&cursor={next}");
    }
}

#[tokio::test]
async fn lists_follow_labels_as_they_are_set_changed_and_deleted() {
    let mut server = Server::start();
    server.create_t().await;
    for (kind, base) in [("topics", json!({})), ("subscriptions", json!({"topics": ["t"]}))] {
        for (name, team) in [("a.1", "x"), ("a.2", "y"), ("a.3", "x"), ("b.1", "x"), ("b.2", "x")] {
            let mut settings = base.clone();
            settings["labels"] = json!({"team": team, "app.example/note": format!("é, {name}=")});
            server.send(&format!("PUT /v1/{kind}/{name}"), settings).await.is(201);
        }
        let found = async |server: &Server, query| names(server, &format!("{kind}?{query}")).await;
        assert_eq!(found(&server, "label=team=x").await, "a.1 a.3 b.1 b.2");
        assert_eq!(found(&server, "prefix=a.").await, "a.1 a.2 a.3");
        assert_eq!(found(&server, "prefix=b&label=team=x").await, "b.1 b.2");
        assert_eq!(found(&server, "label=team=x&label=app.example/note=%C3%A9,+a.3=").await, "a.3");
        assert_eq!(found(&server, "label=team=").await, "");

        let patch = async |name, labels| {
            server.ok(&format!("PATCH /v1/{kind}/{name}"), json!({"labels": labels})).await
        };
        let moved = patch("a.1", json!({"team": "y", "app.example/note": null})).await;
        assert_eq!(moved["labels"], json!({"team": "y"}));
        assert_eq!(patch("a.3", Value::Null).await["labels"], json!({}));
        server.ask(&format!("DELETE /v1/{kind}/b.1")).await.is(204);
        server.send(&format!("PUT /v1/{kind}/b.1"), base).await.is(201);
        for _ in 0..2 {
            assert_eq!(found(&server, "label=team=x").await, "b.2");
            assert_eq!(found(&server, "label=team=y").await, "a.1 a.2");
            server.restart();
        }
    }
}

#[tokio::test]
async fn bad_labels_and_filters_are_refused_with_their_cause() {
    let server = Server::with_t().await;
    let many =
        |count| Value::from(Map::from_iter((0..count).map(|n| (format!("n{n}"), "".into()))));
    for path in ["topics/t", "subscriptions/s"] {
        let patch = async |labels| {
            server.send(&format!("PATCH /v1/{path}"), json!({"labels": labels})).await
        };
        for (labels, phrase) in [
            (many(65), "number of labels"),
            (json!({"": "v"}), "1 to 63"),
            (json!({"a=b": "v"}), "1 to 63"),
            (json!({"n".repeat(64): "v"}), "1 to 63"),
            (json!({"n": "v".repeat(256)}), "255 bytes"),
            (json!({"n": "\u{1b}[2J"}), "control character"),
            (json!({"n": 1}), "labels.n"),
        ] {
            patch(labels).await.refused(400, phrase);
        }
        patch(many(64)).await.is(200);
    }
    for (query, phrase) in [
        ("topics?label=team", "NAME=VALUE"),
        ("topics?label=a=1&label=a=2", "given twice"),
        ("topics?prefix=orders.*", "not a pattern"),
        ("topics?health=ok", "unknown query parameter"),
        ("subscriptions?health=ill", "failing"),
    ] {
        server.ask(&format!("GET /v1/{query}")).await.refused(400, phrase);
    }
}

/// Changes things through one node, and lists them through another.
async fn check_health_lists(writer: &Server, reader: &Server) {
    writer.create_t().await;
    for n in 0..7 {
        let topics = [if n == 3 { "none.*" } else { "t" }];
        let settings = json!({"topics": topics, "labels": {"even": (n % 2 == 0).to_string()}});
        writer.send(&format!("PUT /v1/subscriptions/n{n}"), settings).await.is(201);
    }
    for n in [0, 1, 4, 6] {
        writer.ask(&format!("POST /v1/subscriptions/n{n}/pause")).await.is(200);
    }
    let found = async |query| names(reader, &format!("subscriptions?{query}")).await;
    eventually("the pauses are seen", async || found("health=paused").await == "n0 n1 n4 n6").await;
    assert_eq!(found("health=ok").await, "n2 n5 s");
    assert_eq!(found("health=ok,warning&prefix=n").await, "n2 n3 n5");
    assert_eq!(found("health=failing").await, "");
    let filter = ListFilter::default().label("even", "false");
    let filter = filter.health(HealthState::Paused).health(HealthState::Warning);
    let page = reader.client.find_subscriptions(&filter, &Paging::default()).await.unwrap();
    assert!(page.items.iter().map(|it| &it.name).eq(["n1", "n3"]));
}

#[tokio::test]
async fn a_list_by_health_misses_and_repeats_nothing_between_pages() {
    let server = Server::in_memory();
    check_health_lists(&server, &server).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn lists_are_narrowed_alike_through_another_node() {
    let cluster = Cluster::start(2).await;
    check_health_lists(&cluster.nodes[0], &cluster.nodes[1]).await;
}

#[tokio::test]
async fn the_command_line_sets_lists_exports_and_applies_labels() {
    let server = Server::in_memory();
    let run = |line: &str| server.cli(&Vec::from_iter(line.split(' ')));
    run("topic create t --label team=shop").succeeded();
    run("sub create a --topics t --label app.example/customer=acme --label plan=pro").succeeded();
    run("sub create b --topics t --label plan=pro").succeeded();
    run("sub update b --label plan=free --remove-label gone").succeeded();
    run("sub update b --label plan=free --remove-label plan").failed(2, &["the same label"]);
    run("sub update b --label plan").failed(2, &["NAME=VALUE"]);
    assert!(run("topic show t").succeeded().stdout.contains("team=shop"));
    assert!(run("sub show b").succeeded().stdout.contains("plan=free"));
    let listed = run("sub list --label plan=pro --health ok,paused --json").succeeded().json();
    assert_eq!((&listed[0]["name"], &listed[1]), (&json!("a"), &Value::Null));
    assert!(run("topic list --prefix u").succeeded().stderr.contains("No topic matches"));

    let exported = run("export").succeeded().stdout;
    assert!(exported.contains(r#"labels."app.example/customer" = "acme""#), "{exported}");
    run("sub update a --remove-label plan").succeeded();
    run("topic update t --clear labels").succeeded();
    let applied = server.cli_with_input(&["apply", "-"], &exported).succeeded().stdout;
    assert!(applied.contains("labels.plan") && applied.contains("labels.team"), "{applied}");
    assert_eq!(run("export").succeeded().stdout, exported);
}
