/** A message on its way to a topic. */

import { randomUUID } from "node:crypto";
import { currentTrace } from "./tracing.js";
import { durationText, toJson, wellFormed } from "./values.js";

export interface PublishOptions {
  /** Messages that share a key complete in publish order. */
  key?: string | undefined;
  eventType?: string | undefined;
  headers?: Readonly<Record<string, string>> | undefined;
  /** With this, the payload is bytes or a string, and is sent as it is. */
  contentType?: string | undefined;
  /** By default a random one, which covers this client's own retries. */
  idempotencyKey?: string | undefined;
  ttlMs?: number | undefined;
  delayMs?: number | undefined;
  deliverAt?: Date | undefined;
  /** By default this, `tracestate` and `baggage` come from OpenTelemetry, if it is installed. */
  traceparent?: string | undefined;
  tracestate?: string | undefined;
  baggage?: string | undefined;
}

/** The confirmation that a message is on disk. */
export interface Published {
  id: string;
  partition: number;
  sequence: number;
  /** Whether its idempotency key was seen before, as it is after a lost reply. */
  duplicate: boolean;
}

export interface Message {
  key: string | undefined;
  idempotencyKey: string;
  encoded: string;
  bytes: number;
}

export function encode(payload: unknown, options: PublishOptions): Message {
  const { key, eventType, headers, contentType, ttlMs, delayMs, deliverAt, ...rest } = options;
  const { idempotencyKey: given, traceparent, tracestate, baggage, ...unknown } = rest;
  for (const name in unknown) throw new TypeError(`a message has no option "${name}"`);
  const idempotencyKey = given ?? randomUUID();
  const trace = traceparent ? {} : currentTrace();
  const bytes = asBytes(payload, contentType);
  const fields = toJson("the message", {
    key: text("key", key),
    event_type: text("eventType", eventType),
    headers,
    idempotency_key: text("idempotencyKey", idempotencyKey),
    ttl: ttlMs === undefined ? undefined : durationText("ttlMs", ttlMs),
    delay: delayMs === undefined ? undefined : durationText("delayMs", delayMs),
    deliver_at: deliverAt,
    traceparent: traceparent || trace.traceparent,
    tracestate: tracestate || trace.tracestate || undefined,
    baggage: baggage || trace.baggage,
    content_type: bytes && (contentType ?? "application/octet-stream"),
    payload_base64: bytes?.toString("base64"),
  });
  const encoded = bytes
    ? fields
    : `{"payload":${toJson("the payload", payload)},${fields.slice(1)}`;
  return { key: key ?? undefined, idempotencyKey, encoded, bytes: Buffer.byteLength(encoded) };
}

function asBytes(payload: unknown, contentType: string | undefined): Buffer | undefined {
  if (payload instanceof ArrayBuffer) return Buffer.from(payload);
  if (ArrayBuffer.isView(payload)) {
    return Buffer.from(payload.buffer, payload.byteOffset, payload.byteLength);
  }
  if (contentType === undefined) return undefined;
  if (typeof payload === "string") return Buffer.from(payload);
  throw new TypeError("with a contentType, the payload must be bytes or a string");
}

function text(name: string, value: unknown): string | undefined {
  if (value === undefined || value === null) return undefined;
  if (typeof value === "string" && wellFormed(value) === value) return value;
  throw new TypeError(`${name} must be a string of whole characters`);
}
