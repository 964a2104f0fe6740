//! One queue with three kinds of subscriber: one counts, one is called, and one polls.
//!
//! `cargo run -p penstock --no-default-features --example event_queue`

use penstock::local::{EventQueue, QueueError};

fn main() -> Result<(), QueueError> {
    let mut queue = EventQueue::new();
    queue.add_subscriber("tally", &["ORDER", "PAYMENT"])?;
    queue.add_callback_subscriber("ledger", &["PAYMENT"], |event_type, message| {
        println!("ledger got {event_type}: {message}");
    })?;
    queue.add_paced_subscriber("mailer", &["ORDER", "SHIPMENT"])?;

    queue.send_message("ORDER", "order 7");
    queue.send_message("PAYMENT", "12.50 for order 7");
    queue.send_message("SHIPMENT", "order 7 is on its way");

    while let Some(event) = queue.poll("mailer") {
        println!("mailer took {}: {}", event.event_type(), event.message());
    }
    for id in ["tally", "ledger", "mailer"] {
        println!("{id} processed {}", queue.count_processed_messages(id));
    }
    Ok(())
}
