// Pieces that several pages use.

import { h } from "./dom.js";

/** Each fate's name for people, and its tone. */
export const FATES = {
  mask: ["Masked", "accent"],
  partly_raw: ["Partly raw", "warn"],
  omit: ["Omitted", "neutral"],
  keep: ["Kept", "teal"],
  unlisted: ["No rule", "bad"],
  withheld: ["Withheld", "bad"],
  generated: ["Generated", "neutral"],
  unpublished: ["Unpublished", "neutral"],
};

export const badge = (text, tone) => h(`span.badge.${tone}`, text);
export const fateBadge = (fate) => badge(...FATES[fate]);

/** What is done to a column, in the words of `check`. */
export function treatment({ masks, keep_paths = [], rest }) {
  const parts = [masks.join(", then "), keep_paths.length > 0 && `keep ${keep_paths.join(", ")}`, rest && `${rest} the rest`];
  return parts.filter(Boolean).join("; ");
}

export const empty = (text) => h("p.empty", text);
export const button = (text, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, text);

/** The first click of a double click may shift the page, so that the second hits another button. */
export const singleClick = (act) => (event) => event.detail > 1 || act();

export function card(title, tools, ...content) {
  return h("section.card", h("header", h("h2", title), h("div.tools", tools)), content);
}

/** `choices` are pairs of a value and its label. */
export function switcher(label, choices, chosen, choose) {
  const option = ([value, text]) => button(text, () => choose(value), { "aria-pressed": value === chosen });
  return h("div.switcher", { role: "group", "aria-label": label }, choices.map(option));
}

/** `layout` is the class that sets the columns' widths. */
export function table(layout, headings, rows) {
  const head = h("thead", h("tr", headings.map((heading) => h("th", { scope: "col" }, heading))));
  return h(`table.${layout}`, head, h("tbody", rows));
}

/** Shows what a diagnostic puts in backticks as code. */
export function prose(text) {
  const parts = text.split("`");
  return parts.length % 2 ? parts.map((part, index) => (index % 2 ? h("code", part) : part)) : text;
}

export function problemList(problems, { place = ({ file, line }) => h("span.muted", `${file}:${line}`), action } = {}) {
  const item = (problem) =>
    h("li",
      h("div.inline", badge(problem.code, problem.severity === "error" ? "bad" : "warn"), problem.line && place(problem),
        problem.sinks && h("span.muted", `for ${problem.sinks.join(", ")}`), action?.(problem)),
      h("p", prose(problem.message)),
      h("p.muted", prose(problem.remedy)),
      problem.sql && h("pre", problem.sql));
  return h("ul.problems", problems.map(item));
}
