// Rows that the author types, and what a mask makes of them.

import { h } from "../assets/dom.js";
import { button, card, prose, table } from "../assets/widgets.js";
import { isJobOutdated, linked } from "./results.js";
import { afterWriting, app, ask, isBusy } from "./store.js";

const MOST_ROWS = 20;

const form = { mask: null, types: "text", options: "", rows: [["Ada Lovelace"]] };
/** The job that was last started here, and what it was asked. */
let asked = null;

/** A comma inside brackets, as in `numeric(10, 2)`, separates nothing. */
const types = () => form.types.split(/,(?![^(]*\))/).map((type) => type.trim()).filter(Boolean);
const cells = (row) => types().map((_, index) => (row[index] === undefined ? "" : row[index]));
const chosenMask = () => (app.masks.includes(form.mask) ? form.mask : null);
const question = () => ({ mask: chosenMask(), types: types(), options: form.options, rows: form.rows.map(cells) });

const changing = (change) => (event) => {
  change(event.target.value);
  app.draw();
};

function onsubmit(event) {
  event.preventDefault();
  const fields = question();
  afterWriting(async () => {
    const { id } = await ask("start", { task: "rows", ...fields });
    asked = { id, fields: JSON.stringify(fields) };
  });
}

export function rowsCard() {
  const { job } = app.state;
  const isAnswered = asked && job?.id === asked.id && asked.fields === JSON.stringify(question()) && !isJobOutdated();
  const field = (name, attributes) => h("input.name", { value: form[name], oninput: changing((it) => (form[name] = it)), ...attributes });
  const masks = app.masks.length ? app.masks.map((name) => h("option", { value: name }, name)) : h("option", { value: "" }, "(the first)");
  const tools = [
    button("Add a row", changing(() => form.rows.push([])), { disabled: form.rows.length >= MOST_ROWS }),
    h("button", { disabled: isBusy() }, "Mask rows"),
  ];
  return h("form", { onsubmit },
    card("Typed rows", tools,
      h("div.usage.padded",
        h("label", h("span", "Mask"),
          h("select.name", { value: chosenMask() ?? app.masks[0] ?? "", onchange: changing((it) => (form.mask = it)) }, masks)),
        h("label", h("span", "Input types"), field("types", { placeholder: "text, date" })),
        h("label", h("span", "Options"), field("options", { placeholder: "name = \"value\", limit = 3" }))),
      table("typed", ["Input", "Result", h("span.unseen", "Remove")],
        form.rows.map((row, index) => rowOf(row, index, isAnswered && job.rows[index])))));
}

function rowOf(row, index, masked) {
  const input = (value, column) => {
    const name = `input ${column + 1} of row ${index + 1}`;
    const isNull = value === null;
    return h("div.nullable",
      h("input.name", { "aria-label": name, value: value ?? "", placeholder: isNull ? "NULL" : "", oninput: changing((it) => (row[column] = it)) }),
      button("∅", changing(() => (row[column] = isNull ? "" : null)), { title: "NULL", "aria-label": `NULL as ${name}`, "aria-pressed": isNull }));
  };
  const attributes = { class: "quiet", "aria-label": `Remove row ${index + 1}`, disabled: form.rows.length === 1 };
  return h("tr",
    h("td", cells(row).map(input)),
    h("td", masked && result(masked)),
    h("td", button("×", changing(() => form.rows.splice(index, 1)), attributes)));
}

function result({ output, failure, words }) {
  return [
    output?.map((value) => (value ? h("span.value.mask.name", value) : h("span.value.muted", value === null ? "NULL" : "(empty)"))),
    failure && h("p.failure.bad", prose(failure)),
    words && h("pre.words", linked(words)),
  ];
}
