// What componentize-js makes of the imports in wit/plugin.wit.

declare module "walmask:plugin/keys@1.1.0" {
  export function digest(messages: Uint8Array, ends: Uint32Array): Uint8Array;
  export function permute(members: Uint8Array): Uint8Array;
  export function random(length: number): Uint8Array;
}

declare module "walmask:plugin/console@1.1.0" {
  export function print(text: string): void;
}

// The part that the SDK uses of a package which is too large to install for its types.
declare module "@bytecodealliance/componentize-js" {
  export function componentize(settings: {
    sourcePath: string;
    witWorld: string;
    disableFeatures: string[];
  }): Promise<{ component: Uint8Array }>;
}
