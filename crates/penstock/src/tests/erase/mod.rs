//! Erasing: what it does to deliveries, to what routes show, and to what the stores hold.

mod crashes;
mod deliveries;
mod stores;
mod traces;

use super::rig::*;

/// It has no digit, so that the masked reason of a group of dead letters keeps it.
const SECRET: &str = "annabel";
const KEY: &str = "key-of-annabel";

fn secret(n: u64) -> Message {
    keyed(KEY, n).header("name", SECRET)
}

fn by_key() -> Erase {
    Erase::default().key(KEY)
}

async fn erase(rig: &Rig, erase: Erase) -> u64 {
    rig.erase("t", &erase).await.unwrap().count
}

async fn stored_numbers(rig: &Rig) -> Vec<u64> {
    let (mut found, mut paging) = (Vec::new(), Paging::default().limit(1000));
    loop {
        let page = rig.browse("t", &Browse::default(), &paging).await.unwrap();
        found.extend(page.items.iter().map(|it| it.json::<u64>().unwrap()));
        let Some(next) = page.next else { return sorted(found) };
        paging = paging.cursor(next);
    }
}

async fn erase_events(rig: &Rig) -> Vec<Event> {
    let filter = EventFilter::default().kind(EventType::MessagesErased);
    rig.events(&filter, &Paging::default()).await.unwrap().items
}

fn rejection(delivery: &Delivery, reason: &str) -> Settle {
    Settle::default().nack(Nack::new(delivery.receipt()).reason(reason).dead_letter(true))
}
