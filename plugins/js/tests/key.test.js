import assert from "node:assert/strict";
import { test } from "node:test";

import { key } from "../key.js";
import { under } from "../stand-in-host.js";

/** @type {(name: keyof typeof key, ...values: unknown[]) => unknown} */
const call = (name, ...values) => under("test", () => Reflect.apply(key[name], key, values));

test("dice refuse what would seed different values alike", () => {
  for (const value of [{ v: "a" }, ["a", "b"], undefined, new Date(0), new Uint8Array(1), Symbol(), () => 1, "𝄞"[0]]) {
    assert.throws(() => call("dice", "a", value), TypeError);
  }
  const seeds = [["a,b"], ["a", "b"], [null], ["null"], [1], [2n], [true], ["𝄞"]];
  assert.equal(new Set(seeds.map((seed) => under("test", () => key.dice(...seed)()))).size, seeds.length);
});

test("a digest is of one whole string or array of bytes", () => {
  for (const values of [[], [1], [null], [["a"]], [new Uint16Array(1)], ["a", "b"], ["𝄞"[0]], [`a${"𝄞"[1]}`]]) {
    assert.throws(() => call("digest", ...values), TypeError);
    assert.throws(() => call("hexDigest", ...values), TypeError);
  }
  assert.equal(call("hexDigest", "𝄞"), call("hexDigest", new TextEncoder().encode("𝄞")));
});

test("a permutation converts and wraps nothing", () => {
  for (const values of [["1", "9"], [1, 9n], [1], [1, 9, "a"], [1, 9, null], [1, 9, 0, 0]]) {
    assert.throws(() => call("permute", ...values), TypeError);
  }
  for (const values of [[9, 9], [0.5, 9], [1, 9, -1], [1n, 9n, 2n ** 64n]]) {
    assert.throws(() => call("permute", ...values), RangeError);
  }
});

test("a digest can be mapped over a list", () => {
  under("test", () => assert.deepEqual(["a", "b"].map(key.hexDigest), [key.hexDigest("a"), key.hexDigest("b")]));
});
