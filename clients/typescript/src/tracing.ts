/** W3C trace context, through OpenTelemetry if the application has it. */

import { createRequire } from "node:module";

export interface TraceContext {
  traceparent?: string | undefined;
  tracestate?: string | undefined;
  baggage?: string | undefined;
}

const api = load();

function load(): typeof import("@opentelemetry/api") | undefined {
  try {
    return createRequire(import.meta.url)("@opentelemetry/api");
  } catch {
    return undefined;
  }
}

export function currentTrace(): TraceContext {
  const carrier: TraceContext = {};
  api?.propagation.inject(api.context.active(), carrier);
  return carrier;
}

export function continuing<T>(
  { traceparent, tracestate, baggage }: TraceContext,
  work: () => T,
): T {
  if (!api || !(traceparent || baggage)) return work();
  const carrier = { traceparent, tracestate, baggage };
  return api.context.with(api.propagation.extract(api.ROOT_CONTEXT, carrier), work);
}
