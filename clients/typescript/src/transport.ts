/** One attempt at a request, over a pool of connections. */

import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { createSecureContext, rootCertificates, type TLSSocket } from "node:tls";
import { Failure } from "./failure.js";

// A request that crosses the server's close of an idle connection is in doubt, so we close first.
const IDLE_MS = 15_000;
const LONGEST_RETRY_AFTER_MS = 60_000;

/** Checked settings, as plain data that another thread can be given. */
export interface Endpoint {
  url: string;
  token: string;
  caPem: string | undefined;
}

interface Reply {
  status: number;
  retryAfter: string | undefined;
  date: string | undefined;
  body: Buffer;
}

export function endpoint(url: string, token: string, caFile: string | undefined): Endpoint {
  if (url.includes("@")) {
    throw new TypeError("the URL may not hold a user or password: give a token");
  }
  if (!/^https?:\/\/[^?#\s]+$/.test(url.trim()) || !URL.canParse(url)) {
    throw new TypeError("the URL must be one such as http://127.0.0.1:7411, with no query");
  }
  if (!token.trim()) throw new TypeError("there is no token: set PENSTOCK_TOKEN, or give `token`");
  if (!/^[ -~]+$/.test(token.trim())) {
    throw new TypeError("the token holds a character that is not printable ASCII");
  }
  const caPem = caFile ? readCertificates(caFile) : undefined;
  return { url: url.trim().replace(/\/+$/, ""), token: token.trim(), caPem };
}

function readCertificates(file: string): string {
  try {
    const pem = readFileSync(file, "utf8");
    // Node would pass over a file with no certificate in silence.
    new X509Certificate(pem);
    return pem;
  } catch (cause) {
    throw new TypeError(`cannot read certificates from ${file}`, { cause });
  }
}

export function pathOf(kind: string, name: string, action: string): string {
  if (typeof name !== "string") throw new TypeError(`the names of ${kind} must be strings`);
  return `/v1/${kind}/${encodeURIComponent(name)}/${action}`;
}

export class Transport {
  readonly #endpoint: Endpoint;
  readonly #url: URL;
  readonly #isTls: boolean;
  readonly #agent: http.Agent;

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
    this.#url = new URL(endpoint.url);
    this.#isTls = this.#url.protocol === "https:";
    const options: https.AgentOptions = { keepAlive: true, timeout: IDLE_MS };
    if (endpoint.caPem) {
      options.secureContext = createSecureContext({ ca: [...rootCertificates, endpoint.caPem] });
    }
    this.#agent = this.#isTls ? new https.Agent(options) : new http.Agent(options);
  }

  /** `parse` is given the `Date` header too. It throws if the reply is not what the bus sends. */
  async post<T>(
    path: string,
    body: string,
    timeoutMs: number,
    parse: (body: Buffer, date: string | undefined) => T,
  ): Promise<T | Failure> {
    const reply = await this.#exchange(path, body, timeoutMs);
    if (reply instanceof Failure) return reply;
    if (reply.status !== 200) return this.#refusal(reply);
    try {
      return parse(reply.body, reply.date);
    } catch {
      return Object.assign(this.#strange(reply), { inDoubt: true });
    }
  }

  #exchange(path: string, body: string, timeoutMs: number): Promise<Reply | Failure> {
    const { url, token } = this.#endpoint;
    return new Promise((resolve) => {
      const request = (this.#isTls ? https : http).request(this.#url, {
        method: "POST",
        path: this.#url.pathname.replace(/\/$/, "") + path,
        agent: this.#agent,
        headers: {
          authorization: `Bearer ${token}`,
          "content-type": "application/json",
          "user-agent": "penstock-bus-node",
        },
      });
      const timer = setTimeout(() => request.destroy(new Error("it timed out")), timeoutMs);
      let isConnected = false;
      const fail = (error: NodeJS.ErrnoException) => {
        clearTimeout(timer);
        const cause = (error.message || String(error.code)).trim();
        if (isConnected) {
          const failure = new Failure(`no reply from Penstock at ${url}: ${cause}`, "unavailable");
          resolve(Object.assign(failure, { inDoubt: true }));
          return;
        }
        const isTls =
          (request.socket as TLSSocket | null)?.authorizationError ||
          /^(EPROTO|ERR_SSL_)/.test(error.code ?? "");
        const message = `cannot reach Penstock at ${url}: ${cause}`;
        resolve(new Failure(message, isTls ? "tls" : "unavailable"));
      };
      request.on("socket", (socket) => {
        isConnected = !socket.connecting && !socket.destroyed;
        if (isConnected) return;
        socket.once(this.#isTls ? "secureConnect" : "connect", () => {
          isConnected = true;
        });
      });
      request.on("error", fail);
      request.on("response", (response) => {
        const chunks: Buffer[] = [];
        response.on("data", (chunk) => chunks.push(chunk));
        response.on("error", fail);
        response.on("end", () => {
          clearTimeout(timer);
          const { "retry-after": retryAfter, date } = response.headers;
          resolve({
            status: response.statusCode ?? 0,
            retryAfter,
            date,
            body: Buffer.concat(chunks),
          });
        });
      });
      request.end(body);
    });
  }

  #refusal(reply: Reply): Failure {
    const { status, retryAfter = "" } = reply;
    const problem = parseProblem(reply.body);
    let failure = this.#strange(reply);
    if (problem) {
      const code = problem.damaged ? "damaged" : problem.code;
      failure = new Failure(this.#withoutToken(problem.detail), code);
      failure.fromBus = true;
      failure.index = problem.index;
    }
    failure.status = status;
    // Even after a 507, other nodes of a cluster may have stored their part of a batch.
    failure.inDoubt = status < 300 || status >= 500;
    if (/^\d+$/.test(retryAfter)) {
      failure.retryAfterMs = Math.min(Number(retryAfter) * 1000, LONGEST_RETRY_AFTER_MS);
    }
    return failure;
  }

  #strange({ status, body }: Reply): Failure {
    const text = JSON.stringify(this.#withoutToken(body.toString()).trim().slice(0, 200));
    const message = `${this.#endpoint.url} answered ${status}, not as Penstock does: ${text}`;
    return new Failure(message, "unexpected_reply");
  }

  /** Some proxies' error pages repeat the request's headers. */
  #withoutToken(text: string): string {
    return text.replaceAll(this.#endpoint.token, "[token]");
  }
}

interface Problem {
  code: string;
  detail: string;
  damaged?: boolean;
  index?: number;
}

function parseProblem(body: Buffer): Problem | undefined {
  try {
    const problem = JSON.parse(body.toString());
    const isProblem = typeof problem.code === "string" && typeof problem.detail === "string";
    return isProblem ? problem : undefined;
  } catch {
    return undefined;
  }
}
