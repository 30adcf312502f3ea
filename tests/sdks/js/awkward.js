// What JavaScript offers that could make a mask wrong in silence. The input names what to try.

import { key, mask } from "walmask-sdk";

const { random } = Math;
const atBuild = [Date.now(), new Date().toISOString(), Math.random()].join(" ");

/** @type {Record<string, () => string>} */
const ATTEMPTS = {
  random: () => String(Math.random()),
  kept: () => String(random()),
  bytes: () => crypto.getRandomValues(new Uint32Array(4)).join(),
  uuid: () => crypto.randomUUID(),
  swallow() {
    try {
      return String(Math.random());
    } catch {
      return "went on";
    }
  },
  now: () => new Date().toISOString(),
  built: () => atBuild,
  dice: () => Array.from({ length: 9 }, key.dice("a", null)).slice(-2).join(),
  half: () => "𝄞"[0],
  nothing: () => ["a"][1],
  churn: () => String(Array.from({ length: 200_000 }, (_, index) => ({ index })).length),
  throw() {
    throw new RangeError("out of range");
  },
};

mask("stable", {}, (value) => ATTEMPTS[value]());
mask("fresh", { deterministic: false }, (value) => ATTEMPTS[value]());
