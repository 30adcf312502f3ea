// The types and options that each mask takes. They are fetched apart from the review, since plugins run for them.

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
  if (!signature || signature.takes_any_type || signature.refusal) return true;
  return signature.types.includes(type.replace(/\(.*\)|\[\]/g, ""));
}

export function typesOf(mask) {
  if (!signatureOf(mask)) return pending();
  const { types, takes_any_type, refusal, outputs } = signatureOf(mask);
  const family = (type) =>
    Object.entries(FAMILIES).find(([, all]) => all.includes(type) && all.every((it) => types.includes(it)))?.[0] ?? type;
  const names = takes_any_type ? "any type" : [...new Set(types.map(family))].join(", ");
  return [
    refusal ? h("span.muted", "unknown, since ", prose(refusal)) : names,
    outputs > 1 && h("small.muted", `writes ${outputs} columns`),
  ];
}

export function optionsOf(mask) {
  if (!signatureOf(mask)) return pending();
  const { options } = signatureOf(mask);
  if (!options?.length) return h("span.muted", options ? "none" : "not listed");
  const option = (name) => {
    const hints = mask.includes(".") ? null : answer.standard_options[name];
    const title = [hints?.description.replaceAll("`", ""), hints?.anyOf?.[0].enum.join(", ")].filter(Boolean).join("\n");
    const usual = hints?.default !== undefined && h("span.muted", ` = ${JSON.stringify(hints.default)}`);
    return h("code.option", { title: title || null }, name, usual);
  };
  return h("span.options", [...new Set(options)].map(option));
}
