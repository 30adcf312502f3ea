import assert from "node:assert/strict";
import { test } from "node:test";

import { readOptions } from "../options.js";

/** @type {(json: string, table: import("../index.js").Option) => string} */
const read = (json, table) => JSON.stringify(readOptions({ table: JSON.parse(json) }, { table }).table);

test("a number that JSON.parse may have rounded is refused", () => {
  assert.throws(() => read('{"a":9007199254740993}', { type: "object" }), /`table` has a number too large/);
  assert.throws(() => read('[{"a":[-9007199254740993]}]', { type: "array", of: "object" }), /too large/);
  assert.throws(() => read("[9007199254740993]", { type: "array", of: "integer" }), /must be array of integer/);
  assert.equal(read("[9007199254740991,0.5,null]", { type: "array" }), "[9007199254740991,0.5,null]");
  assert.equal(read("[1e300]", { type: "array", of: "number" }), "[1e+300]");
});
