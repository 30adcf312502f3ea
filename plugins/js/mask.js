// Turns a function and its declaration into a mask.

import { under } from "#host";

import { checkDeclared, readOptions } from "./options.js";
import { Refusal, ValueType } from "./values.js";

/** @import { Declaration } from "./index.js" */
/** @typedef {(string | null)[]} Texts */

const DEFAULTS = {
  summary: "",
  inputs: ["text"],
  outputs: ["text"],
  options: {},
  version: "1",
  deterministic: true,
  collisionFree: false,
  keepsType: false,
  longest: null,
};

/** @type {Definition[]} */
export const definitions = [];

class Definition {
  /**
   * @param {string} name
   * @param {Declaration} declaration
   * @param {(...values: unknown[]) => unknown} apply
   */
  constructor(name, declaration, apply) {
    if (typeof name !== "string" || typeof declaration !== "object" || typeof apply !== "function") {
      throw new TypeError("`mask` takes a name, a declaration such as `{}`, and a function");
    }
    for (const [field, value] of Object.entries(declaration)) {
      const usual = Object.entries(DEFAULTS).find(([known]) => known === field)?.[1];
      if (usual === undefined) {
        throw new TypeError(`a mask cannot declare \`${field}\`, only ${Object.keys(DEFAULTS).join(", ")}`);
      }
      if (typeof usual !== "object" && typeof value !== typeof usual) {
        throw new TypeError(`\`${field}\` of \`${name}\` must be a ${typeof usual}`);
      }
    }
    const declared = { ...DEFAULTS, ...declaration };
    const { inputs, outputs, options, longest } = declared;
    if (!(inputs === "any" || Array.isArray(inputs)) || !Array.isArray(outputs) || !outputs.length) {
      throw new TypeError(`\`inputs\` and \`outputs\` of \`${name}\` must be arrays of types, such as ["text"]`);
    }
    checkDeclared(options);
    this.name = name;
    this.declared = declared;
    this.apply = apply;
    this.inputs = inputs === "any" ? null : inputs.map((type) => new ValueType(type));
    this.outputs = outputs.map((type) => new ValueType(type));
    this.longest = Array.isArray(longest) ? longest : outputs.map(() => longest);
    if (this.longest.length !== outputs.length || !this.longest.every((it) => it === null || it === it >>> 0)) {
      throw new TypeError(`\`longest\` of \`${name}\` must be a length, or one for each of its outputs`);
    }
  }

  /**
   * Gives the function that masks a batch, or throws a `Refusal`.
   * @param {Record<string, unknown>} given The rule's options.
   * @param {string[]} columnTypes The inputs', by Postgres's short names.
   * @returns {(rows: number, columns: Texts[]) => Texts[]}
   */
  bind(given, columnTypes) {
    const { inputs, outputs, apply } = this;
    const options = readOptions(given, this.declared.options);
    if (inputs?.length) checkColumns(inputs, columnTypes);
    return (rows, columns) => {
      /** @type {Texts[]} */
      const results = outputs.map(() => []);
      /** @type {unknown[]} */
      const values = Array((inputs?.length ?? 1) + 1).fill(options);
      for (let row = 0; row < rows; row++) {
        if (!inputs) values[0] = columns.map((column) => column[row]);
        else for (let index = 0; index < inputs.length; index++) values[index] = inputs[index].parse(columns[index][row]);
        const result = Reflect.apply(apply, undefined, values);
        if (outputs.length === 1) {
          results[0][row] = outputs[0].print(result);
        } else if (Array.isArray(result) && result.length === outputs.length) {
          for (let index = 0; index < outputs.length; index++) results[index][row] = outputs[index].print(result[index]);
        } else {
          throw new TypeError(`the mask must return an array of ${outputs.length} values`);
        }
      }
      return results;
    };
  }
}

/** @type {(inputs: ValueType[], columnTypes: string[]) => void} */
function checkColumns(inputs, columnTypes) {
  const count = inputs.length;
  if (count !== columnTypes.length) {
    throw new Refusal(`it reads ${count} value${count === 1 ? "" : "s"}, but the rule gives it ${columnTypes.length}`);
  }
  inputs.forEach(({ name, conversion }, index) => {
    if (conversion.reads && !conversion.reads.includes(columnTypes[index])) {
      throw new Refusal(`its input ${index + 1} is read as ${name}, which ${columnTypes[index]} is not`);
    }
  });
}

/**
 * @param {string} name
 * @param {Declaration} declaration
 * @param {(...values: unknown[]) => unknown} apply
 * @returns {(...values: unknown[]) => unknown}
 */
export function mask(name, declaration, apply) {
  const definition = new Definition(name, declaration, apply);
  if (definitions.some((it) => it.name.toLowerCase() === name.toLowerCase())) {
    throw new Error(`two masks are named \`${name}\``);
  }
  definitions.push(definition);
  const count = definition.inputs?.length ?? 1;
  return (...values) => {
    const options = readOptions(structuredClone(Object(values[count])), definition.declared.options);
    return under(name, () => apply(...Array.from({ length: count }, (_, index) => values[index]), options));
  };
}
