// Which sink the pages show, where sinks differ, and which rows a subset lets it have.

import { h } from "./dom.js";
import { badge, switcher } from "./widgets.js";

/** The name and tone of each thing that a subset can mean for a table. */
export const ROWS = {
  narrowed: ["Narrowed", "accent"],
  filtered: ["Filtered", "neutral"],
  whole: ["Whole", "warn"],
};

let chosen = null;

export const chosenSink = (review) => (review.sinks.find(({ name }) => name === chosen) ?? review.sinks[0]).name;

/** The chosen sink's `tables` and `totals`. */
export const coverageOf = (review) => review.audiences.find(({ sinks }) => sinks.includes(chosenSink(review))) ?? review;

/** The problems that concern the chosen sink. */
export const problemsOf = (review) => review.problems.filter(({ sinks }) => sinks?.includes(chosenSink(review)) ?? true);

/** `groups` are the lists of sinks that get the same rows. With one there is nothing to choose. */
export function sinkPicker(review, onChoice, groups = review.audiences.map(({ sinks }) => sinks)) {
  if (groups.length < 2) return null;
  const choose = (sink) => {
    chosen = sink;
    onChoice();
  };
  const current = groups.find((sinks) => sinks.includes(chosenSink(review)))?.[0];
  return h("div.inline", "Sink", switcher("Sink", groups.map((sinks) => [sinks[0], sinks.join(", ")]), current, choose));
}

export const rowsBadge = ({ rows }) => rows && badge(...ROWS[rows]);

export const referenceText = ({ from, to, when }) => [h("code", from), " to ", h("code", to), when && [" when ", h("code", when)]];

/** Says which of a table's rows leave. */
export function rowNotes({ where, rows, cascade = [], references = [] }) {
  const note = (...content) => h("p.padded.ruled.muted", content);
  const onwards = ". Rows that refer to the others are dropped too.";
  return h("div",
    where.map((condition) => note("Only rows where ", h("code", condition), cascade.includes(condition) && onwards)),
    references.map((reference) => note("Only rows that refer to a delivered row, from ", referenceText(reference))),
    rows === "whole" && note("The subset does not reach this table, so all its rows are delivered."));
}
