// The overview's cards of the backfills and the sinks.

import { h } from "./dom.js";
import { bytes, count, duration, seconds } from "./format.js";
import { badge, button, card, table } from "./widgets.js";

const FIRST_BACKFILLS = 8;

const REASONS = {
  "first-copy": "First copy",
  "new-table": "New table",
  "new-sink": "New sink",
  resync: "Resync",
  stale: "Stale rows",
  recovery: "Recovery",
};
const BACKFILL_PHASES = { loading: ["Loading", "accent"], "catching-up": ["Catching up", "teal"], pending: ["Pending", "neutral"] };
const WAITS = {
  transaction: "an open transaction",
  publication: "the publication",
  stream: "the stream",
  sink: "its sink",
  pipeline: "the pipeline",
  turn: "a free turn",
};
const SINK_STATES = {
  starting: ["Not open yet", "neutral"],
  up: ["Up", "good"],
  waiting: ["Waiting", "warn"],
  idle: ["Idle", "neutral"],
  "catching-up": ["Catching up", "warn"],
  "set-aside": ["Set aside", "bad"],
};

let showsAll = false;

export function backfills({ backfills: listed, backfill_totals: { loading, catching_up, pending } }, draw) {
  if (!listed.length) return null;
  const shown = showsAll ? listed : listed.slice(0, FIRST_BACKFILLS);
  const toggle = () => {
    showsAll = !showsAll;
    draw();
  };
  const phases = [[loading, "loading"], [catching_up, "catching up"], [pending, "pending"]].filter(([number]) => number);
  const tools = [
    h("span.muted", phases.map(([number, phase]) => `${count(number)} ${phase}`).join(", ")),
    listed.length > FIRST_BACKFILLS && button(showsAll ? "Show fewer" : "Show more", toggle),
  ];
  const more = loading + catching_up + pending - shown.length;
  return card("Backfills", tools,
    table("backfills", ["Table", "Reason", "Phase", "Progress"], shown.map(backfill)),
    more > 0 && h("p.padded.muted.more", `and ${count(more)} more`));
}

function backfill({ table: name, sinks, reason, phase, waits_for, rows, estimated_rows, share, seconds_left }) {
  const note = waits_for ? `waits for ${WAITS[waits_for]}` : seconds_left != null && `about ${duration(seconds_left)} left`;
  const whole = phase === "catching-up" || share == null ? "" : ` of about ${count(estimated_rows)}`;
  const bar = { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true };
  return h("tr",
    h("th.name", { scope: "row" }, name),
    h("td", REASONS[reason], h("span.muted", ` to ${sinks.join(", ")}`)),
    h("td", badge(...BACKFILL_PHASES[phase]), " ", h("span.muted", note)),
    h("td",
      (rows > 0 || share != null) && `${count(rows)}${whole} ${rows === 1 && !whole ? "row" : "rows"}`,
      share != null && [h("span.muted", ` ${Math.floor(share * 100)}%`), h("svg.bar", bar, h("rect.accent", { width: share, height: 1 }))]));
}

export function sinks(state, review) {
  const timings = new Map(Object.entries(state.sinks));
  const types = new Map(review?.sinks.map(({ name, type }) => [name, type]));
  const row = ([name, { state: reported, since, cause, lag_bytes, waiting_seconds }]) => {
    const isIdle = reported === "up" && state.phase === "blocked";
    const health = waiting_seconds ? "waiting" : isIdle ? "idle" : reported;
    const timed = timings.get(name);
    const age = `for ${duration(Math.max(0, state.now - since))}`;
    const note = {
      waiting: `for ${duration(waiting_seconds)} on one write`,
      idle: "while the pipeline is blocked",
      "catching-up": `on its own stream ${age}`,
      "set-aside": `${age}: ${cause?.code}`,
    }[health];
    return h("tr",
      h("th", { scope: "row" }, h("span.name", name), " ", h("span.muted", types.get(name))),
      h("td", badge(...SINK_STATES[health]), " ", h("span.muted", note)),
      h("td", lag_bytes == null ? h("span.muted", "unknown") : bytes(lag_bytes)),
      h("td", count(timed?.events ?? 0)),
      h("td", timed?.events ? seconds(timed.seconds / timed.events) : "–"));
  };
  const headings = ["Sink", "Health", "Behind", "Changes", "Mean delay"];
  return card("Sinks", null, table("sinks", headings, Object.entries(state.sink_health).map(row)));
}
