import {
  type Applied,
  type ApplyOptions,
  apply,
  encodeManifest,
  type Manifest,
} from "./manifest.js";
import { encode, type Published, type PublishOptions } from "./message.js";
import { Publisher } from "./publisher.js";
import type { Logger } from "./retry.js";
import { type Endpoint, endpoint, Transport } from "./transport.js";
import { checkDuration, LONGEST_TIMER } from "./values.js";
import { type Handler, Worker, type WorkerOptions } from "./worker.js";

export interface ClientOptions {
  /** By default `PENSTOCK_URL`, or else `http://127.0.0.1:7411`. */
  url?: string | undefined;
  /** By default `PENSTOCK_TOKEN`. */
  token?: string | undefined;
  /** A PEM file of authorities to trust as well as Node's own. By default `PENSTOCK_CA`. */
  ca?: string | undefined;
  /** How long a publish or `apply` is retried: a minute by default. */
  timeoutMs?: number | undefined;
  /** Where warnings go: stderr by default. */
  logger?: Logger | undefined;
}

const STDERR: Logger = { warn: (message) => console.warn("penstock: %s", message) };

/** One is enough for a process. It keeps the process alive only while it has something to send. */
export class Client {
  readonly #endpoint: Endpoint;
  readonly #transport: Transport;
  readonly #publisher: Publisher;
  readonly #timeoutMs: number;
  readonly #logger: Logger;

  constructor({ url, token, ca, timeoutMs = 60_000, logger = STDERR }: ClientOptions = {}) {
    this.#timeoutMs = checkDuration("timeoutMs", timeoutMs, LONGEST_TIMER);
    if (timeoutMs === 0) throw new RangeError("timeoutMs must be more than 0");
    this.#logger = logger;
    this.#endpoint = endpoint(
      url || process.env.PENSTOCK_URL || "http://127.0.0.1:7411",
      token ?? process.env.PENSTOCK_TOKEN ?? "",
      ca || process.env.PENSTOCK_CA,
    );
    this.#transport = new Transport(this.#endpoint);
    this.#publisher = new Publisher(this.#transport, timeoutMs, logger);
  }

  /**
   * Resolves once the message is on disk, or rejects with a `PublishError`. Bytes are sent as they
   * are, and any other payload as JSON. Calls that overlap share requests, in the order of the calls.
   */
  async publish(topic: string, payload: unknown, options: PublishOptions = {}): Promise<Published> {
    return this.#publisher.publish(topic, encode(payload, options));
  }

  /** Resolves once the topic's queue has room. It paces a loop that does not await each publish. */
  ready(topic: string): Promise<void> {
    return this.#publisher.ready(topic);
  }

  /** Resolves once every message published so far is confirmed or has failed. */
  flush(): Promise<void> {
    return this.#publisher.flush();
  }

  /**
   * A worker that calls `handler` for each message. Returning acks the message, with any value but
   * `undefined` as its result. Throwing is a failed attempt; see also `Reject` and `RetryAfter`.
   */
  worker<Results = Record<string, unknown>>(
    subscription: string,
    handler: Handler<Results>,
    options: WorkerOptions = {},
  ): Worker {
    return new Worker(this.#endpoint, subscription, handler as Handler, options, this.#logger);
  }

  /** Checks all these settings, then creates or updates what differs. */
  async apply(manifest: Manifest, options: ApplyOptions = {}): Promise<Applied> {
    const body = encodeManifest(manifest, options);
    return apply(this.#transport, body, this.#timeoutMs, this.#logger);
  }
}
