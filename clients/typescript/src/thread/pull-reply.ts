/** Reads a pull's reply, with each payload's bytes intact. */

import type { Pulled } from "./protocol.js";

const [QUOTE, BACKSLASH, COLON, COMMA] = Buffer.from('"\\:,');
const [OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = Buffer.from("{}[]");
const PAYLOAD = Buffer.from('"payload"');
/** The reply, its `messages`, and one of those. */
const MESSAGE_DEPTH = 3;

export function parsePull(body: Buffer, date = ""): Pulled[] {
  // The local clock may be far from the bus's. `date` is rounded down to a second.
  const repliedBy = Date.parse(date) + 1000 || Infinity;
  const spans = payloadSpans(body);
  // Each payload is replaced with its place in `spans`, so that it is not parsed.
  let envelope = "";
  let from = 0;
  for (const [place, [start, end]] of spans.entries()) {
    envelope += body.toString("utf8", from, start) + place;
    from = end;
  }
  const { messages } = JSON.parse(envelope + body.toString("utf8", from));
  const pulled: Pulled[] = [];
  for (const it of messages) {
    const span = spans[it.payload];
    pulled.push({
      receipt: it.receipt,
      termMs: Math.max(Date.parse(it.lease_expires_at) - repliedBy, 0),
      fields: {
        id: it.id,
        topic: it.topic,
        partition: it.partition,
        sequence: it.sequence,
        key: it.key ?? undefined,
        eventType: it.event_type ?? undefined,
        headers: it.headers,
        contentType: it.content_type,
        payload: span ? body.subarray(...span) : Buffer.from(it.payload_base64, "base64"),
        publishedAt: new Date(it.published_at),
        attempt: it.attempt,
        replay: it.replay,
        results: it.results ?? {},
        traceparent: it.traceparent ?? undefined,
        tracestate: it.tracestate ?? undefined,
        baggage: it.baggage ?? undefined,
      },
    });
  }
  return pulled;
}

function payloadSpans(body: Buffer): [number, number][] {
  const spans: [number, number][] = [];
  let depth = 0;
  let start: number | undefined;
  for (let at = 0; at < body.length; at++) {
    const byte = body[at];
    if (byte === QUOTE) {
      const opening = at;
      for (at++; at < body.length && body[at] !== QUOTE; at++) if (body[at] === BACKSLASH) at++;
      const mayBeName =
        depth === MESSAGE_DEPTH && at + 1 - opening === PAYLOAD.length && body[at + 1] === COLON;
      if (mayBeName && PAYLOAD.compare(body, opening, at + 1) === 0) start = at + 2;
    } else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) {
      depth++;
    } else if (byte === COMMA || byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) {
      if (depth === MESSAGE_DEPTH && start !== undefined) {
        spans.push([start, at]);
        start = undefined;
      }
      if (byte !== COMMA) depth--;
    }
  }
  return spans;
}
