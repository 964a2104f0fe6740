//! Sources in `apply` and `export`.

use penstock_core::limits::SOURCES;

use super::*;

fn only_t() -> Manifest {
    Manifest::default().topic("t", topic()).subscription("s", on_t())
}

async fn caller(bus: &Bus, rules: Vec<Rule>) -> Caller<&'static str> {
    let token = bus.create_token(TokenSettings::new("job", rules)).await.unwrap().token;
    Gate::new(bus, |_| false).caller(token.as_bytes(), "", "").unwrap()
}

#[tokio::test]
async fn an_export_changes_nothing_and_no_report_has_a_secret() {
    let bus = Bus::in_memory().await.unwrap();
    let with = |secrets: [&str; 2]| {
        only_t().source("in", SourceSettings::new("t", Provider::GitHub, secrets))
    };
    let mut actions = Vec::new();
    for secrets in [["hunter1", "hunter2"], ["hunter2", "hunter1"], ["hunter2", SECRET]] {
        let applied = bus.apply(with(secrets)).await.unwrap();
        assert!(!format!("{applied:?}").contains("hunter"), "{applied:?}");
        actions.push(applied.sources[0].action);
    }
    assert_eq!(actions, [ChangeAction::Create, ChangeAction::Keep, ChangeAction::Update]);
    let export = bus.export().await.unwrap();
    assert_eq!(export.sources["in"].secrets, [SourceSettings::REDACTED.into()]);
    assert_eq!(bus.apply(export.prune(true)).await.unwrap().sources[0].action, ChangeAction::Keep);
    github("1").store(&bus, "in").await;
}

#[tokio::test]
async fn prune_deletes_a_source_before_its_topic_and_keeps_a_topic_that_is_still_fed() {
    let rig = rig_with(source(Provider::GitHub)).await;
    let to_u = SourceSettings::new("u", Provider::GitHub, [SECRET]);
    rig.put_topic("u", topic()).await.unwrap();
    let applied = rig.bus.apply(only_t().source("new", to_u).prune(true)).await.unwrap();
    assert!(applied.orphaned_sources[0].deleted && !applied.orphaned_topics[0].deleted);
    assert!(applied.orphaned_topics[0].warnings[0].contains("a source that stays"));
    refused(rig.source("in").await, ErrorKind::NotFound, "no source");

    assert!(!rig.bus.apply(only_t()).await.unwrap().orphaned_sources[0].deleted);
    github("1").store(&rig, "new").await;
    let applied = rig.bus.apply(only_t().prune(true)).await.unwrap();
    assert!(applied.orphaned_sources[0].deleted && applied.orphaned_topics[0].deleted);
    assert_eq!(rig.export().await.unwrap().count(), 2);
}

#[tokio::test]
async fn only_an_admin_changes_sources_and_an_inspector_can_guess_no_secret() {
    let rig = rig_with(source(Provider::GitHub)).await;
    let guess = only_t().source("in", SourceSettings::new("t", Provider::GitHub, ["a guess"]));
    let actions = [Action::Inspect, Action::Subscribe];
    let inspector = caller(&rig, vec![Rule::allow(actions, ["*"])]).await;
    let plan = inspector.apply(guess.clone().dry_run(true)).await.unwrap();
    assert_eq!(plan.sources[0].action, ChangeAction::Keep);
    let alone = Manifest::default().source("in", source(Provider::Slack));
    refused(inspector.apply(alone.clone()).await, ErrorKind::Forbidden, "admin");
    let plan = inspector.apply(alone.clone().dry_run(true)).await.unwrap();
    assert_eq!(plan.sources[0].differences[0].setting, "verify");
    let pruning = Manifest::default().subscription("s", on_t()).prune(true);
    assert!(!inspector.apply(pruning.clone()).await.unwrap().orphaned_sources[0].deleted);

    let team = caller(&rig, vec![Rule::allow(actions, ["topic:t", "subscription:s"])]).await;
    assert!(team.export().await.unwrap().sources.is_empty());
    assert!(team.apply(pruning).await.unwrap().orphaned_sources.is_empty());
    refused(team.apply(alone.dry_run(true)).await, ErrorKind::Forbidden, "source in");
    github("1").store(&rig, "in").await;
}

#[tokio::test]
async fn one_source_more_than_the_limit_is_refused_before_anything_changes() {
    let rig = rig_with(source(Provider::GitHub)).await;
    let add = |all: Manifest, n| all.source(format!("s{n}"), source(Provider::GitHub));
    let outcome = rig.bus.apply((0..SOURCES).fold(only_t(), add)).await;
    refused(outcome, ErrorKind::Conflict, "a bus can have 10000 sources");
    assert_eq!(rig.sources(&Paging::default()).await.unwrap().items.len(), 1);
}
