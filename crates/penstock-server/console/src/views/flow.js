// The whole bus as a live graph.

/** @import {Live} from "../api/live.js" */
/** @import {Subscription, Topic} from "../api/types.js" */
/** @import {GraphNode} from "../graph/canvas.js" */
/** @import {View} from "../main.js" */
import { queryString } from "../api/client.js";
import { sum } from "../api/live.js";
import { publishButton } from "../dialogs/publish.js";
import { Canvas } from "../graph/canvas.js";
import { readerId, wire } from "../graph/wiring.js";
import { h } from "../ui/dom.js";
import { brief, count, plural, rate } from "../ui/format.js";
import { healthBadges, healthTone, needsAttention } from "../ui/health.js";
import { remember, to } from "../ui/links.js";
import { button, card, empty, loaded, pageHead, searchBox, tiles } from "../ui/parts.js";
import { Pages } from "../ui/table.js";

const PAGE_ENTRIES = 30;
/** A subscription that reads more topics has one node for them all. */
const MOST_SOURCES = 6;

/** @typedef {{subscription: Subscription, topics: string[]}} Reading */

/** @type {View} */
export function flowView({ live, parameters }) {
  const [canvas, pages] = [new Canvas(), new Pages(PAGE_ENTRIES)];
  const filter = { q: parameters.get("q") ?? "", troubled: parameters.get("troubled") ?? "" };
  const change = (/** @type {Partial<typeof filter>} */ changed) => {
    remember(Object.assign(filter, changed));
    pages.number = 0;
  };

  function graph() {
    const { rows, controls } = pages.of(
      entries(live, filter.q.trim().toLowerCase(), Boolean(filter.troubled)),
    );
    const tools = [
      searchBox("Filter by name", filter.q, (q) => change({ q })),
      button("Needs attention", null, () => change({ troubled: filter.troubled ? "" : "1" }), {
        "aria-pressed": Boolean(filter.troubled),
      }),
      canvas.zoomControls(),
    ];
    const legend = h(
      "span.legend",
      null,
      h("span.legend-item", null, h("i.stroke"), "Reads a topic"),
      h("span.legend-item", null, h("i.stroke.prerequisite"), "Waits for a prerequisite's ack"),
    );
    const nothing = filter.q
      ? empty("search", "Nothing matches", "Try another part of a name.")
      : empty("check", "Nothing needs attention", "No dead letters, pressure, pauses or open breakers.");
    return card(
      "Topics and subscriptions",
      tools,
      rows.length > 0
        ? [canvas.render(nodes(live, rows)), h("div.card-foot", null, legend, controls)]
        : nothing,
    );
  }

  return () => [
    pageHead({
      title: "Flow",
      about: "Where messages go, and where they wait.",
      actions: publishButton(live),
    }),
    loaded(live.query, () =>
      live.topics.size + live.subscriptions.size > 0 ? [totals(live), graph()] : welcome(),
    ),
  ];
}

function welcome() {
  const advice =
    "Create a topic and a subscription, and they appear here. A limited token sees only what it may inspect.";
  const commands = `penstock topic create orders
penstock sub create billing --topics orders
penstock publish orders '{"id": 7}'`;
  return h("div.card", null, empty("flow", "Nothing is flowing yet", advice, commands));
}

/** @param {Live} live */
function totals(live) {
  const dead = live.total((it) => it.stats.dead_letters);
  return tiles([
    {
      name: "Published",
      value: rate(sum([...live.topics.values()].map((it) => live.publishRate(it)))),
      note: `to ${plural(live.topics.size, "topic")}`,
      href: "#/topics",
    },
    {
      name: "Acked",
      value: rate(live.total((it) => live.ackRate(it))),
      note: `by ${plural(live.subscriptions.size, "subscription")}`,
      href: "#/subscriptions",
    },
    {
      name: "Backlog",
      value: count(live.total((it) => it.stats.backlog)),
      note: `${count(live.total((it) => it.stats.in_flight))} in flight`,
      href: "#/subscriptions?sort=backlog",
    },
    {
      name: "Dead letters",
      value: count(dead),
      note: `${count(live.total((it) => it.stats.held))} held behind them`,
      tone: Boolean(dead) && "bad",
      href: "#/dead-letters",
    },
  ]);
}

/**
 * What the graph is paged by: subscriptions, those of a topic together, and then unread topics.
 * @param {Live} live
 * @param {string} text
 * @param {boolean} onlyTroubled
 * @returns {(Reading | Topic)[]}
 */
function entries(live, text, onlyTroubled) {
  const matches = (/** @type {string} */ name) => name.toLowerCase().includes(text);
  const readings = [...live.subscriptions.values()].flatMap((subscription) => {
    const isNamed = matches(subscription.name);
    const topics = isNamed ? subscription.matching_topics : subscription.matching_topics.filter(matches);
    const isWanted = (isNamed || topics.length > 0) && (!onlyTroubled || needsAttention(subscription));
    return isWanted ? [{ subscription, topics }] : [];
  });
  const first = (/** @type {Reading} */ { topics }) =>
    topics.length > MOST_SOURCES ? "" : (topics[0] ?? "~");
  readings.sort((a, b) => Number(first(a) > first(b)) - Number(first(a) < first(b)));
  const read = new Set(readings.flatMap((it) => it.topics));
  const unread = [...live.topics.values()].filter(
    (it) => !onlyTroubled && !read.has(it.name) && matches(it.name),
  );
  return [...readings, ...unread];
}

/**
 * @param {Live} live
 * @param {(Reading | Topic)[]} page
 * @returns {GraphNode[]}
 */
function nodes(live, page) {
  const readings = new Map(page.flatMap((it) => ("subscription" in it ? [[it.subscription.name, it]] : [])));
  // Prerequisites come along, whatever the page or the filter.
  for (const { subscription: dependent } of readings.values()) {
    for (const subscription of dependent.after.flatMap((name) => live.subscriptions.get(name) ?? [])) {
      const topics = subscription.matching_topics;
      if (!readings.has(subscription.name)) readings.set(subscription.name, { subscription, topics });
    }
  }
  const all = [...readings.values()];
  const sources = all.map(({ subscription, topics }) =>
    topics.length > MOST_SOURCES
      ? [groupNode(live, subscription, topics)]
      : topics.map((it) => topicNode(live, it)),
  );
  const wiring = wire(
    all.map(({ subscription: { name, after } }, place) => ({
      name,
      after,
      sources: sources[place].map((it) => it.id),
    })),
  );
  return [
    ...new Map(sources.flat().map((it) => [it.id, it])).values(),
    ...all.map(({ subscription }, place) => ({ ...subscriptionNode(live, subscription), ...wiring[place] })),
    ...page.flatMap((it) => ("subscription" in it ? [] : [topicNode(live, it.name)])),
  ].filter((node, place, list) => list.findIndex((it) => it.id === node.id) === place);
}

/** @param {[string, string][]} pairs */
function figures(pairs) {
  return h(
    "span.node-figures",
    null,
    pairs.map(([value, unit]) => h("span", null, h("b", null, value), ` ${unit} `)),
  );
}

/**
 * @param {Live} live
 * @param {string} name
 * @returns {GraphNode}
 */
function topicNode(live, name) {
  const topic = live.topics.get(name);
  const body = figures([
    [rate(live.publishRate(topic)), "in"],
    [brief(topic?.stats.message_count ?? null), "stored"],
  ]);
  return {
    id: `topic ${name}`,
    name,
    href: to.topic(name),
    symbol: "topic",
    class: "source",
    body,
    height: 64,
    column: 0,
    inputs: [],
  };
}

/**
 * @param {Live} live
 * @param {Subscription} subscription
 * @param {string[]} topics
 * @returns {GraphNode}
 */
function groupNode(live, subscription, topics) {
  const name = subscription.topics.join(", ");
  const incoming = sum(topics.map((it) => live.publishRate(live.topics.get(it))));
  return {
    ...topicNode(live, name),
    href: `#/topics${queryString({ subscription: subscription.name })}`,
    class: "source group",
    body: figures([
      [rate(incoming), "in"],
      [count(topics.length), "topics"],
    ]),
  };
}

/**
 * @param {Live} live
 * @param {Subscription} subscription
 */
function subscriptionNode(live, subscription) {
  const { name, stats, webhook, paused, max_buffer: most } = subscription;
  const acks = live.ackRate(subscription);
  const isDown = stats.breaker === "open";
  const fill =
    most &&
    h("span.buffer", {
      class: { critical: "bad", moderate: "warn" }[stats.pressure.level] ?? "info",
      style: { width: `${Math.min(100, (100 * stats.pressure.buffered) / most)}%` },
    });
  return {
    id: readerId(name),
    name,
    href: to.subscription(name),
    symbol: webhook ? /** @type {const} */ ("webhook") : /** @type {const} */ ("subscription"),
    class: needsAttention(subscription) ? healthTone(subscription) : "",
    height: 92,
    edges: isDown || paused ? "stopped" : acks ? "busy" : "",
    body: [
      figures([
        [rate(acks), "acked"],
        [brief(stats.backlog), "backlog"],
      ]),
      h("span.node-badges", null, healthBadges(subscription)),
      fill,
    ],
  };
}
