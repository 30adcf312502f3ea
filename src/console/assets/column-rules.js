// Writes one column's rule for the playground's table, in a way that changes no other table.

import { draft, edit } from "./draft.js";

export const list = (value) => [value ?? []].flat();
export const toToml = (text) => (/["\\]/.test(text) && !/['\p{Cc}]/u.test(text) ? `'${text}'` : JSON.stringify(text));
export const asRuleName = (name) => (/^[\p{Ll}\p{Lo}\p{N}_]+$/u.test(name) ? name : `"${name.replaceAll('"', '""')}"`);

const relevantRules = () => draft.outcome.outline.rules.filter((rule) => rule.is_relevant);

/** Those that are for this table alone, and for every sink. */
const ownRules = () => relevantRules().filter(({ settings }) => !("sinks" in settings) && String(settings.tables) === draft.table);

/** `key` is "keep", "omit" or "mask", and `item` is TOML. */
function add(key, item) {
  const [rule] = ownRules();
  if (rule) return edit(rule.file, ["rules", rule.index, key], { add: item });
  const file = relevantRules().at(-1)?.file ?? [...draft.texts.keys()][0];
  edit(file, ["rules"], { add: `{ tables = [${toToml(draft.table)}], ${key} = [${item}] }` });
}

export const listColumn = (key, column) => add(key, toToml(asRuleName(column)));

/** The mask takes the place of one that the table's own rules give the column. */
export function maskColumn(column, mask) {
  const name = asRuleName(column);
  for (const { file, index, settings } of ownRules()) {
    const number = list(settings.mask).findIndex((entry) => list(entry.columns).includes(name));
    if (number < 0) continue;
    const [entry, path] = [list(settings.mask)[number], ["rules", index, "mask", number]];
    if (list(entry.columns).length === 1) {
      if ("options" in entry) edit(file, [...path, "options"], "remove");
      return edit(file, [...path, "with"], { set: toToml(mask) });
    }
    edit(file, [...path, "columns", entry.columns.indexOf(name)], "remove");
  }
  add("mask", `{ columns = [${toToml(name)}], with = ${toToml(mask)} }`);
}
