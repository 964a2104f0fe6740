// One subscription: how it is doing, and how it is set up.

/** @import {Live, Sample} from "../api/live.js" */
/** @import {Subscription} from "../api/types.js" */
/** @import {View} from "../main.js" */
import { path, request } from "../api/client.js";
import { openReplay } from "../dialogs/replay.js";
import { chart, Crosshair } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { brief, count, duration, label, plural, rate } from "../ui/format.js";
import { healthBadges, healthTone, needsAttention } from "../ui/health.js";
import { subscriptionLink, to, topicLink } from "../ui/links.js";
import { ago, button, card, commas, empty, facts, loaded, notice, pageHead, tiles } from "../ui/parts.js";
import { toast, toastFailure } from "../ui/toast.js";

/** @type {View} */
export function subscriptionView({ live, name }) {
  const crosshair = new Crosshair();

  /** @param {"pause" | "resume"} action */
  async function act(action) {
    try {
      await request("POST", path`subscriptions/${name}/${action}`);
      toast(action === "pause" ? `Paused ${name}. Its messages wait until it resumes.` : `Resumed ${name}.`);
      await live.query.refresh();
    } catch (thrown) {
      toastFailure(thrown);
    }
  }

  return () => {
    const it = live.subscriptions.get(name);
    const actions = it && [
      h("a.button", { href: to.events({ subscription: name }) }, "Events"),
      it.replay_rate !== null && button("Replay", "replay", () => openReplay([it])),
      it.paused
        ? button("Resume", "play", () => act("resume"), { class: "primary" })
        : button("Pause", "pause", () => act("pause")),
    ];
    const missing = empty(
      "search",
      "No such subscription",
      "It does not exist, or this token may not inspect it.",
    );
    return [
      pageHead({
        title: name,
        parent: ["Subscriptions", "#/subscriptions"],
        beside: it && healthBadges(it),
        actions,
      }),
      loaded(live.query, () =>
        !it
          ? h("div.card", null, missing)
          : [
              h("div.notices", null, notices(it)),
              figures(live, it),
              charts(live.history(it), crosshair),
              h("div.columns.even", null, routing(live, it), delivery(it)),
            ],
      ),
    ];
  };
}

/** @param {Subscription} subscription */
function notices(subscription) {
  const { stats, warnings, max_buffer: most, on_overflow: overflow } = subscription;
  const { reason, since } = stats.health;
  const { level, buffered, throttle_rate: pace } = stats.pressure;
  const effect =
    level === "critical"
      ? overflow === "reject"
        ? "Publishes are refused."
        : "New messages wait as dead letters until there is room."
      : pace !== null && `Pushes are paced to ${rate(pace)}.`;
  return [
    needsAttention(subscription) &&
      notice(healthTone(subscription), h("bdi", null, reason), since && [" This began ", ago(since), "."]),
    level !== "normal" && notice("info", `Its buffer holds ${count(buffered)} of ${count(most)}. `, effect),
    stats.filter_errors > 0 &&
      notice(
        "info",
        `In all, its filter could not be evaluated on ${plural(stats.filter_errors, "message")}, which did not match.`,
      ),
    warnings.map((text) => notice("warn", text)),
  ];
}

/**
 * @param {Live} live
 * @param {Subscription} subscription
 */
function figures(live, subscription) {
  const { name, stats } = subscription;
  const oldest = stats.oldest_unsettled_at;
  return tiles([
    {
      name: "Acked",
      value: rate(live.ackRate(subscription)),
      note: `${count(stats.processed)} in all, ${count(stats.skipped)} skipped`,
    },
    {
      name: "Backlog",
      value: count(stats.backlog),
      note: [
        oldest ? ["oldest from ", ago(oldest)] : "nothing is due",
        stats.delayed > 0 && `, ${count(stats.delayed)} delayed`,
      ],
    },
    {
      name: "Failed attempts",
      value: count(stats.failed),
      note: stats.last_message_at ? ["last ack ", ago(stats.last_message_at)] : "no ack yet",
    },
    {
      name: "Dead letters",
      value: count(stats.dead_letters),
      note: `${count(stats.held)} held`,
      tone: stats.dead_letters > 0 && "bad",
      href: to.deadLetters({ subscription: name }),
    },
  ]);
}

/**
 * @param {Sample[]} samples
 * @param {Crosshair} crosshair
 */
function charts(samples, crosshair) {
  return h(
    "div.columns.even",
    null,
    chart(
      "Throughput",
      [
        { name: "Acked", tone: "info", of: (it) => it.ackRate },
        { name: "Failed", tone: "bad", of: (it) => it.failureRate },
      ],
      rate,
      samples,
      crosshair,
    ),
    chart(
      "Backlog",
      [
        { name: "Unsettled", tone: "info", of: (it) => it.stats.backlog },
        { name: "Dead letters", tone: "bad", of: (it) => it.stats.dead_letters },
      ],
      brief,
      samples,
      crosshair,
    ),
    chart(
      "Latency",
      [
        { name: "Mean", tone: "info", of: (it) => it.stats.latency_avg_ms },
        { name: "p99", tone: "warn", of: (it) => it.stats.latency_p99_ms },
      ],
      duration,
      samples,
      crosshair,
    ),
    chart(
      "In flight",
      [
        { name: "Open", tone: "info", of: (it) => it.stats.in_flight },
        { name: "Limit", tone: "quiet", of: (it) => it.stats.in_flight_limit, isDashed: true },
      ],
      brief,
      samples,
      crosshair,
    ),
  );
}

/**
 * @param {Live} live
 * @param {Subscription} it
 */
function routing(live, it) {
  const dependents = [...live.subscriptions.values()].filter(({ after }) => after.includes(it.name));
  const code = (/** @type {string | null} */ text) => (text === null ? null : h("code", null, text));
  return card(
    "Routing",
    null,
    facts([
      ["Topics", commas(it.topics.map((name) => (live.topics.has(name) ? topicLink(name) : code(name))))],
      ["Event types", it.event_types ? commas(it.event_types.map(code)) : "Any"],
      ["Filter", code(it.filter)],
      ["Body pattern", code(it.body_pattern)],
      ["Waits for", it.after.length > 0 ? commas(it.after.map(subscriptionLink)) : "Nothing"],
      [
        "Awaited by",
        dependents.length > 0 ? commas(dependents.map(({ name }) => subscriptionLink(name))) : "Nothing",
      ],
      ["Subscriber", it.subscriber],
      ["Replays", it.replay_rate === null ? "Not opted in" : `At up to ${rate(it.replay_rate)}`],
    ]),
  );
}

/** @param {Subscription} it */
function delivery(it) {
  const { retry, dead_letter: dead, webhook } = it;
  return card(
    "Delivery",
    null,
    facts([
      ["Webhook", webhook && [h("code", null, webhook.url), ` (${webhook.format})`]],
      ["Ack timeout", it.ack_timeout],
      [
        "Attempts",
        `${count(retry.max_attempts)}, with a backoff from ${retry.initial_backoff} to ${retry.max_backoff}`,
      ],
      ["In flight", `At most ${count(it.max_in_flight)}, and ${count(it.max_per_key)} of a key`],
      [
        "Buffer",
        it.max_buffer === null
          ? "No limit"
          : `${count(it.max_buffer)}, then ${label(it.on_overflow).toLowerCase()}`,
      ],
      [
        "Dead letters",
        [
          dead.auto_retry
            ? `Retried after ${dead.retry_after}, up to ${plural(dead.max_retries, "time")}`
            : "Left to an operator",
          it.hold_key && "; each holds its key",
        ],
      ],
    ]),
  );
}
