/** A delivery that this worker holds. */

import type { Delivery } from "./delivery.js";
import { now } from "./retry.js";
import type { Outcome, Pulled } from "./thread/protocol.js";

export class Lease {
  readonly receipt: string;
  /** Leases that share a lane run one at a time. */
  readonly lane: string;
  readonly delivery: Delivery;
  renewedAt: number;
  isLost = false;
  /** Set once it has been handed over to be settled. */
  outcome: Outcome | undefined;
  readonly #termMs: number;
  readonly #lost = new AbortController();

  constructor(
    { receipt, termMs, fields }: Pulled,
    readonly pulledAt: number,
  ) {
    this.receipt = receipt;
    this.lane = fields.key === undefined ? receipt : `${fields.topic} ${fields.key}`;
    this.renewedAt = pulledAt;
    this.#termMs = termMs;
    const { buffer, byteOffset, length } = fields.payload;
    const payload = Buffer.from(buffer, byteOffset, length);
    const lost = this.#lost;
    this.delivery = {
      ...fields,
      payload,
      // Node makes the signal when it is first read, and that is slow.
      get signal() {
        return lost.signal;
      },
      json: () => JSON.parse(payload.toString()),
      text: () => payload.toString(),
    };
  }

  lose(): void {
    this.isLost = true;
    this.#lost.abort(new Error(`the lease on message ${this.delivery.id} is lost`));
  }

  mayHaveRunOut(): boolean {
    // A term is known only to a second, so a short one may seem to be none at all.
    return now() - this.renewedAt > Math.max(this.#termMs, 1000);
  }
}
