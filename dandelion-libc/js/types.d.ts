/** What addon.c exports. Sets are numbered as the function declares them. */
export interface Addon {
  /** How many items an input has. This, and each of the next four, ends start-up. */
  count(set: number): number;
  /** An item's data, with U+FFFD for what is not UTF-8, or undefined if no string is that long. */
  text(set: number, index: number): string | undefined;
  /** A copy of an item's data. */
  bytes(set: number, index: number): Buffer;
  name(set: number, index: number): string;
  key(set: number, index: number): number;
  /** The name of an input (side 0) or an output (side 1), or undefined beyond the last. */
  setName(side: number, set: number): string | undefined;
  /** Adds an item. A string has at most 1024 code units. Bytes must stay until the call ends. */
  output(set: number, data: string | Uint8Array, key?: number, name?: Uint8Array): void;
  /** Makes a system call of calls.h, by its place there. An error is a negated `errno`. */
  call(number: number, argument?: number): number;
  /** Starts a call, and gives its id or an error. `done` gets the reply, or an error. */
  start(request: Uint8Array, done: (reply: Buffer | number) => void): number;
  /** Cancels a call, which must not be done yet. */
  cancel(id: number): void;
  /** Why a socket has just failed with this `errno`, or "". */
  reason(errno: number): string;
  /** Nanoseconds on a monotonic clock that jumps to the time of each call. */
  uptime(): bigint;
  pid(): number;
  fillRandom(bytes: Uint8Array): void;
  exit(code: number): never;
}

export type Form = "text" | "number" | "bigint" | "boolean" | "json" | "bytes" | "item" | "request";

export interface Parameter {
  name: string;
  form: Form;
  isList: boolean;
  isOptional: boolean;
}

/** What the worker has read from the script's text. */
export interface Outline {
  /** The script, and the file to load, which differs if the script has been compiled. */
  path: string;
  compiled: string | null;
  isModule: boolean;
  /** Its regular expressions, as literals. */
  patterns: string[];
  /** Why the script cannot be what its author wants. */
  mistake: { line: number; message: string } | null;
  /** Null for a program. Its parameters are null if the text does not show them. */
  handler: { line: number; takesObject: boolean; parameters: Parameter[] | null } | null;
}

export type Handler = (...inputs: unknown[]) => unknown;

export interface Output {
  name: string;
  set: number;
}

/** How to make a call. */
export interface Plan {
  handler: Handler;
  takesObject: boolean;
  parameters: { parameter: Parameter; set: number }[];
  outputs: Output[];
  /** Ends the call, once its outputs have been given. */
  end: () => void;
}

/** An item of a request or a reply. */
export interface Fields {
  name: string;
  key: number | undefined;
  data: Buffer;
}

/** The outputs of a call, or its failure. */
export type Reply = Fields[][] | { code: string; message: string; stderr: string };

/** Makes a call. The promise is rejected only by `signal`. */
export type Send = (name: string, inputs: Fields[][], signal?: AbortSignal) => Promise<Reply>;
