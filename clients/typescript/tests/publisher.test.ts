/** What only this publisher has, or what the shared scenarios cannot see. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { Client, PublishError } from "penstock-bus";
import { bus, call, fresh, quiet, startProxy, stored } from "./bus.js";

test("every option reaches the bus", async () => {
  const topic = await fresh();
  const options = { key: "k", eventType: "e", headers: { a: "é" }, idempotencyKey: "i" };
  await bus.publish(topic, { at: new Date(0), absent: undefined }, { ...options, ttlMs: 60_000 });
  assert.equal((await bus.publish(topic, 1, options)).duplicate, true);
  await bus.publish(topic, "é", { contentType: "text/plain" });
  await bus.publish(topic, new Uint8Array([1, 2, 3]).subarray(1));
  const delayed = await bus.publish(topic, 1, { delayMs: 3_600_000 });
  const timed = await bus.publish(topic, 1, { deliverAt: new Date(Date.now() + 3_600_000) });

  const [json, text, bytes] = await stored(topic);
  assert.deepEqual(json?.payload, { at: "1970-01-01T00:00:00.000Z" });
  assert.deepEqual([json?.key, json?.event_type, json?.headers], ["k", "e", { a: "é" }]);
  assert.ok(json?.expires_at);
  assert.deepEqual([text?.payload_base64, bytes?.payload_base64], ["w6k=", "AgM="]);
  for (const { id } of [delayed, timed]) {
    assert.equal((await call(`messages/${id}?subscription=${topic}`)).trace[0].state, "waiting");
  }
});

test("what JSON cannot hold is refused, and not turned into null or {}", async () => {
  const topic = await fresh();
  const values = [NaN, Infinity, new Map([[1, 2]]), new Set([1]), new Blob(["x"]), new Date(NaN)];
  for (const value of [...values, 1n, () => 1, new Error("x"), Promise.resolve(1)]) {
    for (const payload of [value, { value }, [value]]) {
      await assert.rejects(bus.publish(topic, payload), /the payload cannot be JSON/);
    }
  }
  for (const payload of [undefined, [undefined], { bytes: Buffer.from("x") }]) {
    await assert.rejects(bus.publish(topic, payload), /the payload cannot be JSON/);
  }
  await assert.rejects(bus.publish(topic, 1, { key: "\ud83d" }), /key must be/);
  await assert.rejects(bus.publish(topic, 1, { ttlMs: NaN }), /ttlMs/);
  await assert.rejects(bus.publish(topic, 1, { ttl: 5 } as object), /no option "ttl"/);
  assert.deepEqual(await stored(topic), []);
});

test("the token is never shown", async (t) => {
  const proxy = await startProxy(t);
  proxy.answer = { status: 403, body: { authorization: "Bearer hunter2" } };
  const client = new Client({ url: proxy.url, token: "hunter2" });
  const error = await client.publish("orders", 1).catch((error) => error);
  assert.ok(error instanceof PublishError);
  const shown = [client, client.worker("work", () => {}), error];
  assert.doesNotMatch(inspect(shown, { depth: null, showHidden: true }), /hunter2/);
  for (const options of [{ token: "hunter2\nx" }, { url: "http://a:hunter2@bus.invalid" }]) {
    assert.throws(
      () => new Client(options),
      (error) => !inspect(error).includes("hunter2"),
    );
  }
});

test("a key in doubt is held until its message is repeated", async (t) => {
  const [topic, proxy] = [await fresh(), await startProxy(t)];
  const client = new Client({ url: proxy.url, timeoutMs: 2000, logger: quiet });
  proxy.losesReplies = true;
  const doubt = await client.publish(topic, "first", { key: "k" }).catch((error) => error);
  assert.equal(doubt.inDoubt, true);
  proxy.losesReplies = false;

  const held = { code: "key_held", inDoubt: false };
  await assert.rejects(client.publish(topic, "overtaker", { key: "k" }), held);
  await client.publish(topic, "first", { key: "k", idempotencyKey: doubt.idempotencyKey });
  await client.publish(topic, "second", { key: "k" });
  const payloads = (await stored(topic)).map((it) => it.payload);
  assert.deepEqual(payloads, ["first", "second"]);
});

test("a full queue refuses more, until it is ready", async (t) => {
  const proxy = await startProxy(t);
  proxy.answer = { status: 404, body: {} };
  const client = new Client({ url: proxy.url });
  const codes: string[] = [];
  const publish = () =>
    client.publish("orders", "x".repeat(1 << 20)).catch((error) => codes.push(error.code));

  for (let count = 0; count < 65; count++) void publish();
  await client.ready("orders");
  await publish();
  await client.flush();
  assert.deepEqual(codes, ["queue_full", ...Array(65).fill("unexpected_reply")]);
});

test("apply reports what changes", async () => {
  const manifest = { topics: { applied: {} } };
  await assert.rejects(bus.apply(manifest, { dry_run: true } as object), /no option "dry_run"/);
  assert.equal((await bus.apply(manifest, { dryRun: true })).topics[0]?.action, "create");
  const applied = await bus.apply(manifest);
  assert.equal(applied.topics[0]?.action, "create");
  assert.ok(applied.orphanedTopics.some((it) => it.name === "orders"));
  const refusal = { code: "invalid_argument", status: 400, message: /retension/ };
  await assert.rejects(bus.apply({ topics: { applied: { retension: "1d" } } }), refusal);
});

test("apply takes and reports sources", async () => {
  const code = { topic: "orders", verify: "github", secrets: ["a secret of the provider's"] };
  assert.equal((await bus.apply({ sources: { code } })).sources[0]?.action, "create");
  assert.equal((await bus.apply({ topics: { orders: {} } })).orphanedSources[0]?.name, "code");
});

test("what is undefined by mistake is not pruned", async () => {
  const options = { prune: true, dryRun: true };
  const mistakes = [undefined, { subscriptions: undefined }, { topics: { orders: undefined } }];
  for (const manifest of mistakes) {
    await assert.rejects(bus.apply(manifest as object, options), {
      name: "TypeError",
      message: /undefined/,
    });
  }
  await bus.apply({ topics: { orders: {} }, subscriptions: undefined }, { dryRun: true });
});
