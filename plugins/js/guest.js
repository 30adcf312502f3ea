// Serves a plugin's masks through the WIT world. Only a component imports this, after the plugin.

import { definitions } from "./mask.js";
import { beginBatch, finishBuild } from "./sandbox.js";
import { Refusal } from "./values.js";

/** @import { Texts } from "./mask.js" */
/** @typedef {{ data: Uint8Array, ends: Uint32Array, nulls: Uint8Array }} Column */

const MOST_FRAMES = 20;
// By default it would drop a U+FEFF at the start of a value.
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const encoder = new TextEncoder();

/** @type {{ deterministic: boolean, apply: (rows: number, columns: Texts[]) => Texts[] }[]} A handle is an index here. */
const bindings = [];

if (!definitions.length) throw new Error("the plugin has no masks: define one with `mask(name, declaration, function)`");
finishBuild();

export const masks = {
  listMasks: () =>
    definitions.map(({ name, declared, outputs }) => ({ name, summary: declared.summary, outputs: outputs.length })),

  /** @type {(mask: string, options: string, inputs: { name: string }[], outputs: { name: string }[]) => object} */
  bind(mask, options, inputs, outputs) {
    const definition = definitions.find(({ name }) => name === mask);
    if (!definition) throw failure("no such mask");
    const { version, deterministic, collisionFree, keepsType } = definition.declared;
    try {
      bindings.push({ deterministic, apply: definition.bind(JSON.parse(options), inputs.map(({ name }) => name)) });
    } catch (error) {
      if (error === "out of memory") throw failure("its options are too large for JavaScript's heap");
      throw error instanceof Refusal ? failure(error.message) : error;
    }
    const promised = definition.outputs.map(({ conversion, nullable }, index) => ({
      text: !(keepsType || conversion.suits.includes(outputs[index]?.name)),
      longest: definition.longest[index] ?? undefined,
      nullable,
    }));
    return { handle: bindings.length - 1, declarations: { version, outputs: promised, deterministic, collisionFree } };
  },

  /** @type {(handle: number, rows: number, inputs: Column[]) => Column[]} */
  apply(handle, rows, inputs) {
    const { deterministic, apply } = bindings[handle];
    beginBatch(deterministic);
    try {
      return apply(rows, inputs.map(unpack)).map(pack);
    } catch (error) {
      throw failure(describe(error));
    }
  },
};

/** @param {string} text The bindings return an error's `payload` to the host. */
const failure = (text) => Object.assign(new Error(), { payload: text.toWellFormed() });

/** @type {(column: Column) => Texts} */
function unpack({ data, ends, nulls }) {
  const whole = decoder.decode(data);
  const isAscii = whole.length === data.length;
  const texts = [];
  for (let row = 0, start = 0; row < ends.length; start = ends[row++]) {
    if (nulls[row]) texts[row] = null;
    else texts[row] = isAscii ? whole.slice(start, ends[row]) : decoder.decode(data.subarray(start, ends[row]));
  }
  return texts;
}

/** @type {(texts: Texts) => Column} */
function pack(texts) {
  const whole = texts.join("");
  const [data, ends, nulls] = [encoder.encode(whole), new Uint32Array(texts.length), new Uint8Array(texts.length)];
  const isAscii = whole.length === data.length;
  for (let row = 0, end = 0; row < texts.length; row++) {
    const text = texts[row];
    if (text === null) nulls[row] = 1;
    else end += isAscii ? text.length : byteLength(text);
    ends[row] = end;
  }
  return { data, ends, nulls };
}

/** @param {string} text */
function byteLength(text) {
  if (!text.isWellFormed()) {
    throw new TypeError("a result has half of a surrogate pair: take characters from `[...text]`, not `text[0]`");
  }
  return encoder.encode(text).length;
}

/** @param {unknown} error Gives its text, after the frames in the author's own files. */
function describe(error) {
  /** @type {Record<string, string>} By the bundle's lines. build.js adds it. */
  const places = Reflect.get(globalThis, "walmaskPlaces");
  const stack = error instanceof Error ? (error.stack ?? "") : "";
  const frames = [...stack.matchAll(/:(\d+):\d+$/gm)].flatMap(([, line]) => places[line] ?? []);
  return [...frames.slice(0, MOST_FRAMES).reverse(), String(error)].join("\n");
}
