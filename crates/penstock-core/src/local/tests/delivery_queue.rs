use std::cell::RefCell;
use std::rc::Rc;

use crate::local::QueueError::{InvalidArgument, SubscriberExists, SubscriberNotFound};
use crate::local::{DeliveryQueue, FnSubscriber, Outcome, QueueError, Subscriber};

const ALWAYS: u32 = u32::MAX;

/// A queue whose subscribers record their calls.
struct Fixture {
    queue: DeliveryQueue,
    calls: Rc<RefCell<Vec<String>>>,
}

impl Fixture {
    fn new(max_retries: u32) -> Self {
        Self { queue: DeliveryQueue::new(max_retries).unwrap(), calls: Rc::default() }
    }

    /// Adds a subscriber whose first `failures` calls fail.
    fn add(
        &mut self,
        id: &str,
        pattern: &str,
        mut failures: u32,
        after: &[&str],
    ) -> Result<(), QueueError> {
        let (calls, name) = (Rc::clone(&self.calls), id.to_owned());
        let subscriber = FnSubscriber::new(id, pattern, move |_| {
            calls.borrow_mut().push(name.clone());
            let Some(left) = failures.checked_sub(1) else { return Ok(()) };
            failures = left;
            Err("refused".into())
        });
        self.queue.add_subscriber(subscriber, after)
    }

    /// The calls that a publish makes.
    fn publish(&mut self, text: &str) -> Vec<String> {
        self.queue.publish(text).unwrap();
        self.calls.take()
    }
}

#[test]
fn an_order_is_audited_then_charged_and_a_failing_branch_stops_nothing() {
    let (pattern, order) = (r#".*"type":"order".*"#, r#"{"id":7,"type":"order"}"#);
    let mut fixture = Fixture::new(2);
    fixture.add("audit", pattern, 0, &[]).unwrap();
    fixture.add("charge", pattern, 1, &["audit"]).unwrap();
    fixture.add("notify", pattern, ALWAYS, &[]).unwrap();
    assert_eq!(fixture.publish(order), ["audit", "charge", "charge", "notify", "notify", "notify"]);

    assert_eq!(fixture.queue.remove_subscriber("audit"), Ok(true));
    assert_eq!(fixture.publish(order), ["charge", "notify", "notify", "notify"]);
}

#[test]
fn dependents_of_a_failure_or_a_mismatch_are_skipped_and_the_report_says_why() {
    let mut fixture = Fixture::new(1);
    for (id, pattern, failures, after) in [
        ("fails", ".*", ALWAYS, &[][..]),
        ("other", "x", 0, &[]),
        ("works", ".*", 1, &[]),
        ("child", ".*", 0, &["works", "fails"]),
        ("grandchild", ".*", 0, &["child"]),
        ("after other", ".*", 0, &["other"]),
        ("left", ".*", 0, &["works"]),
        ("joined", ".*", 0, &["left", "works"]),
    ] {
        fixture.add(id, pattern, failures, after).unwrap();
    }
    let report = fixture.queue.publish("text").unwrap();
    let lines: Vec<_> = report.iter().map(|(id, outcome)| format!("{id}: {outcome}")).collect();
    let expected = [
        "fails: failed 2 times: refused",
        "other: did not match",
        "works: succeeded on attempt 2",
        "child: skipped, as fails did not succeed",
        "grandchild: skipped, as child did not succeed",
        "after other: skipped, as other did not succeed",
        "left: succeeded on attempt 1",
        "joined: succeeded on attempt 1",
    ];
    assert_eq!(lines, expected);
    assert_eq!(report.outcome("nobody"), None);
    assert_eq!(fixture.calls.take(), ["fails", "fails", "works", "works", "left", "joined"]);
}

#[test]
fn a_panic_is_a_failed_attempt_and_the_text_arrives_unchanged() {
    let mut queue = DeliveryQueue::new(20).unwrap();
    let subscriber: Box<dyn Subscriber> =
        Box::new(FnSubscriber::new("a", ".*", |text| panic!("{text}")));
    queue.add_subscriber(subscriber, &[]).unwrap();
    let text = " not\nJSON é ";
    let failed = Outcome::Failed { attempts: 21, reason: format!("panicked: {text}") };
    assert_eq!(queue.publish(text).unwrap().outcome("a"), Some(&failed));
}

#[test]
fn bad_arguments_are_refused_in_a_fixed_order_and_change_nothing() {
    assert!(
        [0, 21]
            .iter()
            .all(|&retries| matches!(DeliveryQueue::new(retries), Err(InvalidArgument(_))))
    );
    let mut fixture = Fixture::new(1);
    fixture.add("a", ".*", 0, &[]).unwrap();
    for (id, pattern, after) in [
        ("", ".*", &["unknown"][..]),
        (&"é".repeat(101), ".*", &[]),
        ("a", "", &[]),
        ("a", "*a", &["unknown"]),
        ("a", &"a".repeat(501), &[]),
        ("a", ".*", &["unknown", "unknown"]),
        ("a", ".*", &["a"]),
        ("b", ".*", &["b"]),
    ] {
        assert!(
            matches!(fixture.add(id, pattern, 0, after), Err(InvalidArgument(_))),
            "{id} {pattern}"
        );
    }
    assert_eq!(fixture.add("a", "x", 0, &["unknown"]), Err(SubscriberExists("a".into())));
    assert_eq!(
        fixture.add("b", ".*", 0, &["a", "unknown"]),
        Err(SubscriberNotFound("unknown".into()))
    );
    assert!(matches!(fixture.queue.remove_subscriber(""), Err(InvalidArgument(_))));
    assert_eq!(fixture.queue.remove_subscriber("b"), Ok(false));
    assert!(matches!(fixture.queue.publish(""), Err(InvalidArgument(_))));
    assert_eq!(fixture.publish("text"), ["a"]);
    assert_eq!(fixture.add(&"é".repeat(100), ".*", 0, &[]), Ok(()));
}

#[test]
fn removal_bridges_no_edge_and_adding_the_id_again_restores_none() {
    let mut fixture = Fixture::new(1);
    fixture.add("first", "never", 0, &[]).unwrap();
    fixture.add("middle", ".*", 0, &["first"]).unwrap();
    fixture.add("last", ".*", 0, &["middle"]).unwrap();
    assert!(fixture.publish("text").is_empty());
    fixture.queue.remove_subscriber("middle").unwrap();
    assert_eq!(fixture.publish("text"), ["last"]);
    fixture.add("middle", ".*", ALWAYS, &["last"]).unwrap();
    assert_eq!(fixture.publish("text"), ["last", "middle", "middle"]);
}

#[test]
fn a_thousand_subscribers_run_in_order_as_a_chain_or_with_a_hundred_prerequisites_each() {
    let ids: Vec<String> = (0..1000).map(|id| id.to_string()).collect();
    let text = "é".repeat(10_000);
    for width in [1, 100] {
        let mut fixture = Fixture::new(1);
        for (position, id) in ids.iter().enumerate() {
            let after: Vec<_> =
                ids[position.saturating_sub(width)..position].iter().map(|id| &**id).collect();
            let pattern =
                if position == 0 { "é*".repeat(250) } else { format!("{}.*", "é".repeat(498)) };
            fixture.add(id, &pattern, 0, &after).unwrap();
        }
        assert_eq!(fixture.publish(&text), ids);
        // Only the first subscriber does not match this.
        assert!(fixture.publish(&format!("{}x", &text[2..])).is_empty());
    }
}
