import * as host from "#host";

const encoder = new TextEncoder();
const HEX = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));
const SEED_TYPES = ["string", "number", "bigint", "boolean"];

/** @param {string} text The encoder would turn every half into the same character. */
function wellFormed(text) {
  if (text.isWellFormed()) return text;
  throw new TypeError("`key` was given half of a surrogate pair: take characters from `[...text]`, not `text[0]`");
}

/** @type {(message: string | Uint8Array, ...extra: unknown[]) => Uint8Array} */
function digest(message, ...extra) {
  // `Array.map` adds an index and the array. Anything else was meant as a part of the message.
  const isAlone = extra.length === 0 || (typeof extra[0] === "number" && Array.isArray(extra[1]));
  const bytes = typeof message === "string" ? encoder.encode(wellFormed(message)) : message;
  if (!(bytes instanceof Uint8Array) || !isAlone) {
    throw new TypeError("`key.digest` and `key.hexDigest` take one string or Uint8Array");
  }
  return host.digest(bytes, Uint32Array.of(bytes.length));
}

/** @type {(message: string | Uint8Array, ...extra: unknown[]) => string} */
function hexDigest(message, ...extra) {
  const bytes = digest(message, ...extra);
  // The sandbox has this, and Node 20 does not.
  if ("toHex" in bytes && typeof bytes.toHex === "function") return bytes.toHex();
  let text = "";
  for (let index = 0; index < bytes.length; index++) text += HEX[bytes[index]];
  return text;
}

/** @param {Uint8Array} bytes */
const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/**
 * A function like `Math.random`, which makes each number of eight bytes.
 * @param {() => Uint8Array} moreBytes
 */
export function fractionsOf(moreBytes) {
  let [view, used] = [viewOf(new Uint8Array()), 0];
  return () => {
    if (used === view.byteLength) [view, used] = [viewOf(moreBytes()), 0];
    used += 8;
    return ((view.getUint32(used - 8) >>> 11) * 2 ** 32 + view.getUint32(used - 4)) / 2 ** 53;
  };
}

/** @param {unknown[]} values */
function dice(...values) {
  if (!values.every((value) => value === null || SEED_TYPES.includes(typeof value))) {
    throw new TypeError("`key.dice` takes strings, numbers, bigints, booleans and null, each as an argument of its own");
  }
  const seed = JSON.stringify(values.map((value) => (value === null ? null : wellFormed(String(value)))));
  let block = 0;
  // UTF-8 lacks the first byte, so this is the digest of no value, which another mask might deliver.
  return fractionsOf(() => digest(Uint8Array.from([0xff, ...encoder.encode(seed + block++)])));
}

/**
 * @param {number | bigint} value
 * @param {number | bigint} size
 * @param {number | bigint} tweak
 * @param {undefined} [extra]
 */
function permute(value, size, tweak = 0, extra) {
  const isNumeric = [value, tweak].every((it) => typeof it === "number" || typeof it === "bigint");
  if (!isNumeric || typeof value !== typeof size || extra !== undefined) {
    throw new TypeError("`key.permute` takes two numbers or two bigints, and may take one more as a tweak");
  }
  const isExact = [value, size, tweak].every((it) => typeof it === "bigint" || Number.isSafeInteger(it));
  if (!isExact || value < 0 || value >= size || size >= 2n ** 128n || tweak < 0 || tweak >= 2n ** 64n) {
    throw new RangeError("`key.permute` needs safe integers or bigints, with 0 <= value < size < 2**128 and 0 <= tweak < 2**64");
  }
  const [low, limit] = [BigInt(value), BigInt(size)];
  const member = BigUint64Array.of(low, low >> 64n, limit, limit >> 64n, BigInt(tweak));
  const view = viewOf(host.permute(new Uint8Array(member.buffer)));
  const permuted = view.getBigUint64(0, true) | (view.getBigUint64(8, true) << 64n);
  return typeof value === "bigint" ? permuted : Number(permuted);
}

export const key = { digest, hexDigest, dice, permute };
