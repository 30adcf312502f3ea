// Write walmask masks in JavaScript or TypeScript. index.d.ts describes the interface.

export { key } from "./key.js";
export { mask } from "./mask.js";
