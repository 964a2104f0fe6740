/** The server that the environment names, and a proxy before it. */

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Client } from "penstock-bus";

export const quiet = { warn() {} };
export const bus = new Client({ logger: quiet });

function send(path: string, body?: string): Promise<Response> {
  const headers = { authorization: `Bearer ${process.env.PENSTOCK_TOKEN}` };
  return fetch(process.env.PENSTOCK_URL + path, { method: body ? "POST" : "GET", headers, body });
}

export async function call(path: string, body?: object) {
  const reply = await send(`/v1/${path}`, JSON.stringify(body));
  const answer = await reply.text();
  assert.ok(reply.ok, answer);
  return JSON.parse(answer);
}

/** The name of a new topic, and of a subscription to it. */
export async function fresh(): Promise<string> {
  const name = `t${randomUUID()}`;
  const subscriptions = { [name]: { topics: [name] } };
  await bus.apply({ topics: { [name]: { partitions: 1 } }, subscriptions });
  return name;
}

export async function stored(topic: string): Promise<Record<string, unknown>[]> {
  return (await call(`topics/${topic}/messages`)).items;
}

export async function eventually(isDone: () => Promise<boolean> | boolean): Promise<void> {
  const deadline = Date.now() + 40_000;
  while (!(await isDone())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${isDone}`);
    await setTimeout(30);
  }
}

export interface Proxy {
  url: string;
  /** Answers in the bus's place. */
  answer?: { status: number; body: object };
  losesReplies?: boolean;
}

export async function startProxy(test: TestContext): Promise<Proxy> {
  const proxy: Proxy = { url: "" };
  const server = createServer(async (request, response) => {
    const body = await text(request);
    const { answer, losesReplies } = proxy;
    if (answer) return response.writeHead(answer.status).end(JSON.stringify(answer.body));
    const reply = await send(request.url ?? "", body);
    if (losesReplies) return response.destroy();
    return response.writeHead(reply.status).end(await reply.text());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close().closeAllConnections());
  proxy.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return proxy;
}
