/** Sends acks, nacks and releases, until the bus confirms each. */

import { setImmediate, setTimeout } from "node:timers/promises";
import { Failure } from "../failure.js";
import { unusableResult } from "../outcome.js";
import { BATCH_BYTES, Backoff, BatchSize, now } from "../retry.js";
import { pathOf } from "../transport.js";
import type { Ending, Link } from "./protocol.js";

const ATTEMPT_MS = 10_000;
/** Past this many, a proxy is likely refusing every ack, and more work would only be repeated. */
const MOST_PARKED = 100;
const PARKED_MS = 1000;
const BETWEEN_REFUSALS_MS = 100;

/** The receipts that are stale, and those of them whose messages are acked. */
export function parseStale(body: Buffer): { stale: Set<string>; acked: Set<string> } {
  const reply = JSON.parse(body.toString());
  return { stale: new Set([...reply.stale]), acked: new Set(reply.already_acked) };
}

export class Settler {
  readonly #pending = new Set<Ending>();
  /** By lane, those that a proxy refused alone, in the order that they are tried again. */
  readonly #parked = new Map<string, { ending: Ending; notBefore: number }>();
  readonly #size = new BatchSize();
  readonly #backoff: Backoff;
  readonly #refusals: Backoff;
  #retryParkedAt = 0;
  #inParkedLanes = 0;
  #isRunning = false;

  constructor(
    private readonly link: Link,
    private readonly onSettled: (receipts: string[]) => void,
  ) {
    this.#backoff = new Backoff("sending acks", link);
    this.#refusals = new Backoff("sending an ack", link);
  }

  add(ending: Ending): void {
    this.#pending.add(ending);
    if (this.#parked.has(ending.lane)) this.#reportParked(this.#inParkedLanes + 1);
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

  #due(): Ending[] {
    const [parked] = this.#parked.values();
    if (parked && Math.max(parked.notBefore, this.#retryParkedAt) <= now()) return [parked.ending];
    const batch: Ending[] = [];
    let bytes = 0;
    for (const it of this.#pending) {
      // The bus takes a key's acks only in order.
      if (this.#parked.has(it.lane)) continue;
      if (it.outcome.verb === "ack") bytes += it.outcome.result?.length ?? 0;
      if (it.outcome.verb === "nack") bytes += it.outcome.reason.length;
      if (batch.push(it) >= this.#size.most || bytes >= BATCH_BYTES) break;
    }
    return batch;
  }

  async #send(batch: Ending[]): Promise<void> {
    const path = pathOf("subscriptions", this.link.subscription, "ack");
    const reply = await this.link.transport.post(path, encode(batch), ATTEMPT_MS, parseStale);
    if (reply instanceof Failure) return this.#failed(batch, reply);
    this.#backoff.reset();
    this.#size.accepted();
    const late = batch.filter((it) => it.outcome.verb === "ack" && reply.stale.has(it.receipt));
    // Even if the message is acked, that may be by another worker, which has the key now.
    if (late.length > 0) this.link.report({ type: "runsEnded", lanes: late.map((it) => it.lane) });
    for (const { id, receipt } of late) {
      if (!reply.acked.has(receipt)) {
        this.link.warn(`message ${id} may be delivered again: its lease had ended before its ack`);
      }
    }
    this.#remove(batch, false);
  }

  async #failed(batch: Ending[], failure: Failure): Promise<void> {
    const first = batch[0] as Ending;
    if (failure.isTransient) {
      await setTimeout(this.#backoff.after(failure));
    } else if (failure.isLasting && !failure.isAboutContent) {
      this.link.report({ type: "fatal", failure });
      this.#remove(batch, true);
    } else if (batch.length > 1) {
      this.#size.refused(batch.length);
    } else if (failure.isAboutContent && first.outcome.verb === "ack" && first.outcome.result) {
      first.outcome = unusableResult(first.id, failure.message, this.link);
      this.link.report({ type: "runsEnded", lanes: [first.lane] });
    } else if (!failure.fromBus) {
      this.#refusals.warn(failure);
      this.#park(first);
    } else {
      this.link.warn(`message ${first.id} cannot be settled: ${failure.message}`);
      this.#remove(batch, true);
    }
  }

  /** The proxy may object to this one alone, so it waits while the others go on. */
  #park(ending: Ending): void {
    this.#retryParkedAt = now() + BETWEEN_REFUSALS_MS;
    this.#parked.delete(ending.lane);
    this.#parked.set(ending.lane, { ending, notBefore: now() + PARKED_MS });
    this.#countParked();
  }

  #countParked(): void {
    this.#reportParked([...this.#pending].filter((it) => this.#parked.has(it.lane)).length);
  }

  #reportParked(inParkedLanes: number): void {
    this.#inParkedLanes = inParkedLanes;
    const spared = this.#parked.size <= MOST_PARKED ? inParkedLanes : 0;
    this.link.report({ type: "parked", spared });
  }

  #remove(batch: Ending[], isDropped: boolean): void {
    for (const it of batch) this.#pending.delete(it);
    // One that is parked is sent alone.
    if (this.#parked.delete((batch[0] as Ending).lane)) this.#countParked();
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
