/** A publisher and a worker for the Penstock event bus. */

export { Client, type ClientOptions } from "./client.js";
export type { Delivery } from "./delivery.js";
export { Abandoned, PenstockError, PublishError, Reject, RetryAfter } from "./errors.js";
export type { Applied, ApplyOptions, Change, Manifest, Orphan, Settings } from "./manifest.js";
export type { Published, PublishOptions } from "./message.js";
export type { Logger } from "./retry.js";
export type { Handler, RunOptions, Worker, WorkerOptions } from "./worker.js";
