// What became of a message, drawn on its part of the graph.

/** @import {Live} from "../api/live.js" */
/** @import {Step, Traced, Unmatched} from "../api/types.js" */
/** @import {GraphNode} from "../graph/canvas.js" */
/** @import {Column} from "../ui/table.js" */
import { get, path } from "../api/client.js";
import { Query } from "../api/query.js";
import { Canvas } from "../graph/canvas.js";
import { readerId, wire } from "../graph/wiring.js";
import { h, submitted } from "../ui/dom.js";
import { count, plural } from "../ui/format.js";
import { stateBadge, stateTone } from "../ui/health.js";
import { subscriptionLink, to } from "../ui/links.js";
import { card, commas, empty, input, loaded, notice, when } from "../ui/parts.js";
import { Pages, table } from "../ui/table.js";

/** @type {Column<Step>[]} */
const COLUMNS = [
  { head: "Subscription", cell: (it) => h("span.clip.short", null, subscriptionLink(it.subscription)) },
  { head: "State", cell: (it) => stateBadge(it.state) },
  {
    head: "Why, and failed attempts",
    class: "wide prose",
    cell: ({ reason, failures }) => [
      reason && h("div", null, reason),
      failures.map((it) => h("div.muted", null, when(it.at), " · ", h("bdi", null, it.reason))),
    ],
  },
];

/** @type {Column<Unmatched>[]} */
const UNMATCHED_COLUMNS = [
  { head: "Not for", cell: (it) => plural(it.count, "subscription") },
  { head: "State", cell: (it) => stateBadge(it.state) },
  {
    head: "Why",
    class: "wide prose",
    cell: ({ reason, examples }) => [
      h("div", null, h("bdi", null, reason)),
      h("div.muted", null, "such as ", commas(examples.map((name) => subscriptionLink(name)))),
    ],
  },
];

export class Trace {
  /**
   * The step of a subscription that was asked for by name.
   * @type {Query<Traced> | undefined}
   */
  #asked;
  #canvas = new Canvas();
  #pages = new Pages(30);

  /**
   * @param {Live} live
   * @param {AbortSignal} signal
   * @param {string} id The message's.
   */
  constructor(live, signal, id) {
    this.live = live;
    this.signal = signal;
    this.id = id;
    /** @type {Query<Traced>} */
    this.query = new Query(signal, () => get(path`messages/${id}`), 1000);
  }

  render() {
    if (this.query.error?.status === 404) {
      return card(
        "Trace",
        null,
        empty("search", "No trace is left", "Its topic no longer keeps the message."),
      );
    }
    return card(
      "Trace",
      this.query.value && this.#canvas.zoomControls(),
      loaded(this.query, (message) => {
        if (message.trace.length === 0 && message.unmatched.length === 0) {
          return empty(
            "flow",
            "No subscription to show",
            "None reads its topic, or none that this token may inspect.",
          );
        }
        const { rows, controls } = this.#pages.of(message.trace);
        const told = rows.filter((it) => it.reason || it.failures.length > 0);
        return [
          this.#canvas.render(this.#nodes(message, rows)),
          told.length > 0 &&
            h(
              "div.stacks",
              null,
              table(COLUMNS, told, (it) => it.subscription),
            ),
          controls,
          message.unmatched.length > 0 && this.#summary(message.unmatched),
        ];
      }),
    );
  }

  /** @param {Unmatched[]} unmatched */
  #summary(unmatched) {
    const onsubmit = (/** @type {Event} */ event) => {
      const subscription = submitted(event).text("subscription");
      this.#asked = new Query(this.signal, () => get(path`messages/${this.id}`, { subscription }));
    };
    const answer = (/** @type {Traced} */ { trace }) =>
      trace.length > 0
        ? h(
            "div.stacks",
            null,
            table(COLUMNS, trace, (it) => it.subscription),
          )
        : notice("info", "Its topics do not cover this message.");
    return [
      h(
        "div.stacks",
        null,
        table(UNMATCHED_COLUMNS, unmatched, (it) => it.reason),
      ),
      h(
        "form.row.ask",
        { onsubmit },
        input("subscription", { placeholder: "Subscription", "aria-label": "Subscription", required: true }),
        h("button.button", null, "Trace at this one"),
      ),
      this.#asked && loaded(this.#asked, answer),
    ];
  }

  /**
   * @param {Traced} message
   * @param {Step[]} steps
   * @returns {GraphNode[]}
   */
  #nodes({ topic, partition, sequence }, steps) {
    const { subscriptions } = this.live;
    const wiring = wire(
      steps.map(({ subscription: name }) => ({
        name,
        after: subscriptions.get(name)?.after ?? [],
        sources: ["topic"],
      })),
    );
    const position = h("span.node-figures", null, `partition ${partition}, sequence ${count(sequence)}`);
    return [
      {
        id: "topic",
        name: topic,
        href: to.topic(topic),
        symbol: "topic",
        class: "source",
        body: position,
        height: 64,
        column: 0,
        inputs: [],
      },
      ...steps.map(
        ({ subscription: name, state, failures }, place) =>
          /** @satisfies {GraphNode} */ ({
            ...wiring[place],
            id: readerId(name),
            name,
            href: to.subscription(name),
            symbol: subscriptions.get(name)?.webhook ? "webhook" : "subscription",
            class: stateTone(state),
            edges:
              state === "acked"
                ? "done"
                : state === "in_flight"
                  ? "busy"
                  : state === "dead_lettered"
                    ? "stopped"
                    : "unreached",
            height: 68,
            body: h(
              "span.node-badges",
              null,
              stateBadge(state),
              failures.length > 0 && h("small.muted", null, `${failures.length} failed`),
            ),
          }),
      ),
    ];
  }
}
