/** What the package throws, and what a handler may throw. */

import { checkDuration } from "./values.js";

export interface ErrorFields {
  code: string;
  status?: number | undefined;
  inDoubt?: boolean;
}

/** A request that failed. The message names the cause. */
export class PenstockError extends Error {
  override name = "PenstockError";
  /** The bus's own code, such as `not_found`, or one that this package adds. */
  readonly code: string;
  /** The HTTP status, if there was a reply. */
  readonly status: number | undefined;
  /** Whether the request may have taken effect all the same. */
  readonly inDoubt: boolean;

  constructor(message: string, { code, status, inDoubt = false }: ErrorFields) {
    super(message);
    this.code = code;
    this.status = status;
    this.inDoubt = inDoubt;
  }
}

/** A message that was not confirmed. If `inDoubt`, it may have been stored. */
export class PublishError extends PenstockError {
  override name = "PublishError";
  /** Publishing the message again with this stores it at most once. */
  readonly idempotencyKey: string;

  constructor(cause: string, fields: ErrorFields, idempotencyKey: string) {
    const verdict = fields.inDoubt ? "may or may not be stored" : "was not stored";
    super(`the message ${verdict}: ${cause}`, fields);
    this.idempotencyKey = idempotencyKey;
  }
}

/** A worker stopped with work unfinished. Those messages may be delivered again. */
export class Abandoned extends PenstockError {
  override name = "Abandoned";
  /** How many handlers had not returned. */
  readonly running: number;
  /** How many acks and nacks the bus had not confirmed. */
  readonly unsent: number;

  constructor(subscription: string, running: number, unsent: number) {
    super(
      `the worker of "${subscription}" stopped with handlers running (${running}) or acks unsent ` +
        `(${unsent}); those messages may be delivered again`,
      { code: "abandoned" },
    );
    this.running = running;
    this.unsent = unsent;
  }
}

/** Thrown by a handler to make its message a dead letter at once. */
export class Reject extends Error {
  override name = "Reject";
}

/** Thrown by a handler to fail this attempt, and have the next after `delayMs`. */
export class RetryAfter extends Error {
  override name = "RetryAfter";
  readonly delayMs: number;

  constructor(delayMs: number, reason = "the handler asked for a retry") {
    super(reason);
    this.delayMs = checkDuration("delayMs", delayMs);
  }
}
