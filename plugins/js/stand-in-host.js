// Stands in for walmask in a unit test.

import { createHmac } from "node:crypto";

const TEST_KEY = "the-public-key-of-walmask-plugin-test";
/** @type {string | undefined} */
let current;

/** @type {<T>(label: string, run: () => T) => T} A mask that another calls has the caller's label, as in the sandbox. */
export function under(label, run) {
  const outer = current;
  current ??= label.toLowerCase();
  try {
    return run();
  } finally {
    current = outer;
  }
}

/** @type {(message: Uint8Array, ends: Uint32Array) => Uint8Array} */
export function digest(message) {
  if (current === undefined) throw new Error("the key is available only while a mask runs");
  const key = createHmac("sha256", TEST_KEY).update(current).digest();
  return new Uint8Array(createHmac("sha256", key).update(message).digest());
}

/** @type {(member: Uint8Array) => Uint8Array} */
export function permute() {
  throw new Error("`key.permute` needs walmask itself: test this mask in cases.toml");
}
