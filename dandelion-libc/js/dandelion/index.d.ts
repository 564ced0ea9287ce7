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
