// The bar with which a mask from the Plugins page is put on a column.

import { maskColumn } from "./column-rules.js";
import { h } from "./dom.js";
import { chooseTable, draft } from "./draft.js";
import { followSignatures, optionsOf, resultsOf, suits, typesOf } from "./signatures.js";
import { button } from "./widgets.js";

let [mask, chosen] = [null, null];

const suited = ({ columns }) => columns.filter(({ type }) => suits(mask, type));

/** Stays with the playground's table if the mask suits one of its columns. */
export function tryMask(name, { tables }) {
  [mask, chosen] = [name, null];
  const candidates = tables.filter((it) => suited(it).length).map((it) => it.table);
  if (candidates.length && !candidates.includes(draft.table)) chooseTable(candidates[0]);
}

export function maskTrial(app) {
  const table = app.review.tables.find((it) => it.table === draft.table);
  if (!mask || !table?.columns.length) return null;
  followSignatures(app);
  const fitting = suited(table);
  const others = table.columns.filter((it) => !fitting.includes(it));
  const preferred = [table.columns.find((it) => it.column === chosen), fitting.find((it) => it.fate === "mask"), ...fitting, ...others];
  const { column } = preferred.find(Boolean);
  const set = (name, value) => {
    [mask, chosen] = [name, value];
    app.draw();
  };
  const apply = () => {
    maskColumn(column, mask);
    set(null);
  };
  const option = (it) => h("option", { value: it.column }, `${it.column} (${it.type})`);
  const picker = { "aria-label": "Column", value: column, onchange: ({ target }) => set(mask, target.value) };
  return h("section.card.trial.padded", { "aria-label": "Try a mask" },
    h("div.inline", "Try", h("strong.name", mask), "on",
      h("select.name", picker, fitting.map(option), others.length > 0 && h("optgroup", { label: "Other types" }, others.map(option))),
      h("button.primary", { onclick: apply, disabled: draft.isBusy || !draft.outcome?.outline }, "Apply"),
      button("Cancel", () => set(null))),
    h("dl.facts", Object.entries({ Takes: typesOf, Gives: resultsOf, Options: optionsOf })
      .map(([term, of]) => h("div", h("dt", term), h("dd", of(mask))))));
}
