// Holds a rule's options against those that a mask declares.

import { Refusal } from "./values.js";

/** @import { Option } from "./index.js" */

/** @type {Record<string, (value: unknown) => boolean>} */
const FITS = {
  string: (value) => typeof value === "string",
  integer: Number.isSafeInteger,
  number: (value) => typeof value === "number",
  boolean: (value) => typeof value === "boolean",
  array: Array.isArray,
  object: (value) => typeof value === "object" && value !== null && !Array.isArray(value),
};

/** @type {(value: unknown, option: Option) => boolean} */
const fits = (value, { type, of, choices }) =>
  FITS[type](value) &&
  (!of || Object.values(Object(value)).every(FITS[of])) &&
  (!choices || choices.some((choice) => choice === value));

/** @type {(value: unknown) => boolean} */
const mayBeRounded = (value) =>
  typeof value === "number"
    ? Math.abs(value) > Number.MAX_SAFE_INTEGER
    : typeof value === "object" && value !== null && Object.values(value).some(mayBeRounded);

/** @param {Record<string, Option>} declared */
export function checkDeclared(declared) {
  for (const [name, option] of Object.entries(declared)) {
    if (![option?.type, option?.of ?? "string"].every((type) => Object.hasOwn(FITS, type))) {
      throw new TypeError(`option \`${name}\` needs a \`type\`, one of ${Object.keys(FITS).join(", ")}`);
    }
    if (option.default !== undefined && !fits(option.default, option)) {
      throw new TypeError(`the default of option \`${name}\` is not of its type`);
    }
  }
}

/**
 * Takes the prototype from each object, so that a lookup of "constructor" finds nothing. A copy of a large table might
 * not fit the engine's heap.
 * @param {unknown} value
 */
function bare(value) {
  if (typeof value !== "object" || value === null) return value;
  if (!Array.isArray(value)) Reflect.setPrototypeOf(value, null);
  Object.values(value).forEach(bare);
  return value;
}

/**
 * @param {Record<string, unknown>} given
 * @param {Record<string, Option>} declared
 */
export function readOptions(given, declared) {
  const known = Object.keys(declared);
  const unknown = Object.keys(given).find((name) => !known.includes(name));
  if (unknown !== undefined) {
    if (!known.length) throw new Refusal(`it takes no options, but was given \`${unknown}\``);
    throw new Refusal(`it has no option \`${unknown}\`; its options are \`${known.join("`, `")}\``);
  }
  const read = known.map((name) => {
    const option = declared[name];
    const value = Object.hasOwn(given, name) && given[name] !== undefined ? given[name] : structuredClone(option.default);
    if (value === undefined && !option.optional) throw new Refusal(`it needs the option \`${name}\``);
    if (value !== undefined && !fits(value, option)) {
      const type = option.of ? `${option.type} of ${option.of}` : option.type;
      throw new Refusal(`option \`${name}\` must be ${option.choices ? `one of ${option.choices.join(", ")}` : type}`);
    }
    if ((option.of ?? option.type) !== "number" && mayBeRounded(value)) {
      throw new Refusal(`option \`${name}\` has a number too large to keep exact; write it as a string`);
    }
    return [name, bare(value)];
  });
  return Object.fromEntries(read);
}
