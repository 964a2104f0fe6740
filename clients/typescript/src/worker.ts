/** A worker: it hands leases to the handler, and stops in good order. Its thread does the I/O. */

import { Worker as Thread } from "node:worker_threads";
import type { Delivery } from "./delivery.js";
import { Abandoned, PenstockError } from "./errors.js";
import { Lease } from "./lease.js";
import { returned, threw } from "./outcome.js";
import { type Logger, now } from "./retry.js";
import { Schedule } from "./schedule.js";
import { stopOnSignals } from "./signals.js";
import type { Command, Outcome, Report } from "./thread/protocol.js";
import { continuing } from "./tracing.js";
import type { Endpoint } from "./transport.js";
import { checkDuration } from "./values.js";

/** How long a stop waits for the last pull, and for releases. */
const PATIENCE_MS = 3000;
const TICK_MS = 250;
/** After this long, no more handlers start until the event loop has had a turn. */
const TURN_MS = 10;

export type Handler<Results = Record<string, unknown>> = (delivery: Delivery<Results>) => unknown;

export interface WorkerOptions {
  /** How many handlers may run at once: 1 by default. */
  concurrency?: number | undefined;
  /** How long a stop waits for handlers and acks: 25 seconds by default. */
  stopTimeoutMs?: number | undefined;
}

export interface RunOptions {
  /** Whether SIGTERM and SIGINT stop it, as they do by default. */
  signals?: boolean | undefined;
}

/** Runs a handler for each message of a subscription. `Client.worker` makes one. */
export class Worker {
  readonly #endpoint: Endpoint;
  readonly #subscription: string;
  readonly #handler: Handler;
  readonly #logger: Logger;
  readonly #stopTimeoutMs: number;
  readonly #schedule: Schedule;
  /** By receipt, from their pull until they are settled or lost. */
  readonly #leases = new Map<string, Lease>();
  #thread: Thread | undefined;
  #end: (() => void) | undefined;
  #isPulling = false;
  #isAdvancing = false;
  #isForced = false;
  #stoppedAt: number | undefined;
  #dropped = 0;
  #spared = 0;
  #error: Error | undefined;

  constructor(
    endpoint: Endpoint,
    subscription: string,
    handler: Handler,
    { concurrency = 1, stopTimeoutMs = 25_000 }: WorkerOptions,
    logger: Logger,
  ) {
    if (!Number.isInteger(concurrency) || concurrency < 1) {
      throw new RangeError(`concurrency must be a whole number from 1, not ${concurrency}`);
    }
    if (typeof handler !== "function") throw new TypeError("the handler must be a function");
    this.#endpoint = endpoint;
    this.#subscription = subscription;
    this.#handler = handler;
    this.#logger = logger;
    this.#stopTimeoutMs = checkDuration("stopTimeoutMs", stopTimeoutMs);
    this.#schedule = new Schedule(concurrency);
  }

  /**
   * Works until `stop`, SIGTERM or SIGINT. It rejects with `Abandoned` if the stop left work
   * unfinished, and with `PenstockError` for a failure that waiting cannot mend, such as a 401.
   */
  async run({ signals = true }: RunOptions = {}): Promise<void> {
    if (this.#thread) throw new Error("a worker runs only once: make another");
    const thread = this.#startThread();
    const stopListening = signals ? stopOnSignals((force) => this.stop({ force })) : undefined;
    const ticker = setInterval(() => this.#tick(), TICK_MS);
    await new Promise<void>((resolve) => {
      this.#end = resolve;
      this.#advanceSoon();
    });
    clearInterval(ticker);
    const abandoned = this.#abandon();
    thread.removeAllListeners("message");
    await thread.terminate();
    stopListening?.();
    if (this.#error && abandoned) this.#logger.warn(abandoned.message);
    if (this.#error || abandoned) throw this.#error ?? abandoned;
  }

  /** Asks `run` to finish what is running and resolve. `force` does not wait for that. */
  stop({ force = false }: { force?: boolean } = {}): void {
    this.#isForced ||= force;
    if (this.#stoppedAt === undefined) {
      this.#stoppedAt = now();
      this.#send({ type: "stopPulling" });
    }
    this.#advanceSoon();
  }

  #startThread(): Thread {
    this.#thread = new Thread(new URL("./thread/main.js", import.meta.url), {
      workerData: { endpoint: this.#endpoint, subscription: this.#subscription },
      // The application's loaders and `--input-type` are not meant for this file.
      execArgv: [],
    });
    this.#thread.on("message", (report: Report) => this.#hear(report));
    this.#thread.on("error", (error) => {
      this.#error ??= error;
      this.stop({ force: true });
    });
    return this.#thread;
  }

  #send(command: Command): void {
    this.#thread?.postMessage(command);
  }

  #hear(report: Report): void {
    switch (report.type) {
      case "pulled":
        this.#isPulling = false;
        for (const pulled of report.pulled) {
          const lease = new Lease(pulled, report.at);
          this.#leases.set(lease.receipt, lease);
          this.#schedule.add(lease);
        }
        break;
      case "extended":
        for (const lease of this.#find(report.kept)) lease.renewedAt = report.at;
        // A lease with an outcome may have been ended by its own ack.
        for (const lease of this.#find(report.lost)) if (!lease.outcome) this.#lose(lease);
        break;
      case "unconfirmed":
        // A crash of the bus can end leases early, so none starts until it is confirmed.
        for (const lease of this.#find(report.receipts)) lease.renewedAt = -Infinity;
        break;
      case "runsEnded":
        for (const lane of report.lanes) this.#release(this.#schedule.takeWaiting(lane));
        break;
      case "parked":
        this.#spared = report.spared;
        break;
      case "settled":
        if (report.isDropped) this.#dropped += this.#find(report.receipts).filter(isOwed).length;
        for (const receipt of report.receipts) this.#leases.delete(receipt);
        break;
      case "warning":
        this.#logger.warn(report.message);
        break;
      case "fatal":
        this.#error ??= new PenstockError(report.failure.message, report.failure);
        this.stop();
    }
    this.#advanceSoon();
  }

  #find(receipts: string[]): Lease[] {
    return receipts.flatMap((receipt) => this.#leases.get(receipt) ?? []);
  }

  #lose(lease: Lease): void {
    const { id } = lease.delivery;
    this.#logger.warn(`the lease on message ${id} is lost, so another worker may get it`);
    this.#leases.delete(lease.receipt);
    this.#release(this.#schedule.takeWaiting(lease.lane));
    lease.lose();
  }

  #tick(): void {
    this.#release(this.#schedule.takeSurplus());
    this.#advanceSoon();
  }

  /** Handlers start in a later turn of the event loop, so that signals and reports are heard. */
  #advanceSoon(): void {
    if (this.#isAdvancing || !this.#end) return;
    this.#isAdvancing = true;
    setImmediate(() => {
      this.#isAdvancing = false;
      if (this.#stoppedAt === undefined) void this.#work();
      else this.#drain(now() - this.#stoppedAt);
    });
  }

  async #work(): Promise<void> {
    const until = now() + TURN_MS;
    while (this.#stoppedAt === undefined && now() < until) {
      this.#pull();
      const lease = this.#schedule.startNext();
      if (!lease) return;
      void this.#handle(lease);
      // The handler runs as far as it can without I/O, so its ack goes out before the next blocks.
      await afterMicrotasks();
    }
    this.#advanceSoon();
  }

  #pull(): void {
    const max = this.#isPulling ? 0 : this.#schedule.wanted(this.#leases.size - this.#spared);
    if (max > 0) {
      this.#isPulling = true;
      this.#send({ type: "pull", max });
    }
  }

  async #handle(lease: Lease): Promise<void> {
    const { delivery } = lease;
    let outcome: Outcome;
    try {
      const value = await continuing(delivery, () => this.#handler(delivery));
      outcome = returned(delivery, value, this.#logger);
    } catch (error) {
      outcome = threw(delivery, error, this.#logger);
    }
    if (!lease.isLost) {
      this.#settle(lease, outcome);
      if (outcome.verb !== "ack") this.#release(this.#schedule.takeWaiting(lease.lane));
    }
    this.#schedule.finish(lease);
    this.#advanceSoon();
  }

  #settle(lease: Lease, outcome: Outcome): void {
    lease.outcome = outcome;
    const { receipt, lane, delivery } = lease;
    this.#send({ type: "settle", ending: { receipt, id: delivery.id, lane, outcome } });
  }

  #release(leases: Lease[]): void {
    for (const lease of leases) this.#settle(lease, { verb: "release" });
  }

  #drain(waitedMs: number): void {
    this.#release(this.#schedule.takeAllWaiting());
    const isWorking = this.#schedule.running.size > 0 || [...this.#leases.values()].some(isOwed);
    const isTidying = (this.#isPulling || this.#leases.size > 0) && waitedMs < PATIENCE_MS;
    if (this.#isForced || waitedMs >= this.#stopTimeoutMs || !(isWorking || isTidying)) {
      this.#end?.();
      this.#end = undefined;
    }
  }

  #abandon(): Abandoned | undefined {
    const running = [...this.#schedule.running.values()];
    const unsent = this.#dropped + [...this.#leases.values()].filter(isOwed).length;
    // These are left to run out. A release would hand out a key whose handler still runs.
    for (const lease of running) lease.lose();
    if (running.length === 0 && unsent === 0) return undefined;
    return new Abandoned(this.#subscription, running.length, unsent);
  }
}

/** A tick that a microtask asks for comes only when no microtask is left. */
function afterMicrotasks(): Promise<void> {
  return new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
}

/** Whether the bus must hear of its outcome. A lease that is not released only runs out. */
function isOwed({ outcome }: Lease): boolean {
  return outcome !== undefined && outcome.verb !== "release";
}
