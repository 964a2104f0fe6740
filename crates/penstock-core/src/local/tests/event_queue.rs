use std::sync::mpsc;

use crate::local::{EventQueue, QueueError};

fn counts<const N: usize>(queue: &EventQueue, ids: [&str; N]) -> [u64; N] {
    ids.map(|id| queue.count_processed_messages(id))
}

fn drain(queue: &mut EventQueue, id: &str) -> Vec<String> {
    let events = std::iter::from_fn(|| queue.poll(id));
    events.map(|event| format!("{}{}", event.event_type(), event.message())).collect()
}

#[test]
fn counts_cover_only_what_was_sent_while_subscribed_and_outlive_removal() {
    let mut queue = EventQueue::new();
    queue.send_message("ORDER", "1");
    queue.add_subscriber("S1", &["ORDER", "PAYMENT"]).unwrap();
    queue.add_subscriber("S2", &["PAYMENT"]).unwrap();
    queue.send_message("ORDER", "2");
    queue.add_subscriber("S3", &["SHIPMENT"]).unwrap();
    queue.send_message("PAYMENT", "3");
    queue.send_message("SHIPMENT", "4");
    queue.remove_subscriber("S2");
    queue.send_message("PAYMENT", "5");
    queue.remove_subscriber("S1");
    queue.send_message("ORDER", "6");
    queue.add_subscriber("S1", &["ORDER", "REFUND"]).unwrap();
    queue.send_message("REFUND", "7");
    assert_eq!(counts(&queue, ["S1", "S2", "S3", "unknown"]), [4, 1, 1, 0]);
    assert_eq!(queue.count_stored_messages(), 0);
}

#[test]
fn adding_again_replaces_the_types_and_an_empty_list_matches_nothing() {
    let mut queue = EventQueue::new();
    for (types, count) in [(&["a", "a"][..], 1), (&["b"], 2), (&[], 2)] {
        queue.add_subscriber("s", types).unwrap();
        queue.send_message("a", "");
        queue.send_message("b", "");
        assert_eq!(counts(&queue, ["s"]), [count]);
    }
}

#[test]
fn a_blank_id_is_refused_and_an_unknown_one_is_ignored() {
    let mut queue = EventQueue::new();
    for id in ["", " \t\n"] {
        assert!(matches!(queue.add_subscriber(id, &["a"]), Err(QueueError::InvalidArgument(_))));
        assert!(matches!(
            queue.add_paced_subscriber(id, &["a"]),
            Err(QueueError::InvalidArgument(_))
        ));
        queue.remove_subscriber(id);
        queue.send_message("a", "");
        assert_eq!((queue.poll(id), counts(&queue, [id])), (None, [0]));
    }
}

#[test]
fn a_callback_gets_its_messages_in_order_though_another_panics() {
    let (mut queue, (sender, received)) = (EventQueue::new(), mpsc::channel());
    queue.add_callback_subscriber("panics", &["a"], |_, message| assert_ne!(message, "1")).unwrap();
    let record = move |kind: &str, message: &str| sender.send(format!("{kind}{message}")).unwrap();
    queue.add_callback_subscriber("records", &["a", "b"], record).unwrap();
    for (kind, message) in [("a", "1"), ("c", "2"), ("b", "3"), ("a", "4")] {
        queue.send_message(kind, message);
    }
    assert_eq!(received.try_iter().collect::<Vec<_>>(), ["a1", "b3", "a4"]);
    assert_eq!(counts(&queue, ["panics", "records"]), [1, 3]);
}

#[test]
fn paced_subscribers_read_from_their_own_positions_and_what_none_needs_is_freed() {
    let mut queue = EventQueue::new();
    queue.add_paced_subscriber("slow", &["a"]).unwrap();
    queue.send_message("a", "1");
    queue.add_paced_subscriber("fast", &["a", "b"]).unwrap();
    for (kind, message) in [("a", "2"), ("b", "3"), ("c", "4")] {
        queue.send_message(kind, message);
    }
    assert_eq!((counts(&queue, ["slow", "fast"]), queue.count_stored_messages()), ([0, 0], 3));
    assert_eq!(drain(&mut queue, "fast"), ["a2", "b3"]);
    assert_eq!(queue.count_stored_messages(), 2);
    assert_eq!(queue.poll("slow").unwrap().message(), "1");

    queue.remove_subscriber("slow");
    assert_eq!(queue.count_stored_messages(), 0);
    queue.add_paced_subscriber("slow", &["a"]).unwrap();
    queue.send_message("a", "5");
    assert_eq!(drain(&mut queue, "slow"), ["a5"]);
    assert_eq!(counts(&queue, ["slow", "fast"]), [2, 2]);
}

#[test]
fn adding_a_paced_subscriber_again_neither_loses_nor_gains_earlier_messages() {
    let mut queue = EventQueue::new();
    queue.add_paced_subscriber("other", &["b"]).unwrap();
    for (types, message) in [(["a"], "1"), (["b"], "2")] {
        queue.add_paced_subscriber("s", &types).unwrap();
        queue.send_message("a", message);
        queue.send_message("b", message);
    }
    assert_eq!(drain(&mut queue, "s"), ["a1", "b2"]);

    queue.send_message("b", "3");
    queue.add_subscriber("s", &[]).unwrap();
    assert_eq!((queue.poll("s"), counts(&queue, ["s"])), (None, [3]));
}
