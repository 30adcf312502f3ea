// Makes randomness and the clock follow the sandbox's rules. It is imported before the plugin, since a library may keep
// the functions that it finds.
//
// A component is a snapshot of the engine, taken after the plugin's top level has run on the author's machine. A
// generator that was seeded then would repeat itself at every start, and the time would be that of the build.

import { fractionsOf } from "./key.js";
import { print, random } from "./sandbox-host.js";

/** 2000-01-01 00:00 UTC, as on the sandbox's clock. */
const FIXED_TIME = 946_684_800_000;
/** A call to the host costs far more than the bytes that it brings. */
const RESERVE = 1 << 12;
const MOST_BYTES = 65_536;

let isBuilding = true;
let isDeterministic = true;

/** @param {number} length */
function draw(length) {
  if (isBuilding) throw new Error("randomness is available only inside a mask that is declared `deterministic: false`");
  // The host then stops the mask, which no `catch` can hide.
  if (isDeterministic) print("for stable fakes use `key.dice(value)`, or declare the mask `deterministic: false`\n");
  return random(length);
}

const fromHost = () => fractionsOf(() => draw(RESERVE));

// Libraries seed themselves as they load, so they get the same numbers in every build.
let drawn = 0;
let nextFraction = () => (++drawn * Math.SQRT1_2) % 1;
Math.random = () => nextFraction();

crypto.getRandomValues = (array) => {
  if (array.byteLength > MOST_BYTES) throw new RangeError(`getRandomValues fills up to ${MOST_BYTES} bytes`);
  new Uint8Array(array.buffer, array.byteOffset, array.byteLength).set(draw(array.byteLength));
  return array;
};

const { randomUUID } = crypto;
crypto.randomUUID = () => {
  if (isBuilding || isDeterministic) draw(1);
  return randomUUID.call(crypto);
};

const [RealDate, now] = [Date, Date.now];
Date.now = () => (isBuilding ? FIXED_TIME : now());
globalThis.Date = new Proxy(RealDate, {
  apply: () => new RealDate(Date.now()).toString(),
  construct: (_, values, target) => Reflect.construct(RealDate, values.length ? values : [Date.now()], target),
});

/** Runs at build time, after the plugin's top level. */
export function finishBuild() {
  [isBuilding, nextFraction, globalThis.Date] = [false, fromHost(), RealDate];
}

/** @param {boolean} deterministic */
export function beginBatch(deterministic) {
  // What one mask left of the reserve must not spare a deterministic one from asking.
  if (deterministic && !isDeterministic) nextFraction = fromHost();
  isDeterministic = deterministic;
}
