//! The cost of a filter for each message, beside that of parsing its payload.

use std::hint::black_box;

use penstock_core::routing::{Filter, FilterInput};

use crate::timed;

const MESSAGES: usize = 1000;
const PASSES: usize = 101;

struct Message {
    key: String,
    headers: Vec<(String, String)>,
    payload: String,
}

impl Message {
    /// Four headers, of which `region` is the last, and 256 bytes of JSON.
    fn new(id: usize) -> Self {
        let region = ["eu", "us"][id % 2];
        let headers =
            [("source", "checkout"), ("tier", "3"), ("tenant", "acme"), ("region", region)];
        let fields = format!(r#"{{"id":{id},"price":{}.5,"items":[1,2,3],"note":""#, id % 20);
        Self {
            key: format!("order-{id}"),
            headers: headers.map(|(name, value)| (name.into(), value.into())).into(),
            payload: format!("{fields:x<254}\"}}"),
        }
    }
}

impl FilterInput for Message {
    fn topic(&self) -> &str {
        "orders"
    }

    fn key(&self) -> Option<&str> {
        Some(&self.key)
    }

    fn event_type(&self) -> Option<&str> {
        Some("paid")
    }

    fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, value)| (&**name, &**value))
    }

    fn json_payload(&self) -> Option<&[u8]> {
        Some(self.payload.as_bytes())
    }
}

/// The median time in nanoseconds of a test that passes half of the messages.
fn per_message(messages: &[Message], test: impl Fn(&Message) -> bool) -> u128 {
    let mut times = [(); PASSES].map(|()| {
        let (passed, time) =
            timed(|| messages.iter().filter(|message| test(black_box(message))).count());
        assert_eq!(passed, MESSAGES / 2);
        time.as_nanos() / MESSAGES as u128
    });
    times.sort_unstable();
    times[PASSES / 2]
}

pub fn run() {
    let messages: Vec<_> = (0..MESSAGES).map(Message::new).collect();
    println!("| Filter | Per message |\n|---|---|");
    for source in [
        "headers.region == 'eu'",
        "event_type in ['paid', 'sent'] && key.startsWith('order-') && headers.region != 'us'",
        "int(headers.tier) > 2 && headers.region == 'eu'",
        "payload.price > 10",
    ] {
        let filter = Filter::parse(source).unwrap();
        let time = per_message(&messages, |message| filter.evaluate(message) == Some(true));
        println!("| `{source}` | {time} ns |");
    }
    let time = per_message(&messages, |message| {
        let payload: serde_json::Value = serde_json::from_str(&message.payload).unwrap();
        payload["price"].as_f64() > Some(10.0)
    });
    println!("| For comparison, that last test written with `serde_json::Value` | {time} ns |\n");
}
