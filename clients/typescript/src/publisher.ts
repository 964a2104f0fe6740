/** Sends each topic's queue, one batch at a time. */

import { setImmediate, setTimeout } from "node:timers/promises";
import { PublishError } from "./errors.js";
import { Failure } from "./failure.js";
import { HeldKeys, HOLD_MS } from "./held-keys.js";
import type { Message, Published } from "./message.js";
import { Backoff, type Logger, now } from "./retry.js";
import { type Entry, TopicQueue } from "./topic-queue.js";
import { pathOf, type Transport } from "./transport.js";

const QUEUE_BYTES = 64 << 20;
const LONGEST_ATTEMPT_MS = 15_000;
const FULL = new Failure("its topic's queue is full; `await ready(topic)` first", "queue_full");
const HELD = new Failure(
  "an earlier message of its key is in doubt; publish that again with its idempotencyKey, " +
    `or wait ${HOLD_MS / 1000} s`,
  "key_held",
);

interface Topic {
  queue: TopicQueue;
  waitingForRoom: (() => void)[];
}

export class Publisher {
  readonly #topics = new Map<string, Topic>();
  readonly #held = new HeldKeys();
  readonly #unsettled = new Set<Promise<Published>>();

  constructor(
    private readonly transport: Transport,
    private readonly timeoutMs: number,
    private readonly logger: Logger,
  ) {}

  publish(name: string, message: Message): Promise<Published> {
    const { queue } = this.#topics.get(name) ?? this.#open(name);
    const error = ({ message: cause, code, status }: Failure, inDoubt: boolean) =>
      new PublishError(cause, { code, status, inDoubt }, message.idempotencyKey);
    if (queue.bytes >= QUEUE_BYTES) throw error(FULL, false);
    const admission = this.#held.admit(name, message);
    if (admission === "held") throw error(HELD, false);

    const published = new Promise<Published>((resolve, reject) => {
      const entry: Entry = {
        message,
        deadline: now() + this.timeoutMs,
        inDoubt: admission === "repeat",
        finish: (outcome) => {
          this.#unsettled.delete(published);
          if (!(outcome instanceof Failure)) return resolve(outcome);
          if (entry.inDoubt) this.#held.hold(name, message);
          reject(error(outcome, entry.inDoubt));
        },
      };
      queue.add(entry);
    });
    this.#unsettled.add(published);
    return published;
  }

  async ready(name: string): Promise<void> {
    let topic = this.#topics.get(name);
    while (topic && topic.queue.bytes > QUEUE_BYTES / 2) {
      const { waitingForRoom } = topic;
      await new Promise<void>((resolve) => waitingForRoom.push(resolve));
      topic = this.#topics.get(name);
    }
  }

  async flush(): Promise<void> {
    await Promise.allSettled(this.#unsettled);
  }

  #open(name: string): Topic {
    const path = pathOf("topics", name, "batch");
    const queue = new TopicQueue(new Backoff(`publishing to "${name}"`, this.logger));
    const topic = { queue, waitingForRoom: [] };
    this.#topics.set(name, topic);
    void this.#drain(name, path, topic);
    return topic;
  }

  async #drain(name: string, path: string, { queue, waitingForRoom }: Topic): Promise<void> {
    for (;;) {
      // What is published in this turn of the event loop joins the batch.
      await setImmediate();
      const batch = queue.nextBatch();
      for (const wake of waitingForRoom.splice(0)) wake();
      if (!batch[0]) break;
      const body = `{"messages":[${batch.map((entry) => entry.message.encoded).join()}]}`;
      const timeoutMs = Math.min(Math.max(batch[0].deadline - now(), 500), LONGEST_ATTEMPT_MS);
      const reply = await this.transport.post(path, body, timeoutMs, (bytes): Published[] => {
        const { results } = JSON.parse(bytes.toString());
        if (results.length !== batch.length) throw new Error("the results do not match the batch");
        return results;
      });
      if (reply instanceof Failure) {
        const pause = queue.failed(batch, reply);
        if (pause > 0) await setTimeout(pause);
      } else {
        queue.confirmed(reply);
      }
    }
    this.#topics.delete(name);
  }
}
