// Run with `npm test`. A mask is an ordinary function here, under a public test key.

import assert from "node:assert/strict";
import { test } from "node:test";

import { example } from "./plugin.js";

test("a value keeps its pseudonym", () => {
  assert.equal(example("Ada Lovelace"), "user-17be24c88a2781f1a3fa");
  assert.notEqual(example("Ada"), example("Grace"));
});

test("the prefix is an option", () => {
  assert.match(example("Ada", { prefix: "guest-" }), /^guest-/);
});
