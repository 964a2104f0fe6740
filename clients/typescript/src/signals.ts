/** SIGTERM and SIGINT, shared among the workers that run. */

import { now } from "./retry.js";

/** Under `npm run`, one Ctrl-C arrives twice: from the terminal, and from npm. */
const ECHO_MS = 1000;
const SIGNALS = ["SIGTERM", "SIGINT"] as const;

/** Each has the time of its first signal. */
const listeners = new Map<(force: boolean) => void, number | undefined>();

function onSignal(): void {
  for (const [stop, first] of listeners) {
    listeners.set(stop, first ?? now());
    stop(first !== undefined && now() - first > ECHO_MS);
  }
}

/** Returns the function that undoes it. */
export function stopOnSignals(stop: (force: boolean) => void): () => void {
  if (listeners.size === 0) for (const name of SIGNALS) process.on(name, onSignal);
  listeners.set(stop, undefined);
  return () => {
    const first = listeners.get(stop);
    const remove = () => {
      listeners.delete(stop);
      if (listeners.size === 0) for (const name of SIGNALS) process.off(name, onSignal);
    };
    // An echo that came after a quick stop would kill the process in the middle of its own tidying.
    if (first === undefined) remove();
    else setTimeout(remove, Math.max(first + ECHO_MS - now(), 0)).unref();
  };
}
