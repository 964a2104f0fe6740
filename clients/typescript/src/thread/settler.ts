/** Sends acks, nacks and releases, until the bus confirms each. */

import { setImmediate, setTimeout } from "node:timers/promises";
import { Failure } from "../failure.js";
import { unusableResult } from "../outcome.js";
import { BATCH_BYTES, Backoff, BatchSize, now } from "../retry.js";
import { pathOf } from "../transport.js";
import type { Ending, Link } from "./protocol.js";

const ATTEMPT_MS = 10_000;

type Pending = Ending & { notBefore?: number };

export function parseStale(body: Buffer): Set<string> {
  const reply = JSON.parse(body.toString());
  const stale = new Set<string>([...reply.stale]);
  for (const receipt of reply.already_acked ?? []) stale.delete(receipt);
  return stale;
}

export class Settler {
  readonly #pending = new Set<Pending>();
  readonly #size = new BatchSize();
  readonly #backoff: Backoff;
  #isRunning = false;

  constructor(
    private readonly link: Link,
    private readonly onSettled: (receipts: string[]) => void,
  ) {
    this.#backoff = new Backoff("sending acks", link);
  }

  add(ending: Ending): void {
    this.#pending.add(ending);
    if (!this.#isRunning) void this.#run();
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    await setImmediate();
    while (this.#pending.size > 0) {
      const batch = this.#due();
      await (batch.length > 0 ? this.#send(batch) : setTimeout(20));
    }
    this.#isRunning = false;
  }

  #due(): Pending[] {
    const batch: Pending[] = [];
    // The bus takes a key's acks only in order.
    const waiting = new Set<string>();
    let bytes = 0;
    for (const it of this.#pending) {
      if ((it.notBefore && it.notBefore > now()) || waiting.has(it.lane)) {
        waiting.add(it.lane);
        continue;
      }
      if (it.outcome.verb === "ack") bytes += it.outcome.result?.length ?? 0;
      if (it.outcome.verb === "nack") bytes += it.outcome.reason.length;
      if (batch.push(it) >= this.#size.most || bytes >= BATCH_BYTES) break;
    }
    return batch;
  }

  async #send(batch: Pending[]): Promise<void> {
    const path = pathOf("subscriptions", this.link.subscription, "ack");
    const stale = await this.link.transport.post(path, encode(batch), ATTEMPT_MS, parseStale);
    if (stale instanceof Failure) return this.#failed(batch, stale);
    this.#backoff.reset();
    this.#size.accepted();
    for (const { id, receipt, outcome } of batch) {
      if (outcome.verb === "ack" && stale.has(receipt)) {
        this.link.warn(`message ${id} may be delivered again: its lease had ended before its ack`);
      }
    }
    this.#remove(batch, false);
  }

  async #failed(batch: Pending[], failure: Failure): Promise<void> {
    const first = batch[0] as Pending;
    if (failure.isTransient) {
      await setTimeout(this.#backoff.after(failure));
    } else if (failure.isLasting && !failure.isAboutContent) {
      this.link.report({ type: "fatal", failure });
      this.#remove(batch, true);
    } else if (batch.length > 1) {
      this.#size.refused(batch.length);
    } else if (!failure.fromBus) {
      // The proxy may object to this one alone, so the others go first.
      first.notBefore = now() + 1000;
      await setTimeout(this.#backoff.after(failure));
    } else if (first.outcome.verb === "ack" && first.outcome.result !== undefined) {
      first.outcome = unusableResult(first.id, failure.message, this.link);
    } else {
      this.link.warn(`message ${first.id} cannot be settled: ${failure.message}`);
      this.#remove(batch, true);
    }
  }

  #remove(batch: Pending[], isDropped: boolean): void {
    for (const it of batch) this.#pending.delete(it);
    const receipts = batch.map((it) => it.receipt);
    this.onSettled(receipts);
    this.link.report({ type: "settled", receipts, isDropped });
  }
}

function encode(batch: Ending[]): string {
  const lists = { ack: [] as string[], nack: [] as object[], release: [] as string[] };
  const results: string[] = [];
  for (const { receipt, outcome } of batch) {
    if (outcome.verb === "nack") {
      const { reason, delay, deadLetter } = outcome;
      lists.nack.push({ receipt, reason, delay, dead_letter: deadLetter });
    } else {
      lists[outcome.verb].push(receipt);
    }
    if (outcome.verb === "ack" && outcome.result !== undefined) {
      results.push(`${JSON.stringify(receipt)}:${outcome.result}`);
    }
  }
  return `${JSON.stringify(lists).slice(0, -1)},"results":{${results.join()}}}`;
}
