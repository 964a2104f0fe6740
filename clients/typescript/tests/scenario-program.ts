/** The program that the shared scenarios drive. */

import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import {
  Abandoned,
  Client,
  type Delivery,
  PenstockError,
  type PublishError,
  Reject,
  RetryAfter,
} from "penstock-bus";

interface Orders {
  sleep?: number;
  block?: number;
  until?: string;
  until_lost?: boolean;
  fail?: number;
  retry_after?: number;
  reject?: string;
  result?: unknown;
}

function say(event: string, fields: object = {}): void {
  console.log(JSON.stringify({ event, ...fields }, (_, value) => value ?? null));
}

function ordersOf(delivery: Delivery): Orders {
  try {
    return delivery.json<Orders | null>() ?? {};
  } catch {
    return {};
  }
}

async function handle(delivery: Delivery): Promise<unknown> {
  const { id, key, attempt, results, traceparent, tracestate, baggage } = delivery;
  const payload_base64 = Buffer.from(delivery.payload).toString("base64");
  say("start", { id, key, attempt, payload_base64, results, traceparent, tracestate, baggage });
  const orders = ordersOf(delivery);
  if (orders.sleep) await setTimeout(orders.sleep * 1000);
  if (orders.block)
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, orders.block * 1000);
  while (orders.until && !existsSync(orders.until)) await setTimeout(10);
  if (orders.until_lost && attempt === 1) {
    await new Promise((resolve) => delivery.signal.addEventListener("abort", resolve));
    return say("lost", { id });
  }
  say("end", { id, key, attempt });
  if (attempt <= (orders.fail ?? 0)) throw new Error("boom");
  if (orders.retry_after && attempt === 1) throw new RetryAfter(orders.retry_after * 1000);
  if (orders.reject) throw new Reject(orders.reject);
  return orders.result;
}

async function work(subscription: string, concurrency: number, stopTimeoutMs: number) {
  try {
    await new Client().worker(subscription, handle, { concurrency, stopTimeoutMs }).run();
    say("stopped");
  } catch (error) {
    if (!(error instanceof PenstockError)) throw error;
    if (error instanceof Abandoned) {
      say("abandoned");
      process.exit(3);
    }
    say("error", { message: error.message });
    process.exitCode = 1;
  }
}

async function publish(topic: string, timeoutMs: number) {
  const bus = new Client({ timeoutMs });
  let count = 0;
  for await (const text of createInterface({ input: process.stdin })) {
    const line = count++;
    const { payload, payload_base64, content_type, ...options } = JSON.parse(text);
    const value = payload_base64 === undefined ? payload : Buffer.from(payload_base64, "base64");
    await bus.ready(topic);
    bus.publish(topic, value, { contentType: content_type, ...options }).then(
      ({ id }) => say("published", { line, id }),
      ({ inDoubt, message }: PublishError) => say("failed", { line, in_doubt: inDoubt, message }),
    );
  }
}

const [command, name = "", first, second] = process.argv.slice(2);
if (command === "work") await work(name, Number(first), Number(second) * 1000);
else await publish(name, Number(first) * 1000);
