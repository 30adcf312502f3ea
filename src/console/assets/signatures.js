// The types and options that each mask takes, and what it gives. They are fetched apart from the review, since plugins run for them.

import { explain, request } from "./api.js";
import { h } from "./dom.js";
import { prose } from "./widgets.js";

const FAMILIES = {
  text: ["text", "varchar", "char", "citext"],
  integers: ["smallint", "integer", "bigint"],
  floats: ["real", "double precision"],
  JSON: ["json", "jsonb"],
};

let [asked, answer, failure] = [null, null, null];

export function followSignatures({ review, draw }) {
  if (asked === review) return;
  [asked, failure] = [review, null];
  const settle = (found, why) => {
    if (asked !== review) return;
    [answer, failure] = [found, why];
    draw();
  };
  request("masks").then((found) => settle(found, null), (error) => settle(null, explain(error)));
}

export const signatureOf = (mask) => answer?.signatures[mask];
const pending = () => h("span.muted", failure ?? "…");

/** `type` is a column's, such as `varchar(40)[]`. */
export function suits(mask, type) {
  const signature = signatureOf(mask);
  const first = signature?.takes[0];
  return !first || first.is_any || first.types.includes(type.replace(/\(.*\)|\[\]/g, ""));
}

function named(types) {
  const family = (type) =>
    Object.entries(FAMILIES).find(([, all]) => all.includes(type) && all.every((it) => types.includes(it)))?.[0] ?? type;
  return [...new Set(types.map(family))].join(", ");
}

/** A line for each input or output, with numbers if there are several. */
const lines = (texts) => (texts.length > 1 ? texts.map((text, index) => h("div", h("span.muted", `${index + 1}. `), text)) : texts);

export function typesOf(mask) {
  if (!signatureOf(mask)) return pending();
  const { takes, refusal } = signatureOf(mask);
  if (refusal) return h("span.muted", "unknown, since ", prose(refusal));
  return lines(takes.map(({ types, is_any }) => (is_any ? "any type" : named(types))));
}

export function resultsOf(mask) {
  if (!signatureOf(mask)) return pending();
  const { gives, outputs } = signatureOf(mask);
  const result = ({ keeps, makes_text, nullable }) => {
    const type = !keeps.length ? "text" : makes_text ? `the same type for ${named(keeps)}; else text` : "the same type";
    return nullable ? `${type}, or NULL` : type;
  };
  const rest = outputs > 1 ? `writes ${outputs} columns` : "unknown";
  return [lines(gives.map(result)), gives.length < outputs && h("span.muted", rest)];
}

export function optionsOf(mask) {
  if (!signatureOf(mask)) return pending();
  const { options, required_options } = signatureOf(mask);
  if (!options?.length) return h("span.muted", options ? "none" : "not listed");
  const option = (name) => {
    const hints = mask.includes(".") ? null : answer.standard_options[name];
    const title = [hints?.description.replaceAll("`", ""), hints?.anyOf?.[0].enum.join(", ")].filter(Boolean).join("\n");
    const usual = hints?.default !== undefined && h("span.muted", ` = ${JSON.stringify(hints.default)}`);
    return h("code.option", { title: title || null }, name, usual, required_options.includes(name) && h("span.muted", " (required)"));
  };
  return h("span.options", [...new Set(options)].map(option));
}
