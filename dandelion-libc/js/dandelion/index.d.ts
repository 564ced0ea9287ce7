/** What an item of an output can be made from. An object becomes JSON. */
export type Data = string | number | bigint | boolean | ArrayBufferLike | ArrayBufferView | object;

/** One member of a set. The data of an input is a `Buffer`. */
export class Item<T extends Data = Buffer> {
  constructor(fields?: { name?: string; key?: number; data?: T });
  name: string;
  /** An input always has a key. An output without one takes its loop's, or else 0. */
  key: number | undefined;
  data: T;
}

/**
 * Runs `work`, and returns its result. At the top level, `work` runs once for all calls even if it
 * reads the clock or random bytes, so every call sees the same values. Await it if it is `async`.
 */
export function shared<T>(work: () => T): T;
