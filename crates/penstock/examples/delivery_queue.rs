//! Audits an order before charging it, while an unrelated subscriber keeps failing.
//!
//! `cargo run -p penstock --no-default-features --example delivery_queue`

use penstock::local::{DeliveryQueue, FnSubscriber, QueueError};

const ORDERS: &str = r#".*"type":"order".*"#;

fn main() -> Result<(), QueueError> {
    let audit = FnSubscriber::new("audit", ORDERS, |_| Ok(()));
    let mut calls = 0;
    let charge = FnSubscriber::new("charge", ORDERS, move |_| {
        calls += 1;
        if calls == 1 { Err("the card network timed out".into()) } else { Ok(()) }
    });
    let notify = FnSubscriber::new("notify", ORDERS, |_| Err("the mail server is down".into()));

    let mut queue = DeliveryQueue::new(2)?;
    queue.add_subscriber(audit, &[])?;
    queue.add_subscriber(charge, &["audit"])?;
    queue.add_subscriber(notify, &[])?;
    publish(&mut queue, r#"{"type":"order","id":1}"#)?;

    queue.remove_subscriber("audit")?;
    publish(&mut queue, r#"{"type":"order","id":2}"#)
}

fn publish(queue: &mut DeliveryQueue, json: &str) -> Result<(), QueueError> {
    println!("{json}");
    for (id, outcome) in queue.publish(json)?.iter() {
        println!("  {id} {outcome}");
    }
    Ok(())
}
