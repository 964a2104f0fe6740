//! What `PUT`, `PATCH` and lists do with topics and subscriptions.

use serde_json::{Value, json};

use crate::harness::Server;

#[track_caller]
fn assert_has(actual: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(field), Some(value), "{field}");
    }
}

#[tokio::test]
async fn put_creates_then_replaces_and_an_omitted_setting_takes_its_default() {
    let server = Server::in_memory();
    let created =
        server.send("PUT /v1/topics/t", json!({"ordered": true, "retention": "1h"})).await.is(201);
    let topic = server.ask("PUT /v1/topics/t").await.is(200).json();
    assert_eq!(topic["id"], created.json()["id"]);
    assert_has(&topic, json!({"name": "t", "partitions": 4, "ordered": false, "retention": "7d"}));
    assert_has(&topic, json!({"max_bytes": null, "dedup_window": "10m", "schema": null}));

    let put = async |settings| server.send("PUT /v1/subscriptions/s", settings).await;
    put(json!({"topics": ["t"], "subscriber": "x", "filter": "true", "max_per_key": 9}))
        .await
        .is(201);
    let reply = put(json!({"topics": ["t"]})).await.is(200).json();
    assert_has(&reply, json!({"subscriber": "s", "start": "latest", "filter": null, "after": []}));
    assert_has(
        &reply,
        json!({"ack_timeout": "30s", "max_in_flight": 1000, "max_per_key": 1, "hold_key": true}),
    );
    assert_has(&reply, json!({"matching_topics": ["t"], "paused": false, "warnings": []}));
    assert_eq!(
        reply["retry"],
        json!({"max_attempts": 8, "initial_backoff": "1s", "max_backoff": "5m"})
    );
}

#[tokio::test]
async fn what_get_returns_can_be_put_back_after_a_restart() {
    let mut server = Server::start();
    server.create_t().await;
    let topic = json!({"partitions": 2, "ordered": true, "retention": "1h30m", "max_bytes": u64::MAX,
        "schema": {"enum": [null, 0.1]}});
    let subscription = json!({"topics": ["u", "v.**"], "subscriber": "x", "start": "2020-01-02T03:04:05.678+01:00",
        "event_types": ["a"], "filter": "key == 'k'", "body_pattern": ".*", "after": ["s"],
        "ack_timeout": "1500ms", "retry": {"max_attempts": 2}, "hold_key": false});
    server.send("PUT /v1/topics/u", topic).await.is(201);
    server.send("PUT /v1/subscriptions/next", subscription).await.is(201);
    server.ask("POST /v1/subscriptions/next/pause").await.is(200);
    for path in ["/v1/topics/u", "/v1/subscriptions/next"] {
        let got = server.ask(&format!("GET {path}")).await.is(200);
        server.restart();
        let put = server.send_bytes(&format!("PUT {path}"), &[], got.body.clone()).await.is(200);
        assert_eq!(put.json(), got.json());
    }
}

#[tokio::test]
async fn patch_merges_and_null_restores_a_default_but_a_schema_is_replaced_whole() {
    let server = Server::with_t().await;
    let patch =
        async |path, patch| server.send(&format!("PATCH /v1/{path}"), patch).await.is(200).json();
    patch(
        "subscriptions/s",
        json!({"filter": "true", "retry": {"max_attempts": 2, "max_backoff": "9s"}}),
    )
    .await;
    let reply =
        patch("subscriptions/s", json!({"ack_timeout": null, "retry": {"max_backoff": null}}))
            .await;
    assert_has(&reply, json!({"topics": ["t"], "filter": "true", "ack_timeout": "30s"}));
    assert_has(&reply["retry"], json!({"max_attempts": 2, "max_backoff": "5m"}));

    patch("topics/t", json!({"schema": {"required": ["a"]}})).await;
    let reply = patch("topics/t", json!({"schema": {"const": null}})).await;
    assert_has(&reply, json!({"partitions": 1, "schema": {"const": null}}));
    assert_has(
        &patch("topics/t", json!({"ordered": true})).await,
        json!({"schema": {"const": null}}),
    );
    assert_has(&patch("topics/t", json!({"schema": null})).await, json!({"schema": null}));
}

#[tokio::test]
async fn a_patch_that_clears_a_misspelt_field_is_refused_at_any_depth() {
    let server = Server::with_t().await;
    for (patch, phrase) in [
        (json!({"filtr": null}), "filtr"),
        (json!({"retry": {"attempts": null}}), "retry.attempts"),
    ] {
        server.send("PATCH /v1/subscriptions/s", patch).await.refused(400, phrase);
    }
    let hook = json!({"url": format!("{}/hook", server.url), "headers": {"a": "1", "b": "2"}});
    server.send("PATCH /v1/subscriptions/s", json!({"webhook": hook})).await.is(200);
    let cleared = json!({"webhook": {"headers": {"a": null, "never-set": null}}});
    let reply = server.send("PATCH /v1/subscriptions/s", cleared).await.is(200).json();
    assert!(reply["webhook"]["headers"].as_object().unwrap().keys().eq(["b"]));
}

#[tokio::test]
async fn a_list_comes_in_pages_that_survive_a_deletion() {
    let server = Server::in_memory();
    for name in ["c", "a", "d", "b"] {
        server.ask(&format!("PUT /v1/topics/{name}")).await.is(201);
    }
    let names = |page: &Value| {
        Value::from_iter(page["items"].as_array().unwrap().iter().map(|it| it["name"].clone()))
    };
    let first = server.ask("GET /v1/topics?limit=2").await.json();
    assert_eq!(names(&first), json!(["a", "b"]));
    server.ask("DELETE /v1/topics/b").await.is(204);
    let next = format!("GET /v1/topics?limit=2&cursor={}", first["next"].as_str().unwrap());
    let second = server.ask(&next).await.json();
    assert_eq!((names(&second), &second["next"]), (json!(["c", "d"]), &Value::Null));
}

#[tokio::test]
async fn a_count_may_be_written_with_a_point_but_an_object_not_as_an_array() {
    let server = Server::in_memory();
    let topic = r#"{"partitions": 2.0, "schema": {"minimum": 1.0}}"#;
    let created = server.request("PUT", "/v1/topics/t", topic).await.json();
    assert_eq!((&created["partitions"], &created["schema"]["minimum"]), (&json!(2), &json!(1.0)));
    assert_eq!(server.request("PUT", "/v1/topics/u", r#"{"partitions": 2.5}"#).await.status, 400);

    let put = async |body| server.request("PUT", "/v1/subscriptions/s", body).await;
    let refused = put(r#"{"topics": ["t"], "retry": []}"#).await.json();
    assert_eq!(refused["detail"], r#""retry" must be an object"#);
    assert_eq!(put(r#"{"topics": ["t"], "retry": {"max_attempts": 1e1}}"#).await.status, 201);
    let pull = r#"{"max": 5.0, "wait": "0s"}"#;
    assert_eq!(server.request("POST", "/v1/subscriptions/s/pull", pull).await.status, 200);
}

#[tokio::test]
async fn a_manifest_has_room_for_thousands_of_webhooks_and_names_the_one_at_fault() {
    let server = Server::with_t().await;
    let manifest = |count, settings: &Value| {
        let all = (0..count).map(|n| (format!("n{n}"), settings.clone()));
        json!({"dry_run": true, "subscriptions": serde_json::Map::from_iter(all)})
    };
    let webhook = json!({"url": server.url, "headers": {"a": "x".repeat(200)}});
    let mut large = manifest(10_000, &json!({"topics": ["t"], "webhook": webhook}));
    large["subscriptions"]["n9999"]["retry"] = json!({"attempts": 1});
    server.send("POST /v1/apply", large).await.refused(400, "subscriptions.n9999.retry.attempts");
    for (body, status, phrase) in [
        (manifest(20_001, &json!({})), 413, "20000 subscriptions"),
        (manifest(1, &json!({"after": vec![0; 200_001]})), 413, "200000 JSON values"),
        (manifest(1, &json!([])), 400, "must be an object"),
        (json!({"subscriptions": []}), 400, "subscriptions"),
        (json!({"prun": true}), 400, "prun"),
    ] {
        server.send("POST /v1/apply", body).await.refused(status, phrase);
    }
}
