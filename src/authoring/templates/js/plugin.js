import { key, mask } from "walmask-sdk";

export const example = mask(
  "example",
  {
    summary: "A stable pseudonym",
    version: "1",
    collisionFree: true,
    options: { prefix: { type: "string", default: "user-" } },
  },
  // A digest needs the key, so nobody without it can test guesses against the result.
  (value, { prefix }) => prefix + key.hexDigest(value).slice(0, 20),
);
