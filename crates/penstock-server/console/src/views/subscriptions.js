/** @import {Subscription} from "../api/types.js" */
/** @import {View} from "../main.js" */
/** @import {Column} from "../ui/table.js" */
import { h, valueOf } from "../ui/dom.js";
import { count, duration, plural, rate } from "../ui/format.js";
import { healthBadges, needsAttention } from "../ui/health.js";
import { remember, to } from "../ui/links.js";
import { card, empty, loaded, pageHead, searchBox, select } from "../ui/parts.js";
import { Pages, table } from "../ui/table.js";

/** @type {{value: string, name: string, measure: (subscription: Subscription) => number}[]} */
const ORDERS = [
  { value: "", name: "By name", measure: () => 0 },
  { value: "backlog", name: "Most backlog", measure: (it) => it.stats.backlog },
  { value: "dead", name: "Most dead letters", measure: (it) => it.stats.dead_letters },
  { value: "latency", name: "Slowest", measure: (it) => it.stats.latency_p99_ms },
];

/** @type {View} */
export function subscriptionsView({ live, parameters }) {
  const pages = new Pages();
  const filter = { q: parameters.get("q") ?? "", sort: parameters.get("sort") ?? "" };
  const change = (/** @type {Partial<typeof filter>} */ changed) => {
    remember(Object.assign(filter, changed));
    pages.number = 0;
  };

  /** @type {Column<Subscription>[]} */
  const columns = [
    {
      head: "Name",
      class: "wide prose",
      cell: (it) => [
        h("a.row-link.clip", { href: to.subscription(it.name) }, it.name),
        needsAttention(it) && h("small.muted", null, h("bdi", null, it.stats.health.reason)),
      ],
    },
    { head: "Topics", class: "extra", cell: (it) => h("span.clip.short.muted", null, it.topics.join(", ")) },
    { head: "Health", class: "state", cell: (it) => h("span.badges", null, healthBadges(it)) },
    { head: "Acked", class: "number extra", cell: (it) => rate(live.ackRate(it)) },
    { head: "Backlog", class: "number", cell: (it) => count(it.stats.backlog) },
    { head: "In flight", class: "number extra", cell: (it) => count(it.stats.in_flight) },
    {
      head: "p99",
      class: "number extra",
      cell: ({ stats }) => (stats.latency_p99_ms ? duration(stats.latency_p99_ms) : "–"),
    },
  ];

  function list() {
    const text = filter.q.trim().toLowerCase();
    const { measure } = ORDERS.find((it) => it.value === filter.sort) ?? ORDERS[0];
    const found = [...live.subscriptions.values()].filter((it) => it.name.toLowerCase().includes(text));
    const { rows, controls } = pages.of(found.sort((a, b) => measure(b) - measure(a)));
    const order = {
      "aria-label": "Order",
      onchange: (/** @type {Event} */ event) => change({ sort: valueOf(event) }),
    };
    const tools = [
      searchBox("Filter by name", filter.q, (q) => change({ q })),
      select(
        order,
        filter.sort,
        ORDERS.map(({ value, name }) => [value, name]),
      ),
    ];
    const advice =
      "A subscription delivers a topic's messages. A limited token sees only those that it may inspect.";
    const nothing = text
      ? empty("search", "No subscription matches", "Try another part of a name.")
      : empty("subscription", "No subscriptions", advice, "penstock sub create billing --topics orders");
    return card(
      plural(found.length, "subscription"),
      tools,
      rows.length > 0 ? table(columns, rows, (it) => it.name) : nothing,
      controls,
    );
  }

  return () => [
    pageHead({ title: "Subscriptions", about: "Who reads what, and how well they keep up." }),
    loaded(live.query, list),
  ];
}
