/** What a worker and its thread say to each other. */

import type { Delivery } from "../delivery.js";
import type { ErrorFields } from "../errors.js";
import type { Transport } from "../transport.js";

export interface Pulled {
  receipt: string;
  /** The lease had at least this long left when the reply was made. */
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
  | { type: "unconfirmed"; receipts: string[] }
  /** The rest of these lanes' runs must not start. */
  | { type: "runsEnded"; lanes: string[] }
  /** `spared` is how many leases hold only their own keys, and take none of the worker's room. */
  | { type: "parked"; spared: number }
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
