/**
 * The thread that makes all of a worker's requests. A handler may block the event loop, and leases
 * must be extended meanwhile, even those whose pull is answered then.
 */

import { setTimeout } from "node:timers/promises";
import { parentPort, workerData } from "node:worker_threads";
import { Failure } from "../failure.js";
import { Backoff, now } from "../retry.js";
import { pathOf, Transport } from "../transport.js";
import { Extender } from "./extender.js";
import type { Command, Link, Pulled } from "./protocol.js";
import { parsePull } from "./pull-reply.js";
import { Settler } from "./settler.js";

// A stop waits for the last pull: one that is cut off may have leased messages, which would each
// lose an attempt. So pulls are short.
const PULL_WAIT_MS = 1000;
const PULL_MS = 30_000;

const link: Link = {
  transport: new Transport(workerData.endpoint),
  subscription: workerData.subscription,
  report: (report) => parentPort?.postMessage(report),
  warn: (message) => link.report({ type: "warning", message }),
};
const extender = new Extender(link);
const settler = new Settler(link, (receipts) => extender.remove(receipts));
const backoff = new Backoff(`pulling from "${link.subscription}"`, link);
const stopping = new AbortController();

async function pull(max: number): Promise<Pulled[]> {
  const path = pathOf("subscriptions", link.subscription, "pull");
  const body = JSON.stringify({ max, wait: `${PULL_WAIT_MS}ms` });
  const reply = await link.transport.post(path, body, PULL_MS, parsePull);
  if (!(reply instanceof Failure)) {
    backoff.reset();
    return reply;
  }
  if (reply.isLasting) {
    link.report({ type: "fatal", failure: reply });
  } else {
    await setTimeout(backoff.after(reply), null, { signal: stopping.signal }).catch(() => {});
  }
  return [];
}

parentPort?.on("message", async (command: Command) => {
  switch (command.type) {
    case "settle":
      return settler.add(command.ending);
    case "stopPulling":
      return stopping.abort();
    case "pull": {
      const sentAt = now();
      const pulled = await pull(command.max);
      // A reply that is later than the pull's wait may have been held up on its way.
      const at = Math.min(now(), sentAt + PULL_WAIT_MS);
      extender.add(pulled, at);
      link.report({ type: "pulled", pulled, at });
    }
  }
});
