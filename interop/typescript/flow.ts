// Publishes and consumes through the types that openapi-typescript writes to api.ts.

import createClient from "openapi-fetch";

import type { paths } from "./api.js";

function succeeded<T>({ data, error }: { data?: T; error?: unknown }): T {
  if (data === undefined) {
    throw new Error(JSON.stringify(error));
  }
  return data;
}

/** Returns the payloads that it was delivered. Each request leaves out what has a default. */
export async function run(baseUrl: string, token: string): Promise<unknown[]> {
  const bus = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });
  const params = { path: { name: "orders" } };
  succeeded(await bus.PUT("/v1/topics/{name}", { params, body: { partitions: 1 } }));
  succeeded(
    await bus.PUT("/v1/subscriptions/{name}", {
      params,
      body: { topics: ["orders"], start: "earliest", retry: { max_attempts: 3 } },
    }),
  );
  succeeded(await bus.POST("/v1/topics/{name}/messages", { params, body: { id: 7 } }));
  succeeded(
    await bus.POST("/v1/topics/{name}/batch", {
      params,
      body: { messages: [{ payload: [8], key: "k" }] },
    }),
  );
  const { messages } = succeeded(
    await bus.POST("/v1/subscriptions/{name}/pull", { params, body: { max: 2 } }),
  );
  const nack = messages.map(({ receipt }) => ({ receipt }));
  succeeded(await bus.POST("/v1/subscriptions/{name}/ack", { params, body: { nack } }));
  succeeded(await bus.POST("/v1/dead-letters/retry", { body: { subscription: "orders" } }));

  // @ts-expect-error A subscription needs its topics.
  await bus.PUT("/v1/subscriptions/{name}", { params, body: {} });
  return messages.map(({ payload }) => payload);
}
