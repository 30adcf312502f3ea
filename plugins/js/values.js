// Between Postgres's text and the types that a mask declares.

const INTEGERS = ["int2", "int4", "int8"];
const FRACTIONS = ["float4", "float8", "numeric"];
const NUMBERS = [...INTEGERS, ...FRACTIONS];

/** Why a mask cannot be used with these options or columns. The operator sees the text. */
export class Refusal extends Error {}

/**
 * @typedef {object} Conversion
 * @property {string[] | null} reads The column types that it can be read from, if not all.
 * @property {string[]} suits The column types whose values it can be written as.
 * @property {(text: string) => unknown} parse
 * @property {(value: unknown) => string | false} print
 */

/** @type {Record<string, Conversion>} */
const CONVERSIONS = {
  text: { reads: null, suits: [], parse: (text) => text, print: (it) => typeof it === "string" && it },
  integer: { reads: ["int2", "int4"], suits: NUMBERS, parse: Number, print: (it) => Number.isSafeInteger(it) && `${it}` },
  bigint: { reads: INTEGERS, suits: NUMBERS, parse: BigInt, print: (it) => typeof it === "bigint" && `${it}` },
  number: { reads: NUMBERS, suits: FRACTIONS, parse: Number, print: (it) => typeof it === "number" && plain(it) },
  boolean: {
    reads: ["bool"],
    suits: ["bool"],
    parse: (text) => text === "t",
    print: (it) => typeof it === "boolean" && (it ? "t" : "f"),
  },
};

/** @param {number} number Gives it without an exponent. */
function plain(number) {
  const parts = /^(-?)(\d)\.?(\d*)e(.+)$/.exec(`${number}`);
  if (!parts) return Object.is(number, -0) ? "-0" : `${number}`;
  const [, sign, first, rest, exponent] = parts;
  return sign + (+exponent < 0 ? `0.${"0".repeat(-exponent - 1)}${first}${rest}` : first + rest.padEnd(+exponent, "0"));
}

/** An input's or an output's type. */
export class ValueType {
  /** @param {string} declared */
  constructor(declared) {
    this.name = String(declared).replace(/\?$/, "");
    this.nullable = this.name !== declared;
    if (!Object.hasOwn(CONVERSIONS, this.name)) {
      const known = Object.keys(CONVERSIONS).join(", ");
      throw new TypeError(`a mask's value cannot be "${declared}": use one of ${known}, with a "?" after it for NULL`);
    }
    this.conversion = CONVERSIONS[this.name];
  }

  /** @param {string | null} text */
  parse(text) {
    if (text !== null) return this.conversion.parse(text);
    if (this.nullable) return null;
    if (this.name === "text") return "";
    throw new TypeError(`an input is NULL; to accept that, declare it "${this.name}?"`);
  }

  /** @param {unknown} value */
  print(value) {
    if (value === null && this.nullable) return null;
    const text = this.conversion.print(value);
    if (text !== false) return text;
    const found = value === null ? "null" : value instanceof Promise ? "a promise" : `a value of type ${typeof value}`;
    throw new TypeError(`the mask returned ${found} for an output that it declares as "${this.name}"`);
  }
}
