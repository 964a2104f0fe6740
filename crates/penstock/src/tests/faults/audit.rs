//! Holding a bus to its model, and so to its promises.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::driver::{Driver, FOLDER, breathe};
use super::model::*;
use super::script::{Operation, Step};
use crate::store::disk::Folder;
use crate::tests::rig::*;

/// The id of each message in the log.
type Stored = BTreeMap<usize, String>;

fn one_page() -> Paging {
    Paging::default().limit(1000)
}

impl Driver {
    /// Checks the stopped folder, opens it, audits the bus and closes it.
    pub async fn recover_and_audit(&self) {
        self.assert_no_damage().await;
        self.hurried(self.open()).await.expect("it opens");
        self.audit().await;
        self.hurried(self.close()).await.expect("it closes");
    }

    /// What `penstock check` does. It works on a fork, since recovery writes.
    async fn assert_no_damage(&self) {
        let folder = Folder::open(Arc::new(self.disk.fork(0)), Path::new(FOLDER)).unwrap();
        if folder.has_data() {
            let root_key = crate::base::keyring::open(&folder, None).unwrap();
            let report = crate::api::salvage::examine(&folder, root_key, None).await.unwrap();
            assert!(report.is_sound(), "{report:?}");
        }
    }

    /// Compares all that the bus holds with the model, gives it new work, and drains it.
    pub async fn audit(&self) {
        let audit = async {
            let settings = self.audit_settings().await?;
            let has = |key: String| settings.contains_key(&key);
            let mut stored = Stored::new();
            for topic in
                [ORDERS, ARCHIVE, SPARE].into_iter().filter(|it| has(format!("topic {it}")))
            {
                stored.extend(self.audit_log(topic).await?);
            }
            let dead = self.audit_dead_letters().await?;
            if has(format!("topic {ASIDE}")) {
                self.audit_redirects(&dead).await?;
            }
            self.take(Step::PutTopic(ORDERS)).await?;
            for name in [FIRST, SECOND].into_iter().filter(|it| !has(format!("subscription {it}")))
            {
                self.take(Step::PutSubscription(name)).await?;
            }
            self.audit_idempotency(&stored).await?;
            self.take(Step::PublishAlone).await?;
            // The dependent asks first, so that it would be seen to jump ahead.
            let names = [SECOND, FIRST, HISTORY];
            let names = &names[..2 + usize::from(has(format!("replay {HISTORY}")))];
            let (before, deliveries) = (self.model(), self.drain_all(names).await?);
            names.iter().for_each(|name| audit_deliveries(&before, &stored, name, &deliveries));
            self.audit_counts().await
        };
        self.hurried(audit).await.expect("it works");
    }

    async fn audit_settings(&self) -> Result<BTreeMap<String, String>> {
        let (bus, model) = (self.bus(), self.model());
        let found = settings_of(&bus).await?;
        for key in found.keys().chain(model.settings.keys()) {
            let possible = model.settings.get(key).map_or(&[None][..], Vec::as_slice);
            let found = found.get(key).cloned();
            assert!(possible.contains(&found), "{key} is {found:?}, not one of {possible:?}");
        }
        for (name, text) in &model.tokens {
            let is_listed = found.contains_key(&format!("token {name}"));
            assert_eq!(bus.find_token(text.as_bytes()).is_some(), is_listed, "token {name}");
        }
        Ok(found)
    }

    async fn audit_log(&self, topic: Name) -> Result<Stored> {
        let messages = self.bus().browse(topic, &Browse::default(), &one_page()).await?.items;
        let model = self.model();
        let numbers = Vec::from_iter(messages.iter().map(|it| model.identify(it)));
        assert_in_order(&model, topic, &numbers);
        let stored: Stored = numbers.into_iter().zip(messages.iter().map(|it| it.id())).collect();
        let turns = BTreeSet::from_iter(stored.keys().map(|n| model.sent[*n].turn));
        for (n, sent) in model.sent.iter().enumerate().filter(|(_, it)| it.topic == topic) {
            match stored.get(&n) {
                Some(id) => assert!(sent.id.iter().all(|it| it == id), "{n} has a new id"),
                // If it was not settled, the drain misses it.
                None if topic == ORDERS && n < model.aged => {}
                None => {
                    assert!(sent.id.is_none(), "the confirmed message {n} is lost");
                    assert!(!turns.contains(&sent.turn), "the batch of {n} is stored in part");
                }
            }
        }
        Ok(stored)
    }

    async fn audit_dead_letters(&self) -> Result<BTreeSet<(Name, usize)>> {
        let (model, mut listed) = (self.model(), BTreeSet::new());
        let entries = self.bus().dead_letters(&DeadLetterFilter::default(), &one_page()).await?;
        for entry in entries.items {
            let name = [FIRST, SECOND].into_iter().find(|it| *it == entry.subscription).unwrap();
            let (n, status) = (model.identify(&entry.message), entry.status);
            let fate = if status == DeadLetterStatus::Dead { Fate::Dead } else { Fate::Retrying };
            assert!(model.may_be(name, n, &[fate]), "{n} is {fate:?} at {name}");
            assert!(listed.insert((name, n)), "{n} is listed twice");
        }
        for (name, n) in (0..model.sent.len()).flat_map(|n| [(FIRST, n), (SECOND, n)]) {
            let is_certain = model.must_be(name, n, &[Fate::Dead, Fate::Retrying]);
            assert!(!is_certain || listed.contains(&(name, n)), "{name} lost the dead letter {n}");
        }
        Ok(listed)
    }

    async fn audit_redirects(&self, dead: &BTreeSet<(Name, usize)>) -> Result<()> {
        let messages = self.bus().browse(ASIDE, &Browse::default(), &one_page()).await?.items;
        let model = self.model();
        let moved = BTreeSet::from_iter(messages.iter().map(|it| model.identify(it)));
        assert!(moved.len() == messages.len() && moved.is_subset(&model.redirected), "{moved:?}");
        for &n in model.redirected.difference(&moved) {
            let is_kept = dead.contains(&(FIRST, n)) || model.must_be(FIRST, n, &[Fate::Acked]);
            assert!(is_kept, "the redirect of {n} lost it");
        }
        Ok(())
    }

    /// Sends again all that has an idempotency key, which must store just what is absent.
    async fn audit_idempotency(&self, stored: &Stored) -> Result<()> {
        let model = self.model();
        let again = model.sent.iter().enumerate().skip(model.aged);
        let again = Vec::from_iter(
            again.filter(|(_, it)| it.topic == ORDERS && it.message.idempotency_key.is_some()),
        );
        if again.is_empty() {
            return Ok(());
        }
        self.note(|model| {
            model.turns += 1;
            for (n, _) in again.iter().filter(|(n, _)| !stored.contains_key(n)) {
                model.sent[*n].turn = model.turns;
            }
        });
        let messages = again.iter().map(|(_, it)| Message::clone(&it.message));
        for ((n, _), it) in again.iter().zip(self.bus().publish_batch(ORDERS, messages).await?) {
            assert_eq!(it.duplicate.then_some(&it.id), stored.get(n), "the repeat of {n}");
            self.note(|model| model.sent[*n].id = Some(it.id));
        }
        Ok(())
    }

    /// Acks everything, and retries dead letters once nothing else comes. Returns what came.
    async fn drain_all(&self, names: &[Name]) -> Result<Vec<(Name, usize)>> {
        let mut deliveries = Vec::new();
        loop {
            let before = deliveries.len();
            for &name in names {
                let leases = self.pull(name, 100).await?;
                deliveries.extend(leases.iter().map(|(n, _)| (name, *n)));
                self.settle(name, &leases, || Fate::Acked).await?;
            }
            if deliveries.len() > before {
                continue;
            }
            let replays = self.bus().replays(&Paging::default()).await?.items;
            let mut is_done = replays.iter().all(|it| it.state == ReplayState::Completed);
            for &name in names {
                is_done &= self.is_caught_up(name).await?;
                if self.bus().subscription(name).await?.stats.dead_letters > 0 {
                    self.operate(name, Operation::Retry).await?;
                    is_done = false;
                }
            }
            if is_done {
                return Ok(deliveries);
            }
            breathe().await;
        }
    }

    async fn audit_counts(&self) -> Result<()> {
        let (processed, model) =
            (self.bus().subscription(SECOND).await?.stats.processed, self.model());
        let count = |test: fn(&Model, Name, usize, &[Fate]) -> bool| {
            (0..model.sent.len()).filter(|n| test(&model, SECOND, *n, &[Fate::Acked])).count()
                as u64
        };
        let possible = count(Model::must_be)..=count(Model::may_be);
        assert!(possible.contains(&processed), "{processed} are processed, not {possible:?}");
        Ok(())
    }
}

/// Every setting, as the steps describe it to the model.
async fn settings_of(bus: &Bus) -> Result<BTreeMap<String, String>> {
    let (mut found, page) = (BTreeMap::new(), &one_page());
    for it in bus.topics(page).await?.items {
        found.insert(format!("topic {}", it.name), format!("{:?}", it.settings));
    }
    for it in bus.subscriptions(page).await?.items {
        let (name, secret) = (&it.name, bus.secret(&it.name).await?);
        found.insert(format!("subscription {name}"), format!("{:?}", it.settings));
        found.extend(it.paused.then(|| (format!("paused {name}"), String::new())));
        let is_chosen = secret.key()?.windows(2).all(|pair| pair[0] == pair[1]);
        found.extend(is_chosen.then(|| (format!("secret {name}"), secret.expose().to_owned())));
    }
    for it in bus.tokens(page).await?.items {
        found.insert(format!("token {}", it.name), format!("{:?}", it.rules));
    }
    for it in bus.replays(page).await?.items {
        found.insert(format!("replay {}", it.request.subscription), String::new());
    }
    Ok(found)
}

/// No message is there twice, or before an earlier one of its key.
fn assert_in_order(model: &Model, place: &str, numbers: &[usize]) {
    for (at, &n) in numbers.iter().enumerate() {
        let is_wrong = |&later: &usize| later == n || model.precedes(later, n);
        assert!(!numbers[at + 1..].iter().any(is_wrong), "{place} has {n} too soon: {numbers:?}");
    }
}

/// Judges what a drain delivered to one subscription, by the model from before it.
fn audit_deliveries(model: &Model, stored: &Stored, name: Name, deliveries: &[(Name, usize)]) {
    let place = |name: Name, n: usize| deliveries.iter().position(|it| *it == (name, n));
    let numbers = Vec::from_iter(deliveries.iter().filter(|it| it.0 == name).map(|it| it.1));
    assert_in_order(model, name, &numbers);
    let topic = if name == HISTORY { ARCHIVE } else { ORDERS };
    for (n, sent) in model.sent.iter().enumerate().filter(|(_, it)| it.topic == topic) {
        let first_was = |fate| place(FIRST, n).is_none() && model.may_be(FIRST, n, &[fate]);
        let Some(at) = place(name, n) else {
            let is_excused = (sent.id.is_none() && !stored.contains_key(&n))
                || model.may_be(name, n, &[Fate::Acked, Fate::Dropped])
                || (name == SECOND && first_was(Fate::Dropped));
            assert!(is_excused, "{name} never got {n}");
            continue;
        };
        let overtook =
            |later| model.precedes(n, later) && model.must_be(name, later, &[Fate::Acked]);
        assert!(
            !(0..model.sent.len()).any(overtook),
            "{name} got {n} after a later one of its key"
        );
        let is_ready = first_was(Fate::Acked) || place(FIRST, n).is_some_and(|first| first < at);
        assert!(name != SECOND || is_ready, "{n} came before its prerequisite's ack");
    }
}
