//! A quick reader for batch requests as most publishers write them.
//!
//! Parsing was the largest single cost of a publish. This reads JSON payloads with text fields that
//! have no escapes, and gives up on anything else. The server then uses `serde_json`, which decides
//! every other case and words every error.

mod scanner;
#[cfg(test)]
mod tests;

use bytes::Bytes;

use crate::api::Message;
use crate::limits;
use scanner::Scanner;

/// The messages of `{"messages": [...]}`, sharing its memory. `None` does not mean that it is bad.
pub fn read(body: &Bytes) -> Option<Vec<Message>> {
    let mut scanner = Scanner::new(std::str::from_utf8(body).ok()?);
    scanner.expect(b'{')?;
    scanner.plain_name().filter(|name| *name == "messages")?;
    scanner.expect(b'[')?;
    let mut messages = Vec::with_capacity((body.len() / 128).clamp(1, 128));
    loop {
        if messages.len() == limits::BATCH_MESSAGES {
            return None;
        }
        messages.push(message(&mut scanner, body)?);
        if !scanner.has_more(b']')? {
            break;
        }
    }
    scanner.expect(b'}')?;
    scanner.is_done().then_some(messages)
}

fn message(scanner: &mut Scanner, body: &Bytes) -> Option<Message> {
    let (mut payload, mut headers) = (None, None);
    let [mut key, mut event_type, mut idempotency_key] = [None; 3];
    let [mut traceparent, mut tracestate, mut baggage] = [None; 3];
    scanner.expect(b'{')?;
    loop {
        let is_repeat = match scanner.plain_name()? {
            "payload" => payload.replace(scanner.value()?).is_some(),
            "key" => key.replace(scanner.plain_text()?).is_some(),
            "event_type" => event_type.replace(scanner.plain_text()?).is_some(),
            "idempotency_key" => idempotency_key.replace(scanner.plain_text()?).is_some(),
            "traceparent" => traceparent.replace(scanner.plain_text()?).is_some(),
            "tracestate" => tracestate.replace(scanner.plain_text()?).is_some(),
            "baggage" => baggage.replace(scanner.plain_text()?).is_some(),
            "headers" => headers.replace(read_headers(scanner)?).is_some(),
            _ => return None,
        };
        if is_repeat {
            return None;
        }
        if !scanner.has_more(b'}')? {
            break;
        }
    }
    let mut message = Message::new(body.slice(payload?), None, true);
    message.key = key.map(str::to_owned);
    message.event_type = event_type.map(str::to_owned);
    message.idempotency_key = idempotency_key.map(str::to_owned);
    message.traceparent = traceparent.map(str::to_owned);
    message.tracestate = tracestate.map(str::to_owned);
    message.baggage = baggage.map(str::to_owned);
    message.headers = headers.unwrap_or_default();
    Some(message)
}

fn read_headers(scanner: &mut Scanner) -> Option<Vec<(String, String)>> {
    let mut headers = Vec::new();
    scanner.expect(b'{')?;
    let mut has_more = !scanner.take(b'}');
    while has_more && headers.len() < limits::HEADERS {
        headers.push((scanner.plain_name()?.to_owned(), scanner.plain_text()?.to_owned()));
        has_more = scanner.has_more(b'}')?;
    }
    (!has_more).then_some(headers)
}
