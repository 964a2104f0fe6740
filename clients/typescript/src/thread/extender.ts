/** Keeps leases alive, whatever the handlers are doing. */

import { setTimeout } from "node:timers/promises";
import { Failure } from "../failure.js";
import { Backoff, BatchSize, now } from "../retry.js";
import { pathOf } from "../transport.js";
import type { Link, Pulled } from "./protocol.js";
import { parseStale } from "./settler.js";

// An extension that stalls must leave time for another.
const ATTEMPT_MS = 3000;

export class Extender {
  /** When each receipt was last renewed. */
  readonly #leases = new Map<string, number>();
  readonly #size = new BatchSize();
  readonly #backoff: Backoff;
  #periodMs = 1000;
  #isRunning = false;

  constructor(private readonly link: Link) {
    this.#backoff = new Backoff("extending leases", link);
  }

  add(pulled: Pulled[], at: number): void {
    if (this.#leases.size === 0) this.#periodMs = 1000;
    for (const { receipt, termMs } of pulled) {
      this.#leases.set(receipt, at);
      this.#periodMs = Math.min(this.#periodMs, Math.max(termMs / 4, 50));
    }
    if (!this.#isRunning) void this.#run();
  }

  remove(receipts: string[]): void {
    for (const receipt of receipts) this.#leases.delete(receipt);
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    while (this.#leases.size > 0) {
      await setTimeout(this.#periodMs / 2);
      const since = now() - this.#periodMs / 2;
      const due = [...this.#leases].filter(([, renewedAt]) => renewedAt <= since);
      await this.#extend(due.map(([receipt]) => receipt));
    }
    this.#isRunning = false;
  }

  async #extend(due: string[]): Promise<void> {
    const path = pathOf("subscriptions", this.link.subscription, "ack");
    while (due.length > 0) {
      const batch = due.slice(0, this.#size.most);
      const body = JSON.stringify({ extend: batch });
      const sentAt = now();
      const reply = await this.link.transport.post(path, body, ATTEMPT_MS, parseStale);
      if (!(reply instanceof Failure)) {
        this.#extended(due.splice(0, batch.length), reply.stale, sentAt);
      } else if (reply.isAboutContent && batch.length > 1) {
        this.#size.refused(batch.length);
      } else if (reply.isLasting) {
        return this.link.report({ type: "fatal", failure: reply });
      } else {
        // The next round is the retry, since a lease cannot wait out a long pause.
        this.#backoff.after(reply);
        this.link.report({ type: "unconfirmed", receipts: due });
        return;
      }
    }
  }

  #extended(batch: string[], stale: Set<string>, at: number): void {
    this.#backoff.reset();
    this.#size.accepted();
    const kept = batch.filter((receipt) => !stale.has(receipt) && this.#leases.has(receipt));
    for (const receipt of kept) this.#leases.set(receipt, at);
    this.remove([...stale]);
    this.link.report({ type: "extended", kept, lost: [...stale], at });
  }
}
