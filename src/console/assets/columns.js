// Every column's fate under the running rules.

import { h } from "./dom.js";
import { chooseTable } from "./draft.js";
import { count, plural } from "./format.js";
import { coverageOf, problemsOf, rowNotes, rowsBadge, sinkPicker } from "./recipients.js";
import { FATES, badge, button, card, empty, fateBadge, problemList, switcher, table, treatment } from "./widgets.js";

/** Tables are drawn this many at a time, so that a thousand of them stay quick. */
const PAGE = 20;

const view = { search: "", fate: "all", limit: PAGE };

export function columnsPage({ review, draw }) {
  const change = (changes) => {
    Object.assign(view, { limit: PAGE }, changes);
    draw();
  };
  const { tables, totals } = coverageOf(review);
  const [found, problems] = [matching(tables), problemsOf(review)];
  const columns = found.reduce((total, it) => total + it.columns.length, 0);
  const total = (fate) => (totals[fate] ?? 0) + (fate === "keep" ? total("partly_raw") : 0);
  const fates = Object.entries(FATES).filter(([fate]) => total(fate) || fate === view.fate);
  const choices = fates.map(([fate, [name]]) => [fate, `${name} ${count(total(fate))}`]);
  const search = {
    type: "search",
    "aria-label": "Search",
    placeholder: "Search tables, columns and masks",
    value: view.search,
    oninput: (event) => change({ search: event.target.value }),
  };
  const unseen = found.length - view.limit;
  return [
    h("div.toolbar",
      sinkPicker(review, change),
      h("input.search", search),
      switcher("Fate", [["all", "All"], ...choices], view.fate, (fate) => change({ fate })),
      h("span.muted", { role: "status" }, `${plural(columns, "column")} in ${plural(found.length, "table")}`)),
    h("div.stack", found.slice(0, view.limit).map((it) => tableCard(it, problems))),
    !found.length && empty("No column matches."),
    unseen > 0 && button(`Show more (${plural(unseen, "table")} left)`, () => change({ limit: view.limit + 5 * PAGE })),
  ];
}

const watermark = ([sink, recipient]) => `watermark for ${recipient} in ${sink}`;

/** Each word must be in the table's name, the column's, one of its masks', or the word for its rows, such as `whole`. */
function matching(tables) {
  const words = view.search.toLowerCase().split(/\s+/);
  const narrowed = tables.map((it) => {
    const matches = ({ column, fate, masks, partly_raw }) => {
      const text = `${it.table}.${column} ${masks} ${it.rows ?? ""}`.toLowerCase();
      // Someone who looks for what leaves raw must also find what does so in part.
      const filters = [fate, "all", ...(partly_raw ? ["partly_raw", "keep"] : [])];
      return filters.includes(view.fate) && words.every((word) => text.includes(word));
    };
    return { ...it, columns: it.columns.filter(matches) };
  });
  return narrowed.filter((it) => it.columns.length);
}

function tableCard(coverage, allProblems) {
  const { table: name, left_out, columns } = coverage;
  const problems = allProblems.filter((problem) => problem.table === name);
  const has = (code) => problems.some((problem) => problem.code === code);
  const row = ({ column, type, fate, partly_raw, watermarks = {}, ...rules }) =>
    h("tr",
      h("th.name", { scope: "row" }, column),
      h("td.name.muted", type),
      h("td", fateBadge(partly_raw ? "partly_raw" : fate)),
      h("td.name", [treatment(rules), Object.entries(watermarks).map(watermark).join(" or ")].filter(Boolean).join(", then ")));
  const tools = [
    rowsBadge(coverage),
    left_out && badge(has("table-suspended") ? "Suspended" : "Left out", "warn"),
    has("stale-rows") && badge("Stale", "warn"),
    h("a", { href: "#playground", "aria-label": `Try rules on ${name}`, onclick: () => chooseTable(name) }, "Try rules"),
  ];
  return card(h("span.name", name), tools,
    rowNotes(coverage),
    problems.length > 0 && h("details.ruled", h("summary", plural(problems.length, "problem")), problemList(problems)),
    table("fates", ["Column", "Type", "Fate", "Mask"], columns.map(row)));
}
