/** One attempt at a message. */
export interface Delivery<Results = Record<string, unknown>> {
  /** The same in every delivery of this message. */
  readonly id: string;
  readonly topic: string;
  readonly partition: number;
  readonly sequence: number;
  readonly key: string | undefined;
  readonly eventType: string | undefined;
  readonly headers: Readonly<Record<string, string>>;
  readonly contentType: string;
  /** The bytes that were published. */
  readonly payload: Uint8Array;
  readonly publishedAt: Date;
  /** From 1. */
  readonly attempt: number;
  readonly replay: boolean;
  /** What the subscription's prerequisites returned, by their names. */
  readonly results: Results;
  readonly traceparent: string | undefined;
  readonly tracestate: string | undefined;
  readonly baggage: string | undefined;
  /** Aborted once the lease is lost, so that another worker may get this message. */
  readonly signal: AbortSignal;
  /** Parses the payload. Nothing checks that it is a `T`. */
  json<T = unknown>(): T;
  /** The payload, read as UTF-8. */
  text(): string;
}
