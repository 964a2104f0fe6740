// The event log, newest first.

/** @import {BusEvent} from "../api/types.js" */
/** @import {View} from "../main.js" */
/** @import {Tone} from "../ui/parts.js" */
/** @import {Column} from "../ui/table.js" */
import { get, serverNow } from "../api/client.js";
import { newest } from "../api/newest.js";
import { Query } from "../api/query.js";
import { h, valueOf } from "../ui/dom.js";
import { label } from "../ui/format.js";
import { remember, subscriptionLink } from "../ui/links.js";
import { badge, empty, loaded, pageHead, select, when } from "../ui/parts.js";
import { Cursors, PAGE_ROWS, table } from "../ui/table.js";

/** @type {Record<string, Tone | undefined>} */
const TYPES = {
  access_denied: "warn",
  breaker_closed: "good",
  breaker_opened: "bad",
  clock_stepped: "warn",
  dead_letter_alert: "bad",
  dead_letters_created: "bad",
  dead_letters_discarded: "info",
  dead_letters_redirected: "info",
  dead_letters_resolved: "info",
  dead_letters_retried: "info",
  disk_low: "bad",
  pressure_changed: "warn",
  replay_cancelled: "quiet",
  replay_completed: "good",
  replay_started: "info",
  retention_blocked: "warn",
  secret_rotated: "quiet",
  subscription_created: "quiet",
  subscription_deleted: "quiet",
  subscription_paused: "warn",
  subscription_resumed: "good",
  subscription_updated: "quiet",
  token_created: "quiet",
  token_revoked: "quiet",
  topic_created: "quiet",
  topic_deleted: "quiet",
  topic_updated: "quiet",
};

/** @type {Column<BusEvent>[]} */
const COLUMNS = [
  { head: "Time", cell: (it) => when(it.at) },
  { head: "Event", cell: (it) => badge(TYPES[it.type] ?? "quiet", label(it.type)) },
  {
    head: "Subscription",
    cell: (it) => it.subscription && h("span.clip.short", null, subscriptionLink(it.subscription)),
  },
  { head: "By", class: "actor", cell: (it) => h("span.clip.short", null, it.actor) },
  { head: "Detail", class: "wide prose", cell: detail },
];

/** @param {BusEvent} event */
function detail(event) {
  /** @type {(value: unknown) => string} */
  const text = (value) =>
    Array.isArray(value)
      ? value.map(text).join(", ")
      : typeof value === "string"
        ? value
        : JSON.stringify(value);
  const given = Object.entries(event.detail ?? {}).filter(([, value]) => value !== null);
  return given.map(([name, value]) =>
    h(
      "span.pair",
      null,
      h("span.muted", null, `${name.replaceAll("_", " ")} `),
      h("bdi", null, text(value)),
      " ",
    ),
  );
}

/** @type {View} */
export function eventsView({ live, signal, parameters }) {
  const filter = { type: parameters.get("type") ?? "", subscription: parameters.get("subscription") ?? "" };
  /** @type {Cursors<number>} */
  const cursors = new Cursors();

  /** @type {Query<{items: BusEvent[], older: number | null}>} */
  const events = new Query(signal, load, 2000);

  /** @returns {Promise<{items: BusEvent[], older: number | null}>} */
  async function load() {
    const [shown, tests, end] = [events.value, { ...filter }, cursors.current];
    if (shown && end !== null) return shown;
    // Searching again is needed only when something has been added.
    if (shown?.items.length) {
      const added = await get("events", { ...tests, cursor: shown.items[0].id, limit: 1 });
      if (added.items.length === 0 && !added.next) return shown;
    }
    const timeline = {
      read: (/** @type {number} */ since, /** @type {string | null} */ cursor) =>
        get("events", { ...tests, cursor, since: new Date(since).toISOString(), limit: 4 * PAGE_ROWS }),
      timeOf: (/** @type {BusEvent} */ it) => Date.parse(it.at),
    };
    return newest(timeline, PAGE_ROWS, end ?? Infinity, serverNow());
  }

  function reload() {
    events.value = undefined;
    return events.refresh();
  }

  /**
   * @param {keyof typeof filter} name
   * @param {string} all
   * @param {string[]} values
   * @param {(value: string) => string} show
   */
  function choice(name, all, values, show) {
    const onchange = (/** @type {Event} */ event) => {
      remember(Object.assign(filter, { [name]: valueOf(event) }));
      cursors.reset();
      return reload();
    };
    const options = [...new Set(["", ...values, filter[name]])];
    return select(
      { "aria-label": label(name), onchange },
      filter[name],
      options.map((it) => [it, it ? show(it) : all]),
    );
  }

  return () => [
    pageHead({
      title: "Events",
      about: "What was done to the bus, and what it noticed, over the last 30 days.",
      actions: [
        choice("type", "All types", Object.keys(TYPES), label),
        choice("subscription", "All subscriptions", [...live.subscriptions.keys()], String),
      ],
    }),
    h(
      "div.card.stacks",
      null,
      loaded(events, ({ items }) =>
        items.length > 0
          ? table(COLUMNS, items, (it) => it.id)
          : empty(
              "events",
              "No events to show",
              "Changes of settings, dead letters, breakers and refused requests appear here as they happen.",
            ),
      ),
      cursors.controls(events.value?.older ?? null, reload, ["Newer", "Older"]),
    ),
  ];
}
