//! An order flow on the durable bus: audit, then charge, then ship.
//!
//! The first charge fails. It is tried again, and that order is not shipped until it succeeds.
//!
//! Run it with `cargo run -p penstock --example orders`.

use std::error::Error;
use std::time::Duration;

use penstock::{Bus, Delivery, Message, RetrySettings, SubscriptionSettings, TopicSettings};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

#[derive(Serialize, Deserialize)]
struct Order {
    id: u32,
    cents: u32,
}

async fn audit(delivery: Delivery) -> Outcome {
    println!("audit   order {}", delivery.json::<Order>()?.id);
    Ok(())
}

async fn charge(delivery: Delivery) -> Outcome {
    let Order { id, cents } = delivery.json()?;
    if id == 7 && delivery.attempt() == 1 {
        println!("charge  order {id} failed");
        return Err("the card processor timed out".into());
    }
    println!("charge  order {id}: {cents} cents, on attempt {}", delivery.attempt());
    Ok(())
}

async fn ship(delivery: Delivery, shipped: mpsc::Sender<()>) -> Outcome {
    println!("ship    order {}", delivery.json::<Order>()?.id);
    Ok(shipped.send(()).await?)
}

#[tokio::main]
async fn main() -> Outcome {
    let folder = tempfile::tempdir()?;
    let bus = Bus::open(folder.path()).await?;
    bus.put_topic("orders", TopicSettings::default().ordered(true)).await?;

    let orders = || SubscriptionSettings::new(["orders"]);
    let retry = RetrySettings::default().initial_backoff(Duration::from_millis(200));
    bus.put_subscription("audit", orders()).await?;
    bus.put_subscription("charge", orders().after(["audit"]).retry(retry)).await?;
    bus.put_subscription("ship", orders().after(["charge"])).await?;

    let (shipped, mut shipments) = mpsc::channel(2);
    bus.handle("audit", audit);
    bus.handle("charge", charge);
    bus.handle("ship", move |delivery| ship(delivery, shipped.clone()));

    for order in [Order { id: 7, cents: 1999 }, Order { id: 8, cents: 450 }] {
        bus.publish("orders", Message::json(&order)?.key(format!("order-{}", order.id))).await?;
    }
    for _ in 0..2 {
        shipments.recv().await;
    }
    // Closing lets the handlers finish, and stores their acks.
    Ok(bus.close().await?)
}
