// The masks of ../cases.toml, in TypeScript.

import { key, mask } from "walmask-sdk";

mask("digest", { options: { bytes: { type: "integer", default: 32 } } }, (value, { bytes }) =>
  key.hexDigest(value).slice(0, 2 * bytes),
);

mask("permute", { inputs: ["bigint"], outputs: ["bigint"] }, (value) =>
  key.permute(value < 0n ? -value : value, 2n ** 64n - 1n, 7) / 2n,
);

mask("random", { inputs: [], deterministic: false }, () =>
  Array.from({ length: 32 }, () => Math.floor(Math.random() * 16).toString(16)).join(""),
);

const THREE = ["text?", "text?", "text?"] as const;
mask("echo", { inputs: THREE, outputs: THREE }, (a, b, c) => [a, b, c]);

const least = (value: bigint, limit: number): bigint => (value < limit ? value : BigInt(limit));
mask(
  "cap",
  { inputs: ["bigint", "bigint?"], outputs: ["bigint", "bigint?"], options: { limit: { type: "integer" } } },
  (salary, bonus, { limit }) => [least(salary, limit), bonus === null ? null : least(bonus, limit)],
);

mask("halve", { inputs: ["number", "boolean"], outputs: ["number", "boolean"] }, (number, flag) => [number / 2, !flag]);

mask("join", { inputs: "any" }, (values) => values.map((value) => value ?? "NULL").join("|"));

mask("lookup", { options: { table: { type: "object", of: "string" } } }, (value, { table }) => {
  console.log("looking up", value);
  const found = table[value];
  if (found === undefined) throw new Error(`no ${value}`);
  return found;
});

/** Never called. `make lint` fails unless the SDK's types refuse each of these. */
export function mistakes(): void {
  // @ts-expect-error An input that may be NULL is not a string.
  mask("a", { inputs: ["text?"] }, (value) => value.trim());
  // @ts-expect-error The output is text.
  mask("b", {}, (value) => value.length);
  // @ts-expect-error There is no such option.
  mask("c", { options: { size: { type: "string" } } }, (_, { length }) => length);
}
