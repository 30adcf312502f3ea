// Made-up or typed rows beside their results, a row at a time.

import { listColumn, maskColumn } from "./column-rules.js";
import { h } from "./dom.js";
import { draft, setRows } from "./draft.js";
import { rowNotes } from "./recipients.js";
import { FATES, button, card, empty, fateBadge, prose, singleClick, switcher, table, treatment } from "./widgets.js";

const MOST_ROWS = 8;

let chosenRow = 0;

export function sampleCard(review, draw) {
  const { sample, table: name } = draft.outcome;
  if (!sample || name !== draft.table) return card("Result", null, empty(draft.table ? "Loading…" : "No table is selected."));
  const rows = draft.rows.get(name) ?? sample.rows.map((row) => row.input);
  const index = Math.min(chosenRow, rows.length - 1);
  const choose = (number) => {
    chosenRow = number;
    draw();
  };
  const addRow = () => {
    chosenRow = rows.length;
    setRows([...rows, rows[index]]);
  };
  const tools = [
    draft.rows.has(name) && button("Reset rows", () => setRows(null)),
    switcher("Row", rows.map((_, number) => [number, `Row ${number + 1}`]), index, choose),
    button("+", addRow, { "aria-label": "Add a row", title: "Add a row", disabled: rows.length >= MOST_ROWS }),
  ];
  const running = review.tables.find((it) => it.table === name)?.columns ?? [];
  const columns = sample.coverage?.columns ?? running.map(({ column, type }) => ({ column, type }));
  const result = sample.rows[index]?.result;
  const line = (column) => {
    const set = (value) => setRows(rows.with(index, { ...rows[index], [column.column]: value }));
    return h("tr",
      h("th", { scope: "row" }, h("span.name", column.column), h("small.muted", column.type)),
      h("td", input(column.column, rows[index], set)),
      h("td", output(column, sample.rows[index]?.input, result?.delivered)));
  };
  const notes = sample.coverage?.rows ? rowNotes(sample.coverage) : null;
  return card("Result", tools, notes, notice(result), table("sample", ["Column", "Input", "Delivered"], columns.map(line)));
}

function notice(result) {
  if (result === "dropped") return h("p.notice.warn", prose("This row is not delivered, since it does not pass `where`."));
  if (result?.failed) return h("p.notice.bad", { role: "alert" }, prose(result.failed));
  return result === null && h("p.notice.neutral", "There is no result until the errors above are solved.");
}

function input(column, row, set) {
  const value = Object.hasOwn(row, column) ? row[column] : null;
  const field = {
    "aria-label": `Input for ${column}`,
    value: value ?? "",
    placeholder: value === null ? "NULL" : null,
    spellcheck: "false",
    oninput: ({ target }) => set(target.value),
  };
  const toggle = { "aria-label": `${column} is NULL`, title: "NULL", "aria-pressed": value === null };
  return h("div.nullable", h("input.name", field), button("∅", () => set(value === null ? "" : null), toggle));
}

/** No `keep` lets out a column that is withheld for what it held or repeats. */
function decisions(column, fate) {
  const choice = (name, act) => button(name, singleClick(act), { "aria-label": `${name} ${column}` });
  return h("div.switcher",
    choice("Mask", () => maskColumn(column, "redact")),
    choice("Omit", () => listColumn("omit", column)),
    fate === "unlisted" && choice("Keep", () => listColumn("keep", column)));
}

function output({ column, fate, partly_raw, ...rules }, given, delivered) {
  if (!fate) return h("span.muted", "–");
  if (["unlisted", "withheld"].includes(fate)) return h("div.inline", fateBadge(fate), decisions(column, fate));
  if (!["keep", "mask"].includes(fate)) return fateBadge(fate);
  const value = delivered?.[column];
  // A false `when` or `rest = "keep"` may let the whole value through.
  const isUnchanged = fate === "mask" && typeof value === "string" && value === given?.[column];
  return [
    typeof value === "string" ? h(`span.name.value.${isUnchanged ? "keep" : fate}`, value) : h("span.muted", value === null ? "NULL" : "–"),
    h("small.muted", isUnchanged && "unchanged by ",
      (fate === "mask" && treatment(rules)) || FATES[fate][0].toLowerCase(), partly_raw && " (partly raw)"),
  ];
}
