import * as host from "#host";

const encoder = new TextEncoder();
const HEX = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));

/** @param {string | Uint8Array} message */
function digest(message) {
  const bytes = typeof message === "string" ? encoder.encode(message) : message;
  if (!(bytes instanceof Uint8Array)) throw new TypeError("`key.digest` takes a string or a Uint8Array");
  return host.digest(bytes, Uint32Array.of(bytes.length));
}

/** @param {string | Uint8Array} message */
function hexDigest(message) {
  const bytes = digest(message);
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
  const seed = JSON.stringify(values.map((value) => (value === null ? null : String(value))));
  let block = 0;
  // UTF-8 lacks the first byte, so this is the digest of no value, which another mask might deliver.
  return fractionsOf(() => digest(Uint8Array.from([0xff, ...encoder.encode(seed + block++)])));
}

/**
 * @param {number | bigint} value
 * @param {number | bigint} size
 * @param {number | bigint} tweak
 */
function permute(value, size, tweak = 0) {
  const isExact = [value, size, tweak].every((it) => typeof it === "bigint" || Number.isSafeInteger(it));
  if (!isExact || typeof value !== typeof size || value < 0 || value >= size || size >= 2n ** 128n) {
    throw new RangeError("`key.permute` needs 0 <= value < size < 2**128, as two safe integers or two bigints");
  }
  const [low, limit] = [BigInt(value), BigInt(size)];
  const member = BigUint64Array.of(low, low >> 64n, limit, limit >> 64n, BigInt(tweak));
  const view = viewOf(host.permute(new Uint8Array(member.buffer)));
  const permuted = view.getBigUint64(0, true) | (view.getBigUint64(8, true) << 64n);
  return typeof value === "bigint" ? permuted : Number(permuted);
}

export const key = { digest, hexDigest, dice, permute };
