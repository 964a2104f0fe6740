//! Changing sources, and their secrets.

use super::*;

const KEPT: &str = SourceSettings::REDACTED;

async fn accepted_secrets(bus: &Bus) -> Vec<&'static str> {
    let mut accepted = Vec::new();
    for secret in [SECRET, OTHER_SECRET, KEPT] {
        let outcome = Request::signed(Provider::GitHub, secret, 0, "1").send(bus, "in").await;
        accepted.extend(outcome.ok().map(|_| secret));
    }
    accepted
}

#[tokio::test]
async fn a_redacted_secret_stands_for_those_that_are_stored_when_the_change_is_made() {
    let rig = rig_with(source(Provider::GitHub)).await;
    let with = |secrets: &[&str]| SourceSettings::new("t", Provider::GitHub, secrets.to_vec());
    let read_earlier = rig.source("in").await.unwrap().settings;
    assert_eq!(read_earlier, with(&[KEPT]));
    for _ in 0..2 {
        let info = rig.put_source("in", with(&[OTHER_SECRET, KEPT])).await.unwrap();
        assert_eq!(info.stats.secret_count, 2);
    }
    assert_eq!(accepted_secrets(&rig).await, [SECRET, OTHER_SECRET]);
    rig.put_source("in", with(&[OTHER_SECRET])).await.unwrap();
    rig.put_source("in", read_earlier.key_field("k")).await.unwrap();
    assert_eq!(accepted_secrets(&rig).await, [OTHER_SECRET]);
    assert_eq!(counts(&rig, "in").await.bad_signature, 3);

    rig.delete_source("in").await.unwrap();
    let events = rig.events(&EventFilter::default(), &Paging::default()).await.unwrap().items;
    let events = Vec::from_iter(events[2..].iter().map(|it| format!("{} {}", it.kind, it.detail)));
    let expected = [
        r#"source_created {"source":"in","topic":"t"}"#,
        r#"source_updated {"changed":["secrets"],"source":"in"}"#,
        r#"source_updated {"changed":["secrets"],"source":"in"}"#,
        r#"source_updated {"changed":["key_field"],"source":"in"}"#,
        r#"source_deleted {"source":"in"}"#,
    ];
    assert_eq!(events, expected);
}

#[tokio::test]
async fn bad_settings_are_refused_by_name_and_no_refusal_repeats_a_secret() {
    let rig = Rig::new(topic()).await;
    let with = |provider, secrets: &[&str]| SourceSettings::new("t", provider, secrets.to_vec());
    for (settings, phrase) in [
        (with(Provider::GitHub, &[]), "the number of secrets must be from 1 to 4"),
        (with(Provider::GitHub, &["a", "b", "c", "d", "hunter2"]), "from 1 to 4, not 5"),
        (with(Provider::GitHub, &[""]), "each of secrets"),
        (with(Provider::GitHub, &["hunter2\n"]), "line break"),
        (with(Provider::GitHub, &["hunter2", KEPT]), "no secret to keep"),
        (with(Provider::GitHub, &[Manifest::NOT_GIVEN]), "placeholder"),
        (with(Provider::Standard, &["hunter2!"]), "base64"),
        (with(Provider::Standard, &["whsec_"]), "base64"),
        (source(Provider::Slack).key_field(""), "key_field"),
        (SourceSettings::new("t.*", Provider::Slack, [SECRET]), "topic name"),
    ] {
        let manifest = Manifest::default().topic("new", topic()).source("in", settings.clone());
        let alone = rig.put_source("in", settings).await.map(drop);
        for outcome in [alone, rig.bus.apply(manifest).await.map(drop)] {
            assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
            refused(outcome, ErrorKind::InvalidArgument, phrase);
        }
    }
    let to_nowhere = SourceSettings::new("new", Provider::Slack, [SECRET]);
    refused(rig.put_source("in", to_nowhere).await, ErrorKind::NotFound, "no topic");
    assert!(rig.sources(&Paging::default()).await.unwrap().items.is_empty());
}

#[tokio::test]
async fn a_topic_that_is_fed_goes_only_by_force_and_its_source_then_waits_for_a_new_one() {
    let mut rig = rig_with(source(Provider::GitHub)).await;
    refused(rig.delete_topic("t", false).await, ErrorKind::Conflict, "fed by the source in");
    let deleted = rig.delete_topic_reporting("t", true).await.unwrap();
    assert!(deleted.warnings[0].starts_with("the source in will answer 503"), "{deleted:?}");
    rig.restart().await;
    refused(github("1").send(&rig, "in").await, ErrorKind::Unavailable, "does not exist");
    let info = rig.put_source("in", source(Provider::GitHub).key_field("k")).await.unwrap();
    assert!(info.warnings[0].contains("503"), "{info:?}");
    rig.put_topic("t", topic()).await.unwrap();
    github("1").store(&rig, "in").await;
}
