/** Keys with a message that failed in doubt, which a later message must not overtake. */

import type { Message } from "./message.js";
import { now } from "./retry.js";

/** Proxies commonly give up on a request within this time, so it cannot arrive later. */
export const HOLD_MS = 60_000;

export class HeldKeys {
  /** In the order that they end. `doubts` are idempotency keys. */
  readonly #held = new Map<string, { until: number; doubts: Set<string> }>();

  hold(topic: string, { key, idempotencyKey }: Message): void {
    if (key === undefined) return;
    const name = `${topic}/${key}`;
    const doubts = this.#held.get(name)?.doubts ?? new Set();
    this.#held.delete(name);
    this.#held.set(name, { until: now() + HOLD_MS, doubts: doubts.add(idempotencyKey) });
  }

  /** A `repeat` is one of the messages in doubt. The last of them lifts the hold. */
  admit(topic: string, { key, idempotencyKey }: Message): "free" | "repeat" | "held" {
    for (const [name, { until }] of this.#held) {
      if (until > now()) break;
      this.#held.delete(name);
    }
    const name = `${topic}/${key}`;
    const doubts = key === undefined ? undefined : this.#held.get(name)?.doubts;
    if (!doubts) return "free";
    if (!doubts.delete(idempotencyKey)) return "held";
    if (doubts.size === 0) this.#held.delete(name);
    return "repeat";
  }
}
