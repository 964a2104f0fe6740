/** Topics, subscriptions and sources, saved together. */

import { setTimeout } from "node:timers/promises";
import { PenstockError } from "./errors.js";
import { Failure } from "./failure.js";
import { Backoff, type Logger, now } from "./retry.js";
import type { Transport } from "./transport.js";
import { toJson } from "./values.js";

/** Settings by name, each as the HTTP API takes them. */
export type Settings = Readonly<Record<string, Readonly<Record<string, unknown>>>>;

export interface Manifest {
  topics?: Settings;
  subscriptions?: Settings;
  sources?: Settings;
}

export interface ApplyOptions {
  /** Only checks, and reports what would change. */
  dryRun?: boolean;
  /** Allows changes that drop or release messages. */
  force?: boolean;
  /** Deletes what the manifest leaves out. */
  prune?: boolean;
}

/** What became of one topic, subscription or source. */
export interface Change {
  name: string;
  action: "create" | "update" | "keep";
  differences: { setting: string; from: unknown; to: unknown }[];
  warnings: string[];
}

/** Something on the bus that the manifest leaves out. */
export interface Orphan {
  name: string;
  deleted: boolean;
  backlog: number | null;
  warnings: string[];
}

/** What `apply` did, or in a dry run would do. */
export interface Applied {
  topics: Change[];
  subscriptions: Change[];
  sources: Change[];
  orphanedTopics: Orphan[];
  orphanedSubscriptions: Orphan[];
  orphanedSources: Orphan[];
  warnings: string[];
}

export function encodeManifest(manifest: Manifest, options: ApplyOptions): string {
  const { dryRun, force, prune, ...unknown } = options;
  // A misspelt `dryRun` must not change anything.
  for (const name in unknown) throw new TypeError(`apply has no option "${name}"`);
  const flags = Object.entries({ dry_run: dryRun, force, prune }).filter(([, value]) => value);
  if (prune) refuseUndefined(manifest);
  return toJson("the manifest", { ...manifest, ...Object.fromEntries(flags) });
}

/** JSON leaves out what is undefined, and `prune` would then delete it. */
function refuseUndefined(manifest: Manifest): void {
  if (!manifest) throw new TypeError(`the manifest is ${manifest}, so prune would delete it all`);
  const refusal = (place: string) =>
    new TypeError(`${place} is undefined: to have prune delete it, leave it out`);
  for (const [kind, section] of Object.entries(manifest)) {
    if (section === undefined) throw refusal(kind);
    for (const name in section) if (section[name] === undefined) throw refusal(`${kind}.${name}`);
  }
}

/** Applying twice changes nothing more, so it is safe to retry. */
export async function apply(
  transport: Transport,
  body: string,
  timeoutMs: number,
  logger: Logger,
): Promise<Applied> {
  const deadline = now() + timeoutMs;
  const backoff = new Backoff("apply", logger);
  let inDoubt = false;
  for (;;) {
    const reply = await transport.post("/v1/apply", body, Math.max(deadline - now(), 1000), parse);
    if (!(reply instanceof Failure)) return reply;
    inDoubt ||= reply.inDoubt;
    if (!reply.isTransient || now() >= deadline) {
      throw new PenstockError(reply.message, { ...reply, inDoubt });
    }
    await setTimeout(Math.min(backoff.after(reply), Math.max(deadline - now(), 1)));
  }
}

function parse(body: Buffer): Applied {
  const report = JSON.parse(body.toString());
  if (!Array.isArray(report.topics)) throw new Error("it is not a report");
  return {
    topics: report.topics,
    subscriptions: report.subscriptions,
    sources: report.sources ?? [],
    orphanedTopics: report.orphaned_topics,
    orphanedSubscriptions: report.orphaned_subscriptions,
    orphanedSources: report.orphaned_sources ?? [],
    warnings: report.warnings,
  };
}
