/** What an item of an output can be made from. An object becomes JSON. */
export type Data = string | number | bigint | boolean | ArrayBufferLike | ArrayBufferView | object;

/** One member of a set. The data of an input is a `Buffer`. */
export class Item<T extends Data = Buffer> {
  constructor(fields?: { name?: string; key?: number; data?: T });
  name: string;
  /** An input always has a key. An output without one takes its loop's, or else 0. */
  key: number | undefined;
  data: T;
  /** Its data, decoded as UTF-8. */
  get text(): string;
  /** Its data, parsed as JSON. */
  json<Value = any>(): Value;
}

/**
 * Runs `work`, and returns its result. At the top level, `work` runs once for all calls even if it
 * reads the clock or random bytes, so every call sees the same values. Await it if it is `async`.
 */
export function shared<T>(work: () => T): T;

/** One input of a call. An array is a set, and `undefined` or `null` is an empty one. */
export type Input = Data | Item<Data> | readonly (Data | Item<Data>)[] | null | undefined;

/** Milliseconds, or text such as "30s" or "3d". */
export type Duration = number | string;

/**
 * Calls an I/O function, a function or a composition that the setting `calls` names. The result is
 * the items of its one output, or else an array of those for each output. A failure is a `CallError`.
 */
export function call<Result extends Item[] | Item[][] = Item[]>(
  name: string,
  ...inputs: Input[]
): Promise<Result>;

/** Like `call`, but `signal` cancels it, and the promise is then rejected with the signal's reason. */
export function callWith<Result extends Item[] | Item[][] = Item[]>(
  options: { signal?: AbortSignal },
  name: string,
  ...inputs: Input[]
): Promise<Result>;

/** A call has failed. */
export class CallError extends globalThis.Error {
  constructor(code: string, message: string, stderr?: string);
  /** Such as "not_found". */
  code: string;
  /** The standard error of the callee, or "". */
  stderr: string;
}
export { CallError as Error };

/** The tenant's JSON objects. `calls` must have the I/O function that each method names. */
export const state: {
  /** The value of an object, or `fallback` if there is none. Calls `system_JSONGet`. */
  get<Value = any>(name: string): Promise<Value | null>;
  get<Value>(name: string, fallback: Value): Promise<Value>;
  /** Several values from one snapshot, with null for a missing one. Calls `system_JSONGet`. */
  getMany<Value = any>(names: Iterable<string>): Promise<Record<string, Value | null>>;
  /** Writes an object. Null removes it. Calls `system_JSONSet`. */
  set(name: string, value: unknown): Promise<void>;
  /** Writes several objects atomically. Calls `system_JSONSet`. */
  setMany(values: Record<string, unknown> | Map<string, unknown>): Promise<void>;
  /** Removes an object, if there is one. Calls `system_JSONSet`. */
  delete(name: string): Promise<void>;
  /** Adds to an object, or to a field such as "stock.left". Calls `system_JSONIncrement`. */
  increment(name: string, by?: number, options?: { field?: string }): Promise<number>;
  increment(name: string, by: bigint, options?: { field?: string }): Promise<bigint>;
  /** The names that begin with `prefix`, in order. Calls `system_JSONList`. */
  names(prefix?: string): Promise<string[]>;
  /** Has the function `step` change objects atomically, and gives its result. Calls `system_Transact`. */
  transact(step: string, names: Iterable<string>, arguments?: Input): Promise<Item[]>;
};

/** The tenant's objects, which are bytes that are stored under their hash. */
export const objects: {
  /** Stores data, and gives its id. Calls `system_Store`. */
  put(data: Data): Promise<string>;
  /** Calls `system_Load`, which fails with `not_found` if there is no such object. */
  get(id: string): Promise<Buffer>;
};

export interface LogRecord extends Item {
  position: number;
}

/** A log book: an append-only list of records, whose positions start at 1. */
export class Book {
  constructor(name: string);
  name: string;
  /** Adds a record, and gives its position. Calls `system_LogAppend`. */
  append(record: Data, tags?: Iterable<string>): Promise<number>;
  /** The same only if `last` is the `tail` of the first tag. Calls `system_LogAppendIf`. */
  appendIf(record: Data, last: number, tags?: Iterable<string>): Promise<number | null>;
  /** The record at a position. Calls `system_LogRead`. */
  read(position: number): Promise<LogRecord | null>;
  /** The records after a position, in order. Calls `system_LogNext` for each. */
  records(options?: { tag?: string; after?: number }): AsyncGenerator<LogRecord>;
  /** The last record, or the last before a position. Calls `system_LogPrevious`. */
  last(options?: { tag?: string; before?: number }): Promise<LogRecord | null>;
  /** The position of the last record, or 0. Calls `system_LogTail`. */
  tail(tag?: string): Promise<number>;
  /** Removes the records before a position. Calls `system_LogTrim`. */
  trim(before: number): Promise<void>;
}

export interface Message extends Item {
  receipt: string;
}

/** A queue, which delivers each message again until it is acknowledged. */
export class Queue {
  constructor(name: string);
  name: string;
  /** Adds messages, atomically. Calls `system_QueuePush`. */
  push(...messages: Data[]): Promise<void>;
  /** Up to `count` messages that are due. It does not wait. Calls `system_QueuePop`. */
  pop(options?: { count?: number; lease?: Duration; deliveries?: number }): Promise<Message[]>;
  /** Removes a message. False if it is gone, or has been delivered again. Calls `system_QueueAck`. */
  ack(message: Message | string): Promise<boolean>;
}

/** The next signal of that name to this durable run, or null at the time-out. Calls `system_Await`. */
export function waitForSignal(
  name: string,
  options?: { timeout?: Duration; signal?: AbortSignal },
): Promise<Item | null>;

export interface Mock {
  /** The inputs of each call that it has answered. */
  calls: Item[][][];
  /** Removes it. */
  restore(): void;
  [Symbol.dispose](): void;
}

/** For unit tests under plain Node. */
export const testing: {
  /**
   * Answers the calls of `name`. `reply` is one output, an array of arrays for several, an error
   * to throw, or a function that takes the items of each input and gives one of those.
   */
  mock(name: string, reply: (...inputs: Item[][]) => unknown): Mock;
  mock(name: string, reply?: Input): Mock;
};
