/** Which lease starts next, and how many more to pull. */

import type { Lease } from "./lease.js";
import { MOST_IN_BATCH, now } from "./retry.js";

/** A worker pulls ahead by as many messages as it has finished in this time. */
const AHEAD_MS = 250;
const AHEAD_BYTES = 64 << 20;
const LONGEST_WAIT_MS = 1000;

export class Schedule {
  readonly running = new Map<string, Lease>();
  /** Each lane with a lease that runs or waits has a queue of those that wait. */
  readonly #lanes = new Map<string, Lease[]>();
  readonly #ready = new Set<string>();
  readonly #finishes: number[] = [];
  #count = 0;
  #bytes = 0;

  constructor(private readonly concurrency: number) {}

  add(lease: Lease): void {
    const waiting = this.#lanes.get(lease.lane) ?? [];
    waiting.push(lease);
    this.#lanes.set(lease.lane, waiting);
    if (!this.running.has(lease.lane)) this.#ready.add(lease.lane);
    this.#count++;
    this.#bytes += lease.delivery.payload.length;
  }

  startNext(): Lease | undefined {
    const [lane] = this.#ready;
    if (lane === undefined || this.running.size >= this.concurrency) return undefined;
    const waiting = this.#lanes.get(lane);
    const lease = waiting?.[0];
    // After a pause or an outage another worker may have it. The next extension will tell.
    if (!lease || lease.mayHaveRunOut()) return undefined;
    waiting.shift();
    this.#ready.delete(lane);
    this.running.set(lane, lease);
    return lease;
  }

  finish(lease: Lease): void {
    this.running.delete(lease.lane);
    this.#forget(lease);
    if (this.#finishes.push(now()) > MOST_IN_BATCH) this.#finishes.shift();
    if (this.#lanes.get(lease.lane)?.length) {
      this.#ready.add(lease.lane);
    } else {
      this.#lanes.delete(lease.lane);
    }
  }

  takeWaiting(lane: string): Lease[] {
    const waiting = this.#lanes.get(lane)?.splice(0) ?? [];
    this.#ready.delete(lane);
    if (!this.running.has(lane)) this.#lanes.delete(lane);
    for (const lease of waiting) this.#forget(lease);
    return waiting;
  }

  takeAllWaiting(): Lease[] {
    return [...this.#lanes.keys()].flatMap((lane) => this.takeWaiting(lane));
  }

  /** What was pulled ahead before the handlers slowed down, which other workers could run. */
  takeSurplus(): Lease[] {
    const keep = this.concurrency + this.#ahead();
    const old = now() - LONGEST_WAIT_MS;
    return [...this.#ready].reverse().flatMap((lane) => {
      const first = this.#lanes.get(lane)?.[0];
      return this.#lanes.size > keep && first && first.pulledAt < old ? this.takeWaiting(lane) : [];
    });
  }

  /** `held` also counts the leases that are being settled. */
  wanted(held: number): number {
    const ahead = this.#ahead();
    const slots = this.concurrency + ahead;
    const room = Math.min(slots - this.#lanes.size, 2 * slots - this.#count, 3 * slots - held);
    // A busy worker waits until a pull is worth its cost.
    return room > ahead >> 1 ? Math.min(room, MOST_IN_BATCH) : 0;
  }

  #ahead(): number {
    const since = now() - AHEAD_MS;
    while ((this.#finishes[0] ?? since) < since) this.#finishes.shift();
    return this.#bytes < AHEAD_BYTES ? this.#finishes.length : 0;
  }

  #forget(lease: Lease): void {
    this.#count--;
    this.#bytes -= lease.delivery.payload.length;
  }
}
