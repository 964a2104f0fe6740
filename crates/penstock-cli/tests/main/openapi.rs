//! The OpenAPI document. `scripts/fuzz-api` holds it against real requests and replies.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::fixtures::quick;
use crate::harness::Server;

async fn document(server: &Server) -> Value {
    server.request_with("GET", "/openapi.json", &[], "").await.json()
}

fn operations(document: &Value) -> Vec<(String, &str, &Value)> {
    let mut all = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let methods = methods.as_object().unwrap().iter();
        all.extend(methods.map(|(method, it)| (method.to_uppercase(), path.as_str(), it)));
    }
    all
}

fn references<'a>(value: &'a Value, found: &mut BTreeSet<&'a str>) {
    found.extend(value["$ref"].as_str());
    let members = value.as_object().into_iter().flat_map(|it| it.values());
    members.chain(value.as_array().into_iter().flatten()).for_each(|it| references(it, found));
}

#[tokio::test]
async fn every_route_is_described_once_and_every_reference_resolves() {
    let document = document(&Server::in_memory()).await;
    let operations = operations(&document);
    let described: BTreeSet<_> = operations.iter().map(|it| format!("{} {}", it.0, it.1)).collect();
    let served = penstock_server::Server::routes().into_iter();
    let served = served.map(|(method, path)| format!("{method} {}", path.replace("{*", "{")));
    assert_eq!(described, served.collect());

    let ids: BTreeSet<_> = operations.iter().map(|it| it.2["operationId"].as_str()).collect();
    assert_eq!(ids.len(), operations.len());
    for (method, path, operation) in &operations {
        let mut statuses = operation["responses"].as_object().unwrap().keys();
        assert!(statuses.any(|status| status.as_str() < "400"), "{method} {path} never succeeds");
    }
    let mut found = BTreeSet::new();
    references(&document, &mut found);
    assert!(found.contains("#/components/schemas/TopicInfo"));
    for reference in found {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
    }
}

#[tokio::test]
async fn an_ordinary_error_has_just_the_members_that_are_required() {
    let server = Server::in_memory();
    let required = document(&server).await["components"]["schemas"]["Problem"]["required"].take();
    let required: BTreeSet<String> = serde_json::from_value(required).unwrap();
    let problem = server.request("GET", "/v1/topics/missing", "").await.json();
    assert_eq!(BTreeSet::from_iter(problem.as_object().unwrap().keys().cloned()), required);
}

#[tokio::test]
async fn every_described_query_parameter_is_read() {
    let server = Server::in_memory().with_orders(quick()).await;
    let document = document(&server).await;
    for (method, path, operation) in operations(&document) {
        let parameters = operation["parameters"].as_array().unwrap().iter();
        for parameter in parameters.filter(|it| it["in"] == "query") {
            let name = parameter["name"].as_str();
            // Only a route that reads a parameter notices that it is given twice.
            let (name, path) = (name.unwrap(), path.replace("{name}", "s").replace("{id}", "s"));
            let reply = server.request(&method, &format!("{path}?{name}=&{name}="), "{}").await;
            if parameter["schema"]["type"] == "array" {
                // It may be repeated, and what is noticed is the empty value.
                reply.refused(400, &format!("query parameter {name}: "));
                continue;
            }
            let expected = format!("query parameter {name} is given twice");
            assert_eq!(reply.json()["detail"], expected, "{method} {path}");
        }
    }
}

#[tokio::test]
async fn described_defaults_are_those_that_the_server_applies() {
    let server = Server::in_memory();
    let schemas = document(&server).await["components"]["schemas"].take();
    for (schema, path, body) in [
        ("TopicSettings", "/v1/topics/t", json!({})),
        ("SubscriptionSettings", "/v1/subscriptions/s", json!({"topics": ["t"]})),
    ] {
        let created = server.request("PUT", path, body.to_string()).await.json();
        for (field, described) in schemas[schema]["properties"].as_object().unwrap() {
            if !["topics", "subscriber", "secret"].contains(&field.as_str()) {
                assert_eq!(described.get("x-default"), Some(&created[field]), "{schema}.{field}");
            }
        }
    }
}
