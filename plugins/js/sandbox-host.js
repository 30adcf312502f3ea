// walmask itself, as a component sees it.

export { print } from "walmask:plugin/console@1.1.0";
export { digest, permute, random } from "walmask:plugin/keys@1.1.0";

/** @type {<T>(label: string, run: () => T) => T} The host knows the label. */
export const under = (_, run) => run();
