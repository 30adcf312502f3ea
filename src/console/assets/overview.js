// Whether the pipeline is well: its state, its problems and its figures.

import { backfills, sinks } from "./activity.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { chooseTable } from "./draft.js";
import { bytes, count, duration, plural, rate, seconds } from "./format.js";
import { ROWS, coverageOf, sinkPicker } from "./recipients.js";
import { FATES, button, card, empty, problemList, table } from "./widgets.js";

const FIRST_PROBLEMS = 5;

/** Each phase's name and tone. */
export const PHASES = {
  starting: ["Starting", "neutral"],
  copying: ["Copying", "accent"],
  streaming: ["Streaming", "good"],
  waiting: ["Waiting", "warn"],
  degraded: ["Degraded", "warn"],
  blocked: ["Blocked", "bad"],
};

/** How many of each kind are shown. */
const limits = { error: FIRST_PROBLEMS, warning: FIRST_PROBLEMS };

export function overviewPage({ state, review, failure, draw }) {
  return [
    summary(state, review, failure),
    problems("error", state.problems, review, draw),
    backfills(state, draw),
    sinks(state, review),
    h("div.charts", charts(state.samples).map((it) => chart(it, draw))),
    problems("warning", review?.problems ?? [], review, draw),
    review && h("div.panels", coverage(review, draw), busiest(state), errors(state)),
  ];
}

function summary(state, review, failure) {
  const [name, tone] = failure ? ["Unreachable", "bad"] : PHASES[state.phase];
  const meaning = {
    starting: "Checking the rules against the source.",
    copying: `${plural(state.tables_to_copy, "table")} left to copy, beside the stream.`,
    streaming: "Changes are masked and delivered as they come.",
    waiting: waits(state),
    degraded: Object.values(state.sink_health).some((sink) => sink.state === "set-aside")
      ? "A sink is set aside, and the slot holds WAL for it. The other sinks go on."
      : "A table is suspended. The other tables go on.",
    blocked: "Nothing is delivered, and the slot holds WAL. walmask keeps trying.",
  }[state.phase];
  const warnings = review?.problems.length ? ` See the ${plural(review.problems.length, "warning")} below.` : "";
  const source = review?.source;
  const facts = [
    ...(source ? [["Database", source.database], ["Postgres", source.version], ["Slot", source.slot]] : []),
    ["Up for", duration(state.uptime_seconds)],
    ["walmask", state.version],
  ];
  return h(`section.card.summary.${tone}`,
    h("div", h("h2", name), h("p.muted", failure ? "The figures are the last that were received." : meaning + warnings)),
    h("dl.facts", facts.map(([term, value]) => h("div", h("dt", term), h("dd", value)))));
}

function waits({ sink_health, source_silent_seconds }) {
  const sinks = Object.entries(sink_health).filter(([, sink]) => sink.waiting_seconds);
  return [
    source_silent_seconds && `The source has not answered for ${duration(source_silent_seconds)}.`,
    ...sinks.map(([name, sink]) => `Sink ${name} has been at one write for ${duration(sink.waiting_seconds)}.`),
    sinks.length && "Look for a lock, or a slow disk or server.",
  ].filter(Boolean).join(" ");
}

function problems(kind, all, review, draw) {
  if (!all.length) return null;
  const showMore = () => {
    limits[kind] *= 10;
    draw();
  };
  const more = all.length > limits[kind] && button("Show more", showMore);
  const action = ({ table }) =>
    review?.tables.some((it) => it.table === table) &&
    h("a.action", { href: "#playground", "aria-label": `Try rules on ${table}`, onclick: () => chooseTable(table) }, "Try rules");
  return card(plural(all.length, kind), more, problemList(all.slice(0, limits[kind]), { action }));
}

function charts(samples) {
  const steps = (figure) => samples.slice(1).map((now, index) => ({ age: now.age, value: figure(now, samples[index]) }));
  const mean = (name) =>
    steps((now, before) => {
      const events = now[name].events - before[name].events;
      return events ? (now[name].seconds - before[name].seconds) / events : null;
    });
  const events = steps((now, before) => (now.masking.events - before.masking.events) / (before.age - now.age));
  const lag = samples.map(({ age, lag_bytes }) => ({ age, value: lag_bytes === null ? null : Math.max(0, lag_bytes) }));
  const { masking, retained_bytes } = samples.at(-1);
  const retained = retained_bytes === null ? "unknown" : `${bytes(retained_bytes)} of WAL retained`;
  return [
    { title: "Events a second", points: events, format: rate, note: `${count(masking.events)} in all` },
    { title: "Masking time", points: mean("masking"), format: seconds, note: "mean per event" },
    { title: "Commit to sink", points: mean("delivery"), format: seconds, note: "mean per event" },
    { title: "Slot lag", points: lag, format: bytes, base: 1024, note: retained },
  ];
}

function coverage(review, draw) {
  const { totals } = coverageOf(review);
  const fates = Object.entries(FATES).filter(([fate]) => totals[fate]);
  let offset = 0;
  const part = ([fate, [, tone]]) => {
    offset += totals[fate];
    return h(`rect.${tone}`, { x: offset - totals[fate], width: totals[fate], height: 1 });
  };
  const entry = ([fate, [name, tone]]) => h("div", h(`dt.dot.${tone}`, name), h("dd", count(totals[fate])));
  const bar = { viewBox: `0 0 ${totals.columns} 1`, preserveAspectRatio: "none", "aria-hidden": true };
  const link = h("a", { href: "#columns" }, `${plural(totals.columns, "column")} in ${plural(totals.tables, "table")}`);
  const picker = sinkPicker(review, draw);
  const subset = Object.keys(ROWS).filter((rows) => totals[rows]).map((rows) => `${count(totals[rows])} ${rows}`);
  return card("Coverage", link,
    picker && h("div.padded.ruled", picker),
    h("div.padded", h("svg.bar", bar, fates.map(part)), h("dl.facts", fates.map(entry))),
    subset.length > 0 && h("p.padded.muted", `Tables under the subset: ${subset.join(", ")}.`));
}

function counts(headings, pairs, otherwise) {
  const row = ([name, number]) => h("tr", h("td.name", name), h("td", count(number)));
  return pairs.length ? table("figures", headings, pairs.map(row)) : empty(otherwise);
}

const busiest = (state) => card("Busiest tables", null, counts(["Table", "Events"], state.busiest, "No event yet."));
const errors = (state) =>
  card("Errors since the start", null, counts(["Code", "Times"], Object.entries(state.errors), "None."));
