// The rules as a table. Each change goes to walmask, which makes it in the TOML.

import { asRuleName, list, toToml } from "./column-rules.js";
import { h } from "./dom.js";
import { draft, edit } from "./draft.js";
import { pathAfterEdits } from "./edit-queue.js";
import { count } from "./format.js";
import { referenceText } from "./recipients.js";
import { button, empty, singleClick } from "./widgets.js";

const PAGE = 30;
const GUARANTEES = ["consistent", "unique"];
const RESTS = ["omit", "redact", "keep"];
const SHOWN_KEYS = ["columns", "with", "options", "when", "paths", "keep_paths", "rest", "label", "guarantee"];

const view = { showsAll: false, limit: PAGE };

/** With or without the braces and the key that they have in a rule. */
function optionsToToml(text) {
  const table = text.replace(/^options\s*=\s*(?=\{)/, "");
  return table.startsWith("{") ? table : `{ ${table} }`;
}

export function ruleTable(review, draw) {
  const outline = draft.outcome?.outline;
  if (!draft.outcome) return !draft.failure && empty("Loading…");
  if (!outline) return empty("The text is not valid TOML. Correct it there first.");
  const change = (changes) => () => {
    Object.assign(view, changes);
    draw();
  };
  const rules = outline.rules.filter((rule) => rule.is_relevant || view.showsAll);
  const others = outline.rules.filter((rule) => !rule.is_relevant).length;
  const file = rules.at(-1)?.file ?? review.files[0].name;
  const addRule = () => edit(file, ["rules"], { add: `{ tables = [${toToml(draft.table ?? "public.*")}] }` });
  return [
    h("div", rules.slice(0, view.limit).map((rule) => ruleRows(rule, review))),
    !rules.length && empty("No rule applies to this table."),
    h("div", outline.references.map((it) => h("p.padded.ruled.muted", "A reference from ", referenceText(it), ". Edit it as TOML."))),
    h("div.padded.inline",
      button("Add a rule", addRule),
      rules.length > view.limit && button("Show more", change({ limit: view.limit + PAGE })),
      others > 0 &&
        button(`Rules of other tables (${count(others)})`, change({ showsAll: !view.showsAll }), { "aria-pressed": view.showsAll })),
    suggestions(review, outline),
  ];
}

function suggestions(review, outline) {
  const columns = review.tables.find((it) => it.table === draft.table)?.columns ?? [];
  const masks = [...review.plugins.flatMap((plugin) => plugin.masks), ...review.standard_masks];
  const choices = (id, values) => h("datalist", { id }, values.map((value) => h("option", { value })));
  return [
    choices("tables", review.tables.map((it) => it.table)),
    choices("sinks", review.sinks.map((it) => it.name)),
    choices("columns", columns.map((it) => asRuleName(it.column))),
    choices("masks", [...outline.named_masks, ...masks.map((mask) => mask.name)]),
  ];
}

/** A rule or a mask entry: its settings, a way to change what lies under it, and whether that is being removed. */
function owner(file, path, settings) {
  return {
    settings,
    change: (steps, ...how) => edit(file, [...path, ...steps], ...how),
    isLeaving: (...steps) => !pathAfterEdits(file, [...path, ...steps]),
  };
}

function ruleRows({ file, index, line, settings }, review) {
  const rule = owner(file, ["rules", index], settings);
  const title = `${draft.texts.size > 1 ? `${file}, rule` : "Rule"} ${index + 1}`;
  const row = (name, ...content) => h("tr", h("th", { scope: "row" }, name), h("td", content));
  const entry = (it, number) => row("Mask", maskEntry(owner(file, ["rules", index, "mask", number], it)));
  const addMask = (column) => rule.change(["mask"], { add: `{ columns = [${toToml(column)}], with = "redact" }` });
  return h("table.rule", { "data-leaving": rule.isLeaving() },
    h("caption", h("div.inline",
      h("strong", title),
      h("span.muted", `line ${line}`),
      h("button.quiet", { onclick: singleClick(() => rule.change([], "remove")), "aria-label": `Remove ${title}` }, "Remove"))),
    h("tbody",
      row("Tables", names(rule, "tables", "tables", true)),
      row("Except", names(rule, "except", "tables")),
      (review.sinks.length > 1 || "sinks" in settings) && row("Sinks", sinks(rule)),
      row("Where", field(rule, "where", { placeholder: "every row" })),
      ("where" in settings || "cascade" in settings) && row("Cascade", cascade(rule)),
      row("Keep", names(rule, "keep", "columns")),
      row("Omit", names(rule, "omit", "columns"))),
    h("tbody", list(settings.mask).map(entry)),
    h("tbody", row("Mask", h("div.names", adder("Mask a column", "columns", addMask)))));
}

const sinks = (rule) => names(rule, "sinks", "sinks", false, "sinks" in rule.settings ? "add…" : "every sink");

function cascade({ settings, change }) {
  const onchange = ({ target }) => change(["cascade"], target.value ? { set: "true" } : "remove");
  return h("select", { "aria-label": "cascade", value: settings.cascade === "true" ? "true" : "", onchange },
    h("option", { value: "" }, "No: only this table is filtered"),
    h("option", { value: "true" }, "Yes: drop the rows that refer to a dropped row"));
}

function maskEntry(entry) {
  const { settings } = entry;
  const labelled = (name, control) => h("label", h("span", name), control);
  const options = String(settings.options ?? "").replace(/^\{\s*|\s*\}$/g, "");
  const used = Object.keys(settings).filter((key) => !SHOWN_KEYS.slice(0, 3).includes(key));
  const inTomlOnly = used.filter((key) => !SHOWN_KEYS.includes(key));
  const removal = { onclick: singleClick(() => entry.change([], "remove")), "aria-label": `Remove the mask of ${list(settings.columns)}` };
  return h("div.entry", { role: "group", "data-leaving": entry.isLeaving(), "aria-label": `Mask of ${list(settings.columns).join(", ")}` },
    names(entry, "columns", "columns", true),
    field(entry, "with", { list: "masks", placeholder: "mask" }),
    field(entry, "options", { value: options, placeholder: "options" }, optionsToToml),
    h("button.quiet", removal, "×"),
    h("details",
      h("summary", used.length ? `More: ${used.join(", ")}` : "More"),
      h("div.more",
        labelled("When", field(entry, "when", { placeholder: "always" })),
        labelled("Label", field(entry, "label", { placeholder: "the mask's name" })),
        labelled("Guarantee", choice(entry, "guarantee", "none", GUARANTEES)),
        h("div", h("span", "JSON paths to mask"), names(entry, "paths")),
        h("div", h("span", "JSON paths to keep"), names(entry, "keep_paths")),
        labelled("Rest of the JSON", choice(entry, "rest", "default", RESTS))),
      inTomlOnly.length > 0 && h("p.muted", `Edit ${inTomlOnly.join(" and ")} as TOML.`)));
}

/** Emptied, it removes its key. */
function field({ settings, change }, key, attributes, encode = toToml) {
  const onchange = ({ target }) => {
    const text = target.value.trim();
    if (text || key in settings) change([key], text ? { set: encode(text) } : "remove");
  };
  const value = String(settings[key] ?? "");
  return h("input.name", { "aria-label": key, value, onchange, spellcheck: "false", ...attributes });
}

/** Its first option, `unset`, removes its key. */
function choice({ settings, change }, key, unset, values) {
  const onchange = ({ target }) => change([key], target.value ? { set: toToml(target.value) } : "remove");
  return h("select", { "aria-label": key, value: String(settings[key] ?? "").toLowerCase(), onchange },
    h("option", { value: "" }, unset),
    values.map((value) => h("option", value)));
}

/** A list of names. Its key goes with its last name, unless it is required. */
function names({ settings, change, isLeaving }, key, suggested, isRequired = false, placeholder = "add…") {
  const all = list(settings[key]);
  const chip = (name, index) => {
    const remove = singleClick(() => change([key, index], "remove", !isRequired));
    return h("span.chip", { "data-leaving": isLeaving(key, index) },
      h("span.name", String(name)), button("×", remove, { "aria-label": `Remove ${name} from ${key}` }));
  };
  const add = (name) => change([key], { add: toToml(name) });
  return h("div.names", h("span.chips", all.map(chip)), adder(`Add to ${key}`, suggested, add, placeholder));
}

function adder(label, suggested, add, placeholder = "add a column…") {
  const onchange = ({ target }) => {
    if (target.value.trim()) add(target.value.trim());
    target.value = "";
  };
  return h("input.name.adder", { "aria-label": label, placeholder, list: suggested, onchange, spellcheck: "false" });
}
