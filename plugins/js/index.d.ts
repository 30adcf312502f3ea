interface Values {
  /** Of any column type, as Postgres prints it. NULL is the empty string. */
  text: string;
  /** From `smallint` or `integer`. */
  integer: number;
  /** From any integer type. */
  bigint: bigint;
  /** From any number type. */
  number: number;
  boolean: boolean;
}

/** With a `?`, NULL is `null`. Without it, NULL is a failure for any type but `text`. */
export type ValueType = keyof Values | `${keyof Values}?`;

type Value<T> = T extends `${infer Base extends keyof Values}?`
  ? Values[Base] | null
  : T extends keyof Values
    ? Values[T]
    : never;
type Each<T extends readonly ValueType[]> = { -readonly [Index in keyof T]: Value<T[Index]> };

interface OptionValues<Item = unknown> {
  string: string;
  integer: number;
  number: number;
  boolean: boolean;
  array: Item[];
  /** Has no prototype, so any value can be looked up in it. */
  object: Record<string, Item | undefined>;
}

export type OptionType = keyof OptionValues;

/** An option is required unless it has a default or is optional. */
export interface Option {
  type: OptionType;
  /** The type of an array's items, or of an object's values. */
  of?: OptionType;
  choices?: readonly (string | number)[];
  default?: unknown;
  optional?: boolean;
}

type OptionValue<O extends Option> =
  | (O extends { choices: readonly (infer Choice)[] }
      ? Choice
      : OptionValues<O extends { of: infer Item extends OptionType } ? OptionValues[Item] : unknown>[O["type"]])
  | (O extends { optional: true } ? undefined : never);
type Options<O extends Record<string, Option>> = { [Name in keyof O]: OptionValue<O[Name]> };

type Inputs = readonly ValueType[] | "any";
type Arguments<I extends Inputs> = I extends readonly ValueType[] ? Each<I> : [values: (string | null)[]];
type Result<R extends readonly ValueType[]> = R extends readonly [infer Only] ? Value<Only> : Each<R>;

/** What a mask takes and promises. walmask checks every result against it. */
export interface Declaration<
  I extends Inputs = Inputs,
  R extends readonly ValueType[] = readonly ValueType[],
  O extends Record<string, Option> = Record<string, Option>,
> {
  summary?: string;
  /** `["text"]` by default. With `"any"`, the function gets all inputs in one array. With `[]`, it sees none. */
  inputs?: I;
  /** `["text"]` by default. For several, the function returns an array. */
  outputs?: R;
  /** The function gets them in an object, after the inputs. */
  options?: O;
  /** Changes whenever the results do. `"1"` by default. */
  version?: string;
  /** With `false`, equal inputs may give different results, and the mask may use randomness. */
  deterministic?: boolean;
  /** Different inputs give different results. */
  collisionFree?: boolean;
  /** A text result is a valid value of the column's own type. */
  keepsType?: boolean;
  /** The most characters in a result, or in each output's. */
  longest?: number | readonly (number | null)[];
}

/** Makes a function one of the plugin's masks. What it returns can be called in a unit test, or by another mask. */
export function mask<
  const I extends Inputs = ["text"],
  const R extends readonly ValueType[] = ["text"],
  const O extends Record<string, Option> = Record<never, Option>,
>(
  name: string,
  declaration: Declaration<I, R, O>,
  // `[never]` has an array literal read as a tuple.
  apply: (...values: [...Arguments<I>, options: Options<O>]) => Result<NoInfer<R>> | [never],
): (...values: [...Arguments<I>, options?: Partial<Options<O>>]) => Result<R>;

/**
 * What walmask computes with the masking key, which never enters the sandbox. Results depend on the key and on the
 * mask's label. In a unit test the key is that of `walmask plugin test`.
 */
export const key: {
  /** 32 bytes that nobody can compute without the key: HMAC-SHA256(HMAC-SHA256(key, label), message). */
  digest(message: string | Uint8Array): Uint8Array;
  /** The same, as 64 hex digits. */
  hexDigest(message: string | Uint8Array): string;
  /** A function like `Math.random` whose numbers follow from the values' keyed digest, for stable fakes. */
  dice(...values: (string | number | bigint | boolean | null)[]): () => number;
  /** Maps a whole number below `size` to another, one to one. It does not work in a unit test. */
  permute(value: number, size: number, tweak?: bigint | number): number;
  permute(value: bigint, size: bigint, tweak?: bigint | number): bigint;
};
