/** What a worker and its thread say to each other. */

import type { Delivery } from "../delivery.js";
import type { ErrorFields } from "../errors.js";
import type { Transport } from "../transport.js";

export interface Pulled {
  receipt: string;
  /** This compares two machines' clocks, so each use of it has bounds. */
  termMs: number;
  fields: Omit<Delivery, "signal" | "json" | "text">;
}

export type Outcome =
  | { verb: "ack"; result?: string }
  | { verb: "nack"; reason: string; delay?: string; deadLetter?: boolean }
  | { verb: "release" };

export interface Ending {
  receipt: string;
  id: string;
  lane: string;
  outcome: Outcome;
}

/** Each `pull` is answered by one `pulled`. */
export type Command =
  { type: "pull"; max: number } | { type: "settle"; ending: Ending } | { type: "stopPulling" };

export type Report =
  | { type: "pulled"; pulled: Pulled[]; at: number }
  | { type: "extended"; kept: string[]; lost: string[]; at: number }
  | { type: "settled"; receipts: string[]; isDropped: boolean }
  | { type: "warning"; message: string }
  | { type: "fatal"; failure: ErrorFields & { message: string } };

/** What each part of the thread works with. */
export interface Link {
  transport: Transport;
  subscription: string;
  report(report: Report): void;
  warn(message: string): void;
}
