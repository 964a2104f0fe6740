/** One topic's unconfirmed messages: what to send next, and what each reply means for them. */

import { Failure } from "./failure.js";
import type { Message, Published } from "./message.js";
import { BATCH_BYTES, type Backoff, BatchSize, now } from "./retry.js";

/** Roughly what a message's promise and bookkeeping take. */
const OVERHEAD_BYTES = 512;

export interface Entry {
  message: Message;
  deadline: number;
  inDoubt: boolean;
  finish(outcome: Published | Failure): void;
}

export class TopicQueue {
  entries: Entry[] = [];
  bytes = 0;
  readonly #size = new BatchSize();
  #failure: Failure | undefined;

  constructor(private readonly backoff: Backoff) {}

  add(entry: Entry): void {
    this.entries.push(entry);
    this.bytes += entry.message.bytes + OVERHEAD_BYTES;
  }

  /** The first entries, which stay queued until `confirmed` or `failed` is told of them. */
  nextBatch(): Entry[] {
    const time = now();
    if (this.entries[0] && this.entries[0].deadline <= time) {
      const failure = this.#failure ?? new Failure("it timed out in the queue", "unavailable");
      this.#failWithFollowers((entry) => entry.deadline <= time, failure);
    }
    const batch: Entry[] = [];
    let bytes = 0;
    for (const entry of this.entries) {
      bytes += entry.message.bytes + 1;
      // Nothing joins a batch that is in doubt, since it would likely share that fate.
      if (batch[0] && (bytes > BATCH_BYTES || entry.inDoubt !== batch[0].inDoubt)) break;
      if (batch.push(entry) >= this.#size.most) break;
    }
    return batch;
  }

  confirmed(results: Published[]): void {
    this.#failure = undefined;
    this.backoff.reset();
    this.#size.accepted();
    for (const [place, entry] of this.entries.splice(0, results.length).entries()) {
      this.#finish(entry, results[place] as Published);
    }
  }

  /** Returns how long to pause. */
  failed(batch: Entry[], failure: Failure): number {
    for (const entry of batch) entry.inDoubt ||= failure.inDoubt;
    if (failure.isTransient) {
      this.#failure = failure;
      return Math.min(this.backoff.after(failure), (batch[0] as Entry).deadline - now() + 1);
    }
    if (failure.isAboutContent) {
      this.#size.refused(batch.length);
      const refused = batch[batch.length === 1 ? 0 : (failure.index ?? -1)];
      if (refused) this.#refuse(refused, failure);
    } else {
      const failed = new Set(batch);
      this.#failWithFollowers((entry) => failed.has(entry), failure);
    }
    return 0;
  }

  #refuse(entry: Entry, failure: Failure): void {
    if (entry.inDoubt) {
      this.#failWithFollowers((other) => other === entry, failure);
    } else {
      this.entries.splice(this.entries.indexOf(entry), 1);
      this.#finish(entry, failure);
    }
  }

  #failWithFollowers(isFailed: (entry: Entry) => boolean, failure: Failure): void {
    const cause = `an earlier message of its key failed: ${failure.message}`;
    const behind = new Failure(cause, "key_held");
    const keys = new Set<string | undefined>();
    this.entries = this.entries.filter((entry) => {
      const { key } = entry.message;
      if (!isFailed(entry) && !keys.has(key)) return true;
      this.#finish(entry, isFailed(entry) ? failure : behind);
      if (key !== undefined) keys.add(key);
      return false;
    });
  }

  #finish(entry: Entry, outcome: Published | Failure): void {
    this.bytes -= entry.message.bytes + OVERHEAD_BYTES;
    entry.finish(outcome);
  }
}
