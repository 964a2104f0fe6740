/** How long to wait after a failure, how much to send next, and when to say so. */

export const MOST_IN_BATCH = 1000;
export const BATCH_BYTES = 1_000_000;

/** Where warnings go. `console` is one. */
export interface Logger {
  warn(message: string): void;
}

/** Milliseconds on a clock that never steps, and is the same in every thread. */
export function now(): number {
  const [seconds, nanoseconds] = process.hrtime();
  return seconds * 1000 + nanoseconds / 1e6;
}

/** Pauses that double. It warns of the first failure in a row, and then every ten seconds. */
export class Backoff {
  #pause = 50;
  #warnAt = 0;

  constructor(
    private readonly activity: string,
    private readonly logger: Logger,
  ) {}

  reset(): void {
    this.#pause = 50;
    this.#warnAt = 0;
  }

  warn(failure: { message: string }): void {
    if (now() >= this.#warnAt) {
      this.#warnAt = now() + 10_000;
      this.logger.warn(`${this.activity} failed, and will be tried again: ${failure.message}`);
    }
  }

  after(failure: { message: string; retryAfterMs: number }): number {
    this.warn(failure);
    const pause = (this.#pause * (1 + Math.random())) / 2;
    this.#pause = Math.min(this.#pause * 2, 1000);
    return Math.max(pause, failure.retryAfterMs);
  }
}

/** Halving finds what a proxy lets through, or the one entry that spoils a batch. */
export class BatchSize {
  most = MOST_IN_BATCH;

  refused(count: number): void {
    this.most = Math.max(1, count >> 1);
  }

  accepted(): void {
    this.most = Math.min(MOST_IN_BATCH, this.most + (this.most >> 3) + 1);
  }
}
