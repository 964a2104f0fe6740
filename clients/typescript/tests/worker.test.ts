/** What only this worker has, or what the shared scenarios cannot see. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { type TestContext, test } from "node:test";
import { context, propagation, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import {
  CompositePropagator,
  W3CBaggagePropagator,
  W3CTraceContextPropagator,
} from "@opentelemetry/core";
import type { Worker } from "penstock-bus";
import { bus, call, eventually, fresh } from "./bus.js";

function start(test: TestContext, worker: Worker): void {
  const ended = worker.run({ signals: false });
  test.after(() => {
    worker.stop();
    return ended;
  });
}

test("results that cannot be kept are dead letters, and void no other ack", async (t) => {
  const name = await fresh();
  const deep = JSON.parse("[".repeat(150) + "]".repeat(150));
  const results = [NaN, { seen: new Set() }, new Blob([]), deep, null, ...Array(20).keys()];
  await Promise.all(results.map((_, place) => bus.publish(name, place)));
  const options = { concurrency: results.length };
  start(
    t,
    bus.worker(name, (delivery) => results[delivery.json<number>()], options),
  );

  await eventually(async () => {
    const { stats } = await call(`subscriptions/${name}`);
    return stats.processed === 21 && stats.dead_letters === 4;
  });
  const reasons = JSON.stringify(await call(`dead-letters?subscription=${name}`));
  for (const cause of [/NaN/, /Set/, /Blob/, /nested/]) assert.match(reasons, cause);
});

test("what was pulled ahead is given back when handlers slow", async (t) => {
  const name = await fresh();
  await Promise.all(Array.from({ length: 1000 }, (_, n) => bus.publish(name, n)));
  const gate = new AbortController();
  t.after(() => gate.abort());
  let [started, others] = [0, 0];
  start(
    t,
    bus.worker(name, async () => {
      if (++started === 201) await once(gate.signal, "abort");
    }),
  );

  await eventually(() => started === 201);
  await eventually(async () => {
    const pull = { max: 1000, wait: "0s", ack_timeout: "1h" };
    others += (await call(`subscriptions/${name}/pull`, pull)).messages.length;
    return others === 1000 - 201;
  });
});

test("a forced stop tells handlers and the caller", async () => {
  const name = await fresh();
  const { id } = await bus.publish(name, 1);
  let isTold = false;
  const worker: Worker = bus.worker(name, async ({ signal }) => {
    worker.stop({ force: true });
    await once(signal, "abort");
    isTold = true;
  });

  await assert.rejects(worker.run(), { name: "Abandoned", running: 1, unsent: 0 });
  assert.ok(isTold);
  assert.equal((await call(`messages/${id}?subscription=${name}`)).trace[0].state, "in_flight");
  assert.equal(process.listenerCount("SIGTERM"), 0);
});

test("a signal is heard from the moment that run is called", async () => {
  const name = await fresh();
  const runs = [1, 2].map(() => bus.worker(name, () => {}).run());
  process.kill(process.pid, "SIGTERM");
  assert.deepEqual(await Promise.all(runs), [undefined, undefined]);
});

test("trace context passes from publisher to handler", async (t) => {
  context.setGlobalContextManager(new AsyncLocalStorageContextManager());
  const propagators = [new W3CTraceContextPropagator(), new W3CBaggagePropagator()];
  propagation.setGlobalPropagator(new CompositePropagator({ propagators }));
  const name = await fresh();
  const traceId = "0af7651916cd43dd8448eb211c80319c";
  const traceparent = `00-${traceId}-b7ad6b7169203331-01`;
  const carrier = { traceparent, tracestate: "vendor=7", baggage: "tenant=acme" };
  await context.with(propagation.extract(context.active(), carrier), () => bus.publish(name, 1));

  const seen: unknown[] = [];
  start(
    t,
    bus.worker(name, () => {
      const span = trace.getSpanContext(context.active());
      const tenant = propagation.getActiveBaggage()?.getEntry("tenant")?.value;
      seen.push(span?.traceId, span?.traceState?.serialize(), tenant);
    }),
  );
  await eventually(() => seen.length > 0);
  assert.deepEqual(seen, [traceId, "vendor=7", "acme"]);
});

for (const awaitsFirst of [false, true]) {
  test(`handlers that block ${awaitsFirst ? "after an await" : "at once"} let a stop be heard`, async () => {
    const name = await fresh();
    await Promise.all(Array.from({ length: 20 }, (_, n) => bus.publish(name, n)));
    let started = 0;
    const handler = async () => {
      if (awaitsFirst) await (async () => await null)();
      if (++started === 1) setImmediate(() => worker.stop());
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 30);
    };
    const worker: Worker = bus.worker(name, handler, { concurrency: 20 });

    await worker.run({ signals: false });
    assert.equal(started, 1);
    assert.equal((await call(`subscriptions/${name}`)).stats.processed, 1);
  });
}
