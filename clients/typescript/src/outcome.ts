/** What the bus is told of the way that a handler ended. */

import { inspect } from "node:util";
import type { Delivery } from "./delivery.js";
import { Reject, RetryAfter } from "./errors.js";
import type { Logger } from "./retry.js";
import type { Outcome } from "./thread/protocol.js";
import { durationText, toJson, wellFormed } from "./values.js";

const RESULT_BYTES = 16 << 10;
const REASON_LENGTH = 2048;

export function returned({ id }: Delivery, value: unknown, logger: Logger): Outcome {
  if (value === undefined) return { verb: "ack" };
  try {
    const result = toJson("it", value);
    const bytes = Buffer.byteLength(result);
    if (bytes <= RESULT_BYTES) return { verb: "ack", result };
    return unusableResult(id, `it has ${bytes} bytes, and the limit is 16 KiB`, logger);
  } catch (error) {
    return unusableResult(id, describe(error), logger);
  }
}

/** Another attempt would repeat the handler's work, so it is left to an operator. */
export function unusableResult(id: string, cause: string, logger: Logger): Outcome {
  const reason = trimmed(`the handler finished, but its result cannot be kept: ${cause}`);
  logger.warn(`message ${id} becomes a dead letter: ${reason}`);
  return { verb: "nack", reason, deadLetter: true };
}

export function threw({ id, attempt }: Delivery, error: unknown, logger: Logger): Outcome {
  if (error instanceof Reject) {
    return { verb: "nack", reason: trimmed(error.message), deadLetter: true };
  }
  if (error instanceof RetryAfter) {
    const delay = durationText("delayMs", error.delayMs);
    return { verb: "nack", reason: trimmed(error.message), delay };
  }
  const reason = trimmed(describe(error));
  // An HTTP client's error holds its request's credentials, so only the stack is shown.
  const shown = (error instanceof Error && error.stack) || reason;
  logger.warn(`attempt ${attempt} at message ${id} failed: ${shown}`);
  return { verb: "nack", reason };
}

function describe(error: unknown): string {
  return error instanceof Error ? `${error.name}: ${error.message}` : inspect(error);
}

function trimmed(reason: string): string {
  return wellFormed(reason.slice(0, REASON_LENGTH));
}
